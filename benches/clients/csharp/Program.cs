// The works, through the C# SDK: Client ENDPOINT TOPIC. ../README.md has the commands.
using System.Diagnostics;
using RmqCore;

const int Batch = 32, Window = 64;
byte[] body = Enumerable.Repeat((byte)'x', 1024).ToArray();
var producer = await Producer.ConnectAsync(config => Configure(config, args[1]));
SimpleConsumer? simple = null;
List<PushConsumer> pushing = [];
List<long> latencies = [];
Console.WriteLine("ready");

while (Console.ReadLine()?.Split(' ') is [var work, var number, var topic, var group])
{
    int count = int.Parse(number);
    if (work == "latency")
    {
        latencies.Sort();
        Console.WriteLine($"{Nanoseconds(50)} {Nanoseconds(99)}");
        continue;
    }

    if (work == "push")
    {
        pushing.Add(await PushConsumer.ConnectAsync(config => Configure(config, topic).Set("group", group), CountingListener(count)));
        continue;
    }

    latencies.Clear();
    switch (work)
    {
        case "send":
            Send(count, topic);
            break;
        case "flight":
            await FlightAsync(count, topic);
            break;
        case "receive":
            simple ??= await SimpleConsumer.ConnectAsync(config => Configure(config, topic).Set("group", group));
            Receive(simple, count);
            break;
        default:
            throw new ArgumentException($"unknown work {work}");
    }

    Console.WriteLine("done");
}

ConfigBuilder Configure(ConfigBuilder config, string topic) =>
    config.LoadEnvironment().Set("endpoints", args[0]).Set("topic", topic);

long Nanoseconds(long percent) => (long)(latencies[(int)(latencies.Count * percent / 100)] * 1e9 / Stopwatch.Frequency);

void Send(int count, string topic)
{
    while (latencies.Count < count)
    {
        long began = Stopwatch.GetTimestamp();
        producer.Send(new Message(topic, body));
        latencies.Add(Stopwatch.GetTimestamp() - began);
    }
}

async Task FlightAsync(int count, string topic)
{
    Queue<(long Began, Task<SendReceipt> Receipt)> window = new(Window);
    while (latencies.Count < count)
    {
        if (window.Count < Window && latencies.Count + window.Count < count)
        {
            window.Enqueue((Stopwatch.GetTimestamp(), producer.SendAsync(new Message(topic, body))));
        }
        else
        {
            var (began, receipt) = window.Dequeue();
            await receipt;
            latencies.Add(Stopwatch.GetTimestamp() - began);
        }
    }
}

void Receive(SimpleConsumer consumer, int left)
{
    while (left > 0)
    {
        long began = Stopwatch.GetTimestamp();
        var messages = consumer.Receive(Math.Min(left, Batch));
        consumer.AckMany(messages);
        left -= messages.Count;
        latencies.Add(Stopwatch.GetTimestamp() - began);
    }
}

static MessageListener CountingListener(int count)
{
    int calls = 0;
    var success = Task.FromResult(ConsumeResult.Success);
    return (_, _) =>
    {
        int call = Interlocked.Increment(ref calls);
        if (call == 1 || call == count)
        {
            Console.WriteLine(call == 1 ? "first" : "done");
        }

        return success;
    };
}
