using RmqCore.Interop;

namespace RmqCore;

// The configuration of a running client.
public abstract partial class RmqClient
{
    /// <summary>A snapshot of the values in force, the server's <c>server.*</c> included.</summary>
    public Config GetConfig() => Config.InForce(Handle, _logger);

    /// <summary>The value in force of a key, or null if it has none. A secret is masked.</summary>
    public string? Get(string key)
    {
        using Config config = GetConfig();
        return config.Get(key);
    }

    /// <summary>The keys that can change.</summary>
    public IReadOnlyList<DynamicKey> GetDynamicKeys() =>
        Results.Json((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_dynamic_keys(Handle, buffer, size, out length))
            .EnumerateArray().Select(DynamicKey.Read).ToArray();

    /// <summary>The values set at run time and not deleted since. Secrets are masked.</summary>
    public IReadOnlyDictionary<string, string> GetOverrides() =>
        Results.Json((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_client_get_overrides(Handle, buffer, size, out length))
            .TextsByName();

    /// <summary>Makes a <c>custom.</c> key dynamic. A key is registered once.</summary>
    public Task RegisterAsync(string key, CancellationToken cancellationToken = default) =>
        RunAsync((arena, queue, tag) => Native.rmq_client_register_async(Handle, arena.Text(key), new QueueHandle(), 0, queue, tag), cancellationToken);

    /// <inheritdoc cref="RegisterAsync(string, Func{string, CancellationToken, Task{bool}}, CancellationToken)"/>
    public Task RegisterAsync(string key, Func<string, bool> validator, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(validator);
        return RegisterAsync(key, (value, _) => Task.FromResult(validator(value)), cancellationToken);
    }

    /// <summary>Makes a <c>custom.</c> key dynamic, and has its values checked, the one already loaded too.</summary>
    /// <param name="key">It is registered once.</param>
    /// <param name="validator">
    /// Refuses a value by returning false, by throwing, which gives the reason, or by outlasting <c>callback-timeout</c>.
    /// Its token fires then, or when the client has closed.
    /// </param>
    /// <param name="cancellationToken">Ends the wait.</param>
    public async Task RegisterAsync(string key, Func<string, CancellationToken, Task<bool>> validator, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(validator);
        ulong validatorTag = AddResponder(
            $"the validator of {key}",
            static view => view.Text(view.As<rmq_key_event_t>().new_value),
            InTime<string>(async (value, token) =>
                await validator(value, token).ConfigureAwait(false) ? Answer.Ok() : Answer.Failed("the validator returned false")));
        try
        {
            await RunAsync(
                (arena, queue, tag) => Native.rmq_client_register_async(Handle, arena.Text(key), queue, validatorTag, queue, tag),
                cancellationToken).ConfigureAwait(false);
        }
        // A cancelled registration may still take effect.
        catch (Exception error) when (error is not OperationCanceledException)
        {
            Dispatcher.Remove(validatorTag);
            throw;
        }
    }

    /// <summary>Makes all of the changes or, if a rule, a validator or the server refuses one, none.</summary>
    public Task UpdateAsync(IEnumerable<Update> updates, CancellationToken cancellationToken = default) =>
        RunAsync(
            (arena, queue, tag) =>
            {
                rmq_update_t[] given = Array.ConvertAll(Arguments.Each(updates), update => update.ToNative(arena));
                return Native.rmq_client_update_async(Handle, given, (nuint)given.Length, queue, tag);
            },
            cancellationToken);

    /// <inheritdoc cref="Update.Set"/>
    public Task SetAsync(string key, ConfigValue value, CancellationToken cancellationToken = default) =>
        UpdateAsync([Update.Set(key, value)], cancellationToken);

    /// <inheritdoc cref="Update.Delete"/>
    public Task DeleteAsync(string key, CancellationToken cancellationToken = default) => UpdateAsync([Update.Delete(key)], cancellationToken);

    /// <summary>Makes the client properties exactly these, and tells the server.</summary>
    public Task ReplacePropertiesAsync(IEnumerable<KeyValuePair<string, string>> properties, CancellationToken cancellationToken = default) =>
        RunAsync(
            (arena, queue, tag) =>
            {
                rmq_pair_t[] given = arena.Pairs(properties);
                return Native.rmq_client_replace_properties_async(Handle, given, (nuint)given.Length, queue, tag);
            },
            cancellationToken);

    /// <summary>Swaps the keys together. If the server refuses them, the old ones stay.</summary>
    public Task SetCredentialsAsync(Credentials credentials, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(credentials);
        return RunAsync((arena, queue, tag) => Native.rmq_client_set_credentials_async(Handle, credentials.ToNative(arena), queue, tag), cancellationToken);
    }

    /// <summary>Reads the files again and applies what is dynamic, all or nothing.</summary>
    public Task<ReloadResult> ReloadAsync(CancellationToken cancellationToken = default) =>
        RunAsync(
            (_, queue, tag) => Native.rmq_client_reload_async(Handle, queue, tag),
            static view => ReloadResult.Read(Results.Parse(view.Bytes(view.Head.data))),
            cancellationToken);
}
