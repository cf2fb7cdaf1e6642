using RmqCore.Interop;

namespace RmqCore;

/// <summary>The keys that sign RPCs. The secret ones cannot be read back, so no logger or serializer can show them.</summary>
/// <param name="accessKey">The ACL user.</param>
/// <param name="secretKey">The secret that signs RPCs.</param>
/// <param name="securityToken">The token that comes with short-lived keys.</param>
public sealed class Credentials(string accessKey, string secretKey, string? securityToken = null)
{
    /// <summary>The ACL user.</summary>
    public string AccessKey { get; } = accessKey;

    /// <summary>In a provider's answer, how long they hold. The provider is asked again before that.</summary>
    public TimeSpan? Lifetime { get; init; }

    internal unsafe rmq_credentials_t ToNative(Arena arena) => new()
    {
        size = (uint)sizeof(rmq_credentials_t),
        access_key = arena.Text(AccessKey),
        secret_key = arena.Text(secretKey),
        security_token = arena.OptionalText(securityToken),
        // Zero would mean no lifetime, rather than one that is over.
        lifetime_ms = Lifetime is { } lifetime ? (ulong)Math.Max(1, lifetime.TotalMilliseconds) : 0,
    };
}
