// Checks an installed package on any platform: it sends and receives through the mock cluster.
using System.Runtime.InteropServices;
using RmqCore;

TimeSpan patience = TimeSpan.FromMinutes(1);
using var cluster = new MockCluster();
await using var producer = await Producer.ConnectAsync(config => config.Set("endpoints", cluster.Endpoints));
await producer.SendAsync(new Message("orders", "hello"));

var received = new TaskCompletionSource<string>();
await using var consumer = await PushConsumer.ConnectAsync(
    config => config.Set("endpoints", cluster.Endpoints).Set("group", "billing").Set("topic", "orders"),
    (message, _) => Task.FromResult(received.TrySetResult(message.Text) ? ConsumeResult.Success : ConsumeResult.Failure));

// A change comes through the wake-up socket.
var changed = new TaskCompletionSource<string?>();
using IDisposable watch = producer.OnChange("max-attempts", change => { changed.TrySetResult(change.NewValue); });
await producer.SetAsync("max-attempts", 7);

(string, string?) results = (await received.Task.WaitAsync(patience), await changed.Task.WaitAsync(patience));
if (results != ("hello", "7"))
{
    throw new InvalidOperationException($"got {results}");
}

Console.WriteLine($"passed on {RuntimeInformation.RuntimeIdentifier}");
