using System.Collections.Concurrent;
using RmqCore;

namespace Examples;

/// <summary>Sends a message if, and only if, an order is saved.</summary>
internal static class Transactions
{
    public static async Task RunAsync()
    {
        var savedOrders = new ConcurrentBag<string>();

        await using var producer = new Producer(config => config.LoadExternal());
        // An order that is not saved yet may still be; the broker asks again.
        producer.SetTransactionChecker((message, _) => Task.FromResult(
            savedOrders.Contains(message.Text) ? TransactionResolution.Commit : TransactionResolution.Unknown));
        await producer.StartAsync();

        Transaction transaction = await producer.SendInTransactionAsync(new Message("order-17"));
        savedOrders.Add("order-17");
        await transaction.CommitAsync();
        Console.WriteLine($"committed {transaction.Receipt.MessageId}");
    }
}
