using System.ComponentModel;
using System.Net.Sockets;
using System.Runtime.InteropServices;
using System.Threading.Channels;

namespace RmqCore.Interop;

/// <summary>
/// Hands notices to the application one at a time, in order. It has a queue of its own, so what a stuck handler
/// has not taken stays within the core's bound. It waits on a socket, and so costs no thread.
/// </summary>
internal sealed partial class Lane
{
    private const int MaxPosted = 1024;

    private readonly EventQueue _events = new(bufferSize: 8 << 10);
    private readonly Channel<bool> _wake = Channel.CreateBounded<bool>(1);
    private readonly Channel<Func<Task>> _posted = Channel.CreateBounded<Func<Task>>(MaxPosted);
    private readonly TaskCompletionSource _finished = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private readonly Decoder<Func<Task>?> _decode;

    /// <param name="decode">Gives the work for a notice, which must not throw, or null to skip it.</param>
    public Lane(Decoder<Func<Task>?> decode)
    {
        _decode = decode;
        ThreadPool.UnsafeQueueUserWorkItem(socket => _ = RunAsync(socket), OpenWakeSocket(), preferLocal: false);
    }

    public QueueHandle Queue => _events.Handle;

    /// <summary>Runs work after the notices that are queued now, unless the lane has stopped or is far behind.</summary>
    public bool Post(Func<Task> work)
    {
        bool accepted = _posted.Writer.TryWrite(work);
        _wake.Writer.TryWrite(true);
        return accepted;
    }

    /// <summary>Completes when all that is queued now has been handled.</summary>
    public Task FlushAsync()
    {
        var reached = new TaskCompletionSource<bool>(TaskCreationOptions.RunContinuationsAsynchronously);
        return Post(() => Task.FromResult(reached.TrySetResult(true))) ? reached.Task : _finished.Task;
    }

    /// <summary>Ends the lane once it has handled what is queued.</summary>
    public void Stop()
    {
        _posted.Writer.TryComplete();
        _wake.Writer.TryComplete();
    }

    [LibraryImport("libc", EntryPoint = "socketpair", SetLastError = true)]
    private static partial int SocketPair(int domain, int type, int protocol, Span<int> descriptors);

    private Socket OpenWakeSocket()
    {
        const int Unix = 1, Stream = 1, CloseOnExec = 0x80000;
        Span<int> ends = stackalloc int[2];
        if (SocketPair(Unix, Stream | CloseOnExec, 0, ends) != 0)
        {
            throw new Win32Exception();
        }

        using var writer = new SafeSocketHandle(ends[1], ownsHandle: true);
        var reader = new Socket(new SafeSocketHandle(ends[0], ownsHandle: true));
        Errors.Check(Native.rmq_queue_set_wake_socket(Queue, ends[1]));
        return reader;
    }

    private async Task RunAsync(Socket socket)
    {
        Task watching = WatchAsync(socket);
        await foreach (bool _ in _wake.Reader.ReadAllAsync().ConfigureAwait(false))
        {
            await DrainAsync().ConfigureAwait(false);
        }

        await DrainAsync().ConfigureAwait(false);
        Queue.Dispose();
        socket.Dispose();
        _finished.SetResult();
        await watching.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
    }

    private async Task WatchAsync(Socket socket)
    {
        Memory<byte> ignored = new byte[64];
        while (await socket.ReceiveAsync(ignored).ConfigureAwait(false) > 0)
        {
            _wake.Writer.TryWrite(true);
        }
    }

    private async Task DrainAsync()
    {
        var batch = new List<Func<Task>?>();
        Func<Task>? posted;
        do
        {
            _posted.Reader.TryRead(out posted);
            while (_events.Poll(0, view => batch.Add(_decode(view))))
            {
                foreach (Func<Task> work in batch.OfType<Func<Task>>())
                {
                    await work().ConfigureAwait(false);
                }

                batch.Clear();
            }

            await (posted?.Invoke() ?? Task.CompletedTask).ConfigureAwait(false);
        }
        while (posted is not null);
    }
}
