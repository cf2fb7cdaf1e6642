using System.Diagnostics.CodeAnalysis;

namespace RmqCore;

/// <summary>
/// The life of a client. These interfaces hold what application code calls, so that a test can fake a client; hooks and
/// dynamic configuration are on the classes. A member added in a later release will have a default implementation.
/// </summary>
public interface IRmqClient : IAsyncDisposable, IDisposable
{
    /// <inheritdoc cref="RmqClient.ClientId"/>
    string ClientId { get; }

    /// <inheritdoc cref="RmqClient.ClosingToken"/>
    CancellationToken ClosingToken { get; }

    /// <inheritdoc cref="RmqClient.StartAsync"/>
    Task StartAsync(CancellationToken cancellationToken = default);

    /// <inheritdoc cref="RmqClient.CloseAsync"/>
    Task CloseAsync(CancellationToken cancellationToken = default);

    /// <inheritdoc cref="RmqClient.StopAsync"/>
    Task StopAsync(CancellationToken cancellationToken = default);

    /// <inheritdoc cref="RmqClient.GetHealth"/>
    ClientHealth GetHealth();
}

/// <summary>What an application calls on a <see cref="Producer"/>.</summary>
public interface IProducer : IRmqClient
{
    /// <inheritdoc cref="Producer.SendAsync"/>
    Task<SendReceipt> SendAsync(Message message, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Producer.Send"/>
    SendReceipt Send(Message message, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Producer.SendManyAsync"/>
    Task<IReadOnlyList<SendReceipt>> SendManyAsync(IEnumerable<Message> messages, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Producer.SendInTransactionAsync"/>
    Task<Transaction> SendInTransactionAsync(Message message, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Producer.RecallAsync"/>
    Task RecallAsync(string topic, string recallHandle, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Producer.FlushAsync"/>
    Task FlushAsync(CancellationToken cancellationToken = default);
}

/// <summary>What an application calls on any <see cref="Consumer"/>.</summary>
public interface IConsumer : IRmqClient
{
    /// <inheritdoc cref="Consumer.ProcessAsync"/>
    Task ProcessAsync(ReceivedMessage message, Func<ReceivedMessage, CancellationToken, Task> handler, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Consumer.SubscribeAsync"/>
    Task SubscribeAsync(string topic, Filter? filter = null, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Consumer.UnsubscribeAsync"/>
    Task UnsubscribeAsync(string topic, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Consumer.SubscribeLiteAsync"/>
    Task SubscribeLiteAsync(string liteTopic, Position? from = null, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Consumer.UnsubscribeLiteAsync"/>
    Task UnsubscribeLiteAsync(string liteTopic, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="Consumer.GetLiteTopics"/>
    IReadOnlyList<string> GetLiteTopics();
}

/// <summary>What an application calls on a <see cref="PushConsumer"/>.</summary>
public interface IPushConsumer : IConsumer;

/// <summary>What an application calls on a <see cref="SimpleConsumer"/>.</summary>
public interface ISimpleConsumer : IConsumer
{
    /// <inheritdoc cref="SimpleConsumer.ReceiveAsync"/>
    Task<IReadOnlyList<ReceivedMessage>> ReceiveAsync(int maxMessages, TimeSpan? invisibleDuration = null, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.Receive"/>
    IReadOnlyList<ReceivedMessage> Receive(int maxMessages, TimeSpan? invisibleDuration = null, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.ReceiveAllAsync"/>
    IAsyncEnumerable<ReceivedMessage> ReceiveAllAsync(int maxMessages, TimeSpan? invisibleDuration = null, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.AckAsync"/>
    Task AckAsync(ReceivedMessage message, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.Ack"/>
    void Ack(ReceivedMessage message, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.AckManyAsync"/>
    Task AckManyAsync(IEnumerable<ReceivedMessage> messages, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.AckMany"/>
    void AckMany(IEnumerable<ReceivedMessage> messages, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.ChangeInvisibleDurationAsync"/>
    Task ChangeInvisibleDurationAsync(ReceivedMessage message, TimeSpan duration, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="SimpleConsumer.DeadLetterAsync"/>
    Task DeadLetterAsync(ReceivedMessage message, CancellationToken cancellationToken = default);
}

/// <summary>What an application calls on a <see cref="PullConsumer"/>.</summary>
[SuppressMessage("Naming", "CA1716", Justification = "Resume is the name on the class.")]
public interface IPullConsumer : IConsumer
{
    /// <inheritdoc cref="PullConsumer.GetQueuesAsync"/>
    Task<IReadOnlyList<TopicQueue>> GetQueuesAsync(string topic, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.GetAssignmentAsync"/>
    Task<IReadOnlyList<TopicQueue>> GetAssignmentAsync(CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.AssignAsync"/>
    Task AssignAsync(IEnumerable<TopicQueue> queues, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.PollAsync"/>
    Task<IReadOnlyList<ReceivedMessage>> PollAsync(int maxMessages, TimeSpan? wait = null, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.SeekAsync(Position, CancellationToken)"/>
    Task SeekAsync(Position position, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.SeekAsync(IEnumerable{TopicQueue}, Position, CancellationToken)"/>
    Task SeekAsync(IEnumerable<TopicQueue> queues, Position position, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.Pause()"/>
    void Pause();

    /// <inheritdoc cref="PullConsumer.Pause(IEnumerable{TopicQueue})"/>
    void Pause(IEnumerable<TopicQueue> queues);

    /// <inheritdoc cref="PullConsumer.Resume()"/>
    void Resume();

    /// <inheritdoc cref="PullConsumer.Resume(IEnumerable{TopicQueue})"/>
    void Resume(IEnumerable<TopicQueue> queues);

    /// <inheritdoc cref="PullConsumer.CommitAsync(CancellationToken)"/>
    Task CommitAsync(CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.CommitAsync(IEnumerable{KeyValuePair{TopicQueue, long}}, CancellationToken)"/>
    Task CommitAsync(IEnumerable<KeyValuePair<TopicQueue, long>> offsets, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.GetPositionAsync"/>
    Task<long> GetPositionAsync(TopicQueue queue, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.GetCommittedAsync"/>
    Task<long?> GetCommittedAsync(TopicQueue queue, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.GetBoundsAsync"/>
    Task<(long Beginning, long End)> GetBoundsAsync(TopicQueue queue, CancellationToken cancellationToken = default);

    /// <inheritdoc cref="PullConsumer.GetOffsetAtAsync"/>
    Task<long> GetOffsetAtAsync(TopicQueue queue, DateTimeOffset time, CancellationToken cancellationToken = default);
}
