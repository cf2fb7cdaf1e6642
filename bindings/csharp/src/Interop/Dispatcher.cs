using System.Collections.Concurrent;
using System.Net.Sockets;
using System.Threading.Channels;

namespace RmqCore.Interop;

/// <summary>Takes the events of one tag. It runs on the dispatcher's thread, so it never runs the application's code.</summary>
internal interface IEventReceiver
{
    void Receive(EventView view);
}

/// <summary>The one thread that polls the core's completions and requests for every client, and routes each by its tag.</summary>
/// <remarks>
/// The dispatcher is not started until its queue is first used, and then runs, as a background thread, for the life of
/// the process. A tag is registered before the core learns of it, and is never reused. An operation's tag is removed by
/// its one completion, and a request handler's when its client closes or is aborted; an event with any other tag is
/// dropped. The invariant is that this thread never runs or waits for the application's code: receivers copy what they
/// need out of the event, and continuations and callbacks run on other threads. So a stuck callback cannot delay a
/// completion. Log records and notices, which must keep their order, use <see cref="SerialDispatcher"/> instead.
/// </remarks>
internal static class Dispatcher
{
    private static readonly ConcurrentDictionary<ulong, IEventReceiver> Receivers = new();
    private static readonly Lazy<EventQueue> Events = new(Start);
    private static ulong s_lastTag;

    public static QueueHandle Queue => Events.Value.Handle;

    public static ulong NewTag() => Interlocked.Increment(ref s_lastTag);

    public static void Add(ulong tag, IEventReceiver receiver) => Receivers[tag] = receiver;

    public static void Remove(ulong tag) => Receivers.TryRemove(tag, out _);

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
            events.Poll(Timeout.Infinite, static view => Receivers.GetValueOrDefault(view.Head.tag)?.Receive(view));
        }
    }
}

/// <summary>Runs the callbacks for one queue of notices (log records, changes or session events) one at a time, in order.</summary>
/// <remarks>
/// It is idle while it awaits its wake socket, which costs no thread. The core writes to that socket when the queue gets
/// an event, and the dispatcher then drains the queue, and the work that the SDK has posted, on the thread pool. After
/// <see cref="Stop"/> it drains once more and releases the queue. The invariant is that at most one callback runs, and
/// nothing is polled while it does. So the backlog behind a stuck callback stays in the core's queue, which is bounded.
/// </remarks>
internal sealed class SerialDispatcher
{
    private const int MaxPosted = 1024;

    private readonly EventQueue _events = new(bufferSize: 8 << 10);
    private readonly Channel<bool> _wake = Channel.CreateBounded<bool>(1);
    private readonly Channel<Func<Task>> _posted = Channel.CreateBounded<Func<Task>>(MaxPosted);
    private readonly TaskCompletionSource _finished = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private readonly Decoder<Func<Task>?> _decode;
    private readonly long _wakeWriter;

    /// <param name="decode">Gives the work for a notice, which must not throw, or null to skip it.</param>
    public SerialDispatcher(Decoder<Func<Task>?> decode)
    {
        _decode = decode;
        Errors.Check(Native.rmq_wake_socket_pair(out long reader, out _wakeWriter));
        var socket = new Socket(new SafeSocketHandle((nint)reader, ownsHandle: true));
        if (Native.rmq_queue_set_wake_socket(Queue, _wakeWriter) != Native.RMQ_OK)
        {
            RmqException error = Errors.Last();
            Close(socket);
            throw error;
        }

        ThreadPool.UnsafeQueueUserWorkItem(state => _ = RunAsync(state), socket, preferLocal: false);
    }

    public QueueHandle Queue => _events.Handle;

    /// <summary>Runs work after the notices that are queued now, unless the dispatcher has stopped or is far behind.</summary>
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

    /// <summary>Ends the dispatcher once it has handled what is queued.</summary>
    public void Stop()
    {
        _posted.Writer.TryComplete();
        _wake.Writer.TryComplete();
    }

    private void Close(Socket reader)
    {
        Queue.Dispose();
        reader.Dispose();
        _ = Native.rmq_wake_socket_close(_wakeWriter);
    }

    private async Task RunAsync(Socket socket)
    {
        Task watching = WatchAsync(socket);
        await foreach (bool _ in _wake.Reader.ReadAllAsync().ConfigureAwait(false))
        {
            await DrainAsync().ConfigureAwait(false);
        }

        await DrainAsync().ConfigureAwait(false);
        Close(socket);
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
