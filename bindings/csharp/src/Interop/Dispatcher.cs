using System.Collections.Concurrent;

namespace RmqCore.Interop;

/// <summary>Takes the events of one tag. It runs on the dispatcher's thread, so it never runs the application's code.</summary>
internal interface IRecipient
{
    void Receive(EventView view);
}

/// <summary>The one thread that drains the completions and requests of every client. It starts with the first of them.</summary>
internal static class Dispatcher
{
    private static readonly ConcurrentDictionary<ulong, IRecipient> Recipients = new();
    private static readonly Lazy<EventQueue> Events = new(Start);
    private static ulong s_lastTag;

    public static QueueHandle Queue => Events.Value.Handle;

    public static ulong NewTag() => Interlocked.Increment(ref s_lastTag);

    public static void Add(ulong tag, IRecipient recipient) => Recipients[tag] = recipient;

    public static void Remove(ulong tag) => Recipients.TryRemove(tag, out _);

    private static EventQueue Start()
    {
        var events = new EventQueue(bufferSize: 256 << 10);
        new Thread(() => Run(events)) { IsBackground = true, Name = "rmqcore-events" }.UnsafeStart();
        return events;
    }

    private static void Run(EventQueue events)
    {
        while (true)
        {
            events.Poll(Timeout.Infinite, static view => Recipients.GetValueOrDefault(view.Head.tag)?.Receive(view));
        }
    }
}
