using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text;

namespace RmqCore.Interop;

/// <summary>Memory for the arguments of one call. Each thread reuses one, so most calls allocate nothing.</summary>
internal sealed unsafe class Arena : IDisposable
{
    private const int BlockSize = 16 << 10;

    [ThreadStatic]
    private static Arena? t_idle;

    private readonly ulong[] _block = GC.AllocateUninitializedArray<ulong>(BlockSize / sizeof(ulong), pinned: true);
    private readonly List<nint> _overflow = [];
    private int _used;

    public static Arena Rent()
    {
        Arena arena = t_idle ?? new();
        t_idle = null;
        return arena;
    }

    public T* Allocate<T>(int count)
        where T : unmanaged
    {
        long size = (((long)count * sizeof(T)) + 7) & ~7;
        if (size > BlockSize - _used)
        {
            _overflow.Add((nint)NativeMemory.Alloc((nuint)size));
            return (T*)_overflow[^1];
        }

        byte* start = (byte*)Unsafe.AsPointer(ref _block[0]) + _used;
        _used += (int)size;
        return (T*)start;
    }

    public rmq_str_t Text(string text, [CallerArgumentExpression(nameof(text))] string? name = null)
    {
        ArgumentNullException.ThrowIfNull(text, name);
        int length = Encoding.UTF8.GetByteCount(text);
        byte* start = Allocate<byte>(length);
        Encoding.UTF8.GetBytes(text, new Span<byte>(start, length));
        return new() { ptr = start, len = (nuint)length };
    }

    public rmq_str_t OptionalText(string? text) => text is null ? default : Text(text);

    public rmq_str_t Bytes(ReadOnlySpan<byte> bytes)
    {
        byte* start = Allocate<byte>(bytes.Length);
        bytes.CopyTo(new Span<byte>(start, bytes.Length));
        return new() { ptr = start, len = (nuint)bytes.Length };
    }

    public rmq_pair_t Pair(KeyValuePair<string, string> pair) => new() { key = Text(pair.Key), value = Text(pair.Value) };

    public rmq_pair_t[] Pairs(IEnumerable<KeyValuePair<string, string>> pairs) => pairs.Select(Pair).ToArray();

    public void Dispose()
    {
        foreach (nint memory in _overflow)
        {
            NativeMemory.Free((void*)memory);
        }

        _overflow.Clear();
        _used = 0;
        t_idle = this;
    }
}

internal static class Arguments
{
    /// <summary>Copies a collection, which like its elements must not be null.</summary>
    public static T[] Each<T>(IEnumerable<T> items, [CallerArgumentExpression(nameof(items))] string? name = null)
        where T : class
    {
        ArgumentNullException.ThrowIfNull(items, name);
        T[] all = items.ToArray();
        return Array.TrueForAll(all, static item => item is not null) ? all : throw new ArgumentException("An element is null.", name);
    }

    /// <summary>The core's counts are unsigned, so it must not be negative.</summary>
    public static uint Count(int count, [CallerArgumentExpression(nameof(count))] string? name = null) => (uint)Size(count, name);

    /// <inheritdoc cref="Count"/>
    public static ulong Size(long size, [CallerArgumentExpression(nameof(size))] string? name = null)
    {
        ArgumentOutOfRangeException.ThrowIfNegative(size, name);
        return (ulong)size;
    }

    /// <summary>Rounds a duration up. The core's are unsigned, so it must not be negative.</summary>
    public static ulong Milliseconds(TimeSpan duration, [CallerArgumentExpression(nameof(duration))] string? name = null)
    {
        ArgumentOutOfRangeException.ThrowIfLessThan(duration, TimeSpan.Zero, name);
        return (ulong)Math.Ceiling(duration.TotalMilliseconds);
    }
}
