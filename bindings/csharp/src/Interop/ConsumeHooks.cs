using System.Collections.Immutable;

namespace RmqCore.Interop;

/// <summary>Calls a push consumer's listener through its hooks.</summary>
internal static class ConsumeHooks
{
    /// <summary>Keeps a hook that knows only two results from turning the other outcomes into plain failures.</summary>
    public static OutcomeHook Convert(ConsumeHook hook) => async (message, next, token) =>
    {
        ConsumeOutcome latest = ConsumeOutcome.Failure;
        async Task<ConsumeResult> NextAsync(ReceivedMessage passed, CancellationToken inner)
        {
            latest = await next(passed, inner).ConfigureAwait(false);
            return latest.Kind == OutcomeKind.Success ? ConsumeResult.Success : ConsumeResult.Failure;
        }

        ConsumeResult result = await hook(message, NextAsync, token).ConfigureAwait(false);
        return result == ConsumeResult.Failure && latest.Kind != OutcomeKind.Success ? latest : result;
    };

    public static Task<ConsumeOutcome> Run(ImmutableArray<OutcomeHook> hooks, OutcomeListener listener, ReceivedMessage message, CancellationToken token) =>
        RunFrom(0, hooks, listener, message, token);

    public static Task<IReadOnlyList<ConsumeOutcome>> RunBatch(
        ImmutableArray<OutcomeHook> hooks, BatchListener listener, IReadOnlyList<ReceivedMessage> messages, CancellationToken token) =>
        hooks.IsEmpty ? listener(messages, token) : GatherAsync(hooks, listener, messages, token);

    private static Task<ConsumeOutcome> RunFrom(int index, ImmutableArray<OutcomeHook> hooks, OutcomeListener listener, ReceivedMessage message, CancellationToken token) =>
        index < hooks.Length ? hooks[index](message, Next(index + 1, hooks, listener), token) : listener(message, token);

    // A separate method, so that a call without hooks allocates no closure.
    private static OutcomeListener Next(int index, ImmutableArray<OutcomeHook> hooks, OutcomeListener listener) =>
        (message, token) => RunFrom(index, hooks, listener, message, token);

    /// <summary>
    /// Runs each message's hooks in turn, until they call <c>next</c> or return. The listener then gets the messages that
    /// were passed on, and each <c>next</c> completes with its own outcome. A later call of <c>next</c> is a batch of one.
    /// </summary>
    private static async Task<IReadOnlyList<ConsumeOutcome>> GatherAsync(
        ImmutableArray<OutcomeHook> hooks, BatchListener listener, IReadOnlyList<ReceivedMessage> messages, CancellationToken token)
    {
        var gathered = new List<ReceivedMessage>();
        var call = new TaskCompletionSource<Task<IReadOnlyList<ConsumeOutcome>>>();
        Task<IReadOnlyList<ConsumeOutcome>> outcomes = call.Task.Unwrap();
        var hooked = new List<Task<ConsumeOutcome>>();
        foreach (ReceivedMessage message in messages)
        {
            var passedOn = new TaskCompletionSource<ReceivedMessage>(TaskCreationOptions.RunContinuationsAsynchronously);
            int index = gathered.Count;
            async Task<ConsumeOutcome> NextAsync(ReceivedMessage passed, CancellationToken inner) => passedOn.TrySetResult(passed)
                ? (await outcomes.ConfigureAwait(false))[index]
                : (await CallAsync(listener, [passed], inner).ConfigureAwait(false))[0];
            // Async, so that a hook that throws at once does not leave the earlier ones waiting.
            async Task<ConsumeOutcome> HookAsync() => await Run(hooks, NextAsync, message, token).ConfigureAwait(false);

            hooked.Add(HookAsync());
            await Task.WhenAny(passedOn.Task, hooked[^1]).ConfigureAwait(false);
            if (!passedOn.TrySetCanceled(CancellationToken.None))
            {
                gathered.Add(await passedOn.Task.ConfigureAwait(false));
            }
        }

        if (gathered.Count > 0)
        {
            call.SetResult(CallAsync(listener, gathered, token));
        }

        return await Task.WhenAll(hooked).ConfigureAwait(false);
    }

    // The core sees only what the hooks return, so it cannot check this count.
    private static async Task<IReadOnlyList<ConsumeOutcome>> CallAsync(BatchListener listener, List<ReceivedMessage> messages, CancellationToken token)
    {
        IReadOnlyList<ConsumeOutcome> outcomes = await listener(messages, token).ConfigureAwait(false);
        return outcomes.Count == messages.Count
            ? outcomes
            : throw new InvalidOperationException($"The listener returned {outcomes.Count} outcomes for {messages.Count} messages.");
    }
}
