using System.Net;
using System.Net.Sockets;

namespace Tests.Support;

/// <summary>Passes connections on to a server. While it is stalled, it is a server that never answers.</summary>
internal sealed class Relay : IDisposable
{
    private readonly TcpListener _listener = new(IPAddress.Loopback, 0);
    private CancellationTokenSource _connections = new();
    private volatile TaskCompletionSource? _stall;

    public Relay(string upstream, bool stalled = false)
    {
        _stall = stalled ? new() : null;
        _listener.Start();
        _ = AcceptAsync(IPEndPoint.Parse(upstream));
    }

    public string Endpoint => _listener.LocalEndpoint.ToString()!;

    public Signal Accepted { get; } = new();

    public void Stall() => _stall = new();

    public void Resume() => _stall!.SetResult();

    /// <summary>Ends the connections made so far.</summary>
    public void Cut() => Interlocked.Exchange(ref _connections, new()).Cancel();

    public void Dispose()
    {
        _connections.Cancel();
        _listener.Dispose();
    }

    private async Task AcceptAsync(IPEndPoint upstream)
    {
        while (true)
        {
            _ = ServeAsync(await _listener.AcceptTcpClientAsync(), upstream);
            Accepted.Set();
        }
    }

    private async Task ServeAsync(TcpClient client, IPEndPoint upstream)
    {
        using (client)
        {
            using var server = new TcpClient { NoDelay = client.NoDelay = true };
            await server.ConnectAsync(upstream);
            await Task.WhenAny(CopyAsync(client.GetStream(), server.GetStream()), CopyAsync(server.GetStream(), client.GetStream()));
        }
    }

    private async Task CopyAsync(Stream from, Stream to)
    {
        CancellationToken cut = _connections.Token;
        byte[] buffer = new byte[16 << 10];
        while (await from.ReadAsync(buffer, cut) is > 0 and var length)
        {
            await (_stall?.Task ?? Task.CompletedTask).WaitAsync(cut);
            await to.WriteAsync(buffer.AsMemory(0, length));
        }
    }
}
