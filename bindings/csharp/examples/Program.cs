using Examples;

// Each example is configured by ROCKETMQ_* variables, or by the directory that ROCKETMQ_CONFIG_DIR names.
var examples = new Dictionary<string, Func<Task>>
{
    ["send"] = Send.RunAsync,
    ["receive"] = Receive.RunAsync,
    ["push"] = Push.RunAsync,
    ["outcomes"] = Listeners.OutcomesAsync,
    ["batch"] = Listeners.BatchAsync,
    ["closing"] = Listeners.ClosingAsync,
    ["replay"] = Pull.ReplayAsync,
    ["broadcast"] = Pull.BroadcastAsync,
    ["lite"] = Lite.RunAsync,
    ["transaction"] = Transactions.RunAsync,
    ["dead-letters"] = DeadLetters.RunAsync,
    ["dynamic"] = Dynamic.RunAsync,
    ["testing"] = Testing.RunAsync,
};
if (args is not [var name] || !examples.TryGetValue(name, out var example))
{
    Console.Error.WriteLine($"Name one example: {string.Join(", ", examples.Keys)}");
    return 2;
}

await example();
return 0;
