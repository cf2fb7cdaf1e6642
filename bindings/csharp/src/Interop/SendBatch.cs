using System.Buffers;
using System.Runtime.InteropServices;

namespace RmqCore.Interop;

/// <summary>Gathers the messages of one SendManyAsync as they leave the hooks, and gives each its own result.</summary>
/// <param name="sendAlone">Sends a message whose hook calls <c>next</c> after an await, or a second time.</param>
/// <param name="notifier">The client's logger.</param>
internal sealed class SendBatch(Func<Message, Task<SendReceipt>> sendAlone, Notifier notifier)
{
    private readonly List<Message> _messages = [];
    private readonly List<TaskCompletionSource<SendReceipt>?> _results = [];

    /// <param name="message">What the application sends.</param>
    /// <param name="runHooks">Ends by calling its argument.</param>
    public Task<SendReceipt> Add(Message message, Func<Func<Message, Task<SendReceipt>>, Task<SendReceipt>> runHooks)
    {
        var result = new TaskCompletionSource<SendReceipt>(TaskCreationOptions.RunContinuationsAsynchronously);
        (Message? passed, int gatherer) = (null, Environment.CurrentManagedThreadId);
        Task<SendReceipt> latest = result.Task;
        Task<SendReceipt> Gather(Message changed)
        {
            if (gatherer != Environment.CurrentManagedThreadId)
            {
                return latest = sendAlone(changed);
            }

            (passed, gatherer) = (changed, 0);
            return result.Task;
        }

        Task<SendReceipt> hooked;
        try
        {
            hooked = runHooks(Gather);
        }
        catch (Exception error)
        {
            hooked = Task.FromException<SendReceipt>(error);
        }

        gatherer = 0;
        if (passed is not null || hooked.IsFaulted || hooked.IsCanceled)
        {
            // A message whose hook failed goes in with an empty body. The core rejects that, and so skips the rest of its FIFO group.
            _messages.Add(passed ?? message with { Body = default });
            _results.Add(passed is null ? null : result);
        }

        async Task<SendReceipt> KeepReceiptAsync()
        {
            try
            {
                return await hooked.ConfigureAwait(false);
            }
            catch (Exception error) when (latest.IsCompletedSuccessfully)
            {
                // The message is stored. Reporting a failure would make the caller send a duplicate.
                SendReceipt receipt = await latest.ConfigureAwait(false);
                notifier.Log(LogSeverity.Error, $"a send hook threw after {receipt} was stored", error);
                return receipt;
            }
        }

        return hooked == result.Task ? hooked : KeepReceiptAsync();
    }

    public unsafe int Submit(ClientHandle client, Arena arena, QueueHandle queue, ulong tag)
    {
        var bodies = new MemoryHandle[_messages.Count];
        var messages = new rmq_message_v2_t[_messages.Count];
        try
        {
            for (int index = 0; index < messages.Length; index++)
            {
                bodies[index] = _messages[index].Body.Pin();
                messages[index] = _messages[index].ToNative(arena, (byte*)bodies[index].Pointer, 0);
            }

            ReadOnlySpan<rmq_message_t> first = MemoryMarshal.Cast<rmq_message_v2_t, rmq_message_t>(messages.AsSpan());
            return Native.rmq_client_send_many_async(client, first, (nuint)messages.Length, queue, tag);
        }
        finally
        {
            Array.ForEach(bodies, static body => body.Dispose());
        }
    }

    public static Outcome[] Read(EventView view)
    {
        ReadOnlySpan<rmq_send_outcome_t> given = view.Array<rmq_send_outcome_t>(view.As<rmq_sent_many_event_t>().outcomes);
        var outcomes = new Outcome[given.Length];
        for (int index = 0; index < outcomes.Length; index++)
        {
            ref readonly rmq_send_outcome_t each = ref given[index];
            outcomes[index] = each.code == Native.RMQ_OK
                ? new(new SendReceipt(view, each.message_id, each.topic, each.offset, each.recall_handle), null)
                : new(null, Errors.From(each.code, each.rocketmq_code, each.flags, view.Text(each.message)));
        }

        return outcomes;
    }

    /// <summary>Completes each message's task from the result of the send-many.</summary>
    public async Task CompleteAsync(Task<Outcome[]> call)
    {
        Outcome[] outcomes;
        try
        {
            outcomes = await call.ConfigureAwait(false);
        }
        catch (Exception error)
        {
            _results.ForEach(result => result?.SetException(error));
            return;
        }

        for (int index = 0; index < outcomes.Length; index++)
        {
            _ = outcomes[index].Failure is { } failure ? _results[index]?.TrySetException(failure) : _results[index]?.TrySetResult(outcomes[index].Receipt!);
        }
    }

    /// <summary>Sums up sends that have all completed. No failure hides the result of another message.</summary>
    public static SendReceipt[] Receipts(Task<SendReceipt>[] sends, CancellationToken token)
    {
        var receipts = new SendReceipt[sends.Length];
        var failures = new SortedList<int, RmqException>();
        for (int index = 0; index < sends.Length; index++)
        {
            if (sends[index].Exception?.InnerException is RmqException failure)
            {
                failures.Add(index, failure);
                continue;
            }

            try
            {
                receipts[index] = sends[index].GetAwaiter().GetResult();
            }
            catch (Exception error) when (error is not OperationCanceledException || !token.IsCancellationRequested)
            {
                failures.Add(index, new(ErrorCode.InvalidMessage, $"a send hook threw: {error.Message}", innerException: error));
            }
        }

        return failures.Count == 0 ? receipts : throw new SendManyException(failures, receipts);
    }

    public readonly record struct Outcome(SendReceipt? Receipt, RmqException? Failure);
}
