namespace RmqCore;

/// <summary>A bare session, for those with a data path of their own: Settings, signed headers, routes and the server's commands.</summary>
/// <param name="config">For any type of client. Nothing connects until <see cref="RmqClient.StartAsync"/>.</param>
public sealed class Session(Config config) : RmqClient(config)
{
    /// <summary>Makes a session and starts it.</summary>
    public static Task<Session> ConnectAsync(Config config, CancellationToken cancellationToken = default) =>
        StartNewAsync(new Session(config), cancellationToken);
}
