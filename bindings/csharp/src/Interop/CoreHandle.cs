using System.Runtime.InteropServices;

namespace RmqCore.Interop;

/// <summary>Owns one of the core's 64-bit handles. Releasing never blocks, so a finalizer may do it.</summary>
internal abstract class CoreHandle() : SafeHandle(0, ownsHandle: true)
{
    public override bool IsInvalid => handle == 0;

    /// <summary>Runs after the release, whether by Dispose or by the finalizer.</summary>
    public Action? Released { get; set; }

    /// <summary>Runs before a release by the finalizer.</summary>
    public Action? Finalizing { get; set; }

    protected abstract int Release(ulong value);

    protected override void Dispose(bool disposing)
    {
        if (!disposing)
        {
            Finalizing?.Invoke();
        }

        base.Dispose(disposing);
    }

    protected override bool ReleaseHandle()
    {
        int code = Release((ulong)handle);
        Released?.Invoke();
        return code == Native.RMQ_OK;
    }
}
