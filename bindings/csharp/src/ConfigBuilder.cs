using System.Collections;
using System.Globalization;
using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>Puts a configuration together. It reads no file or variable unless told to.</summary>
public sealed class ConfigBuilder : IDisposable
{
    private readonly BuilderHandle _handle;
    private Action<LogRecord> _logger = LogRecord.WriteToStandardError;
    private bool _hasTelemetry;

    /// <summary>Starts a configuration for a type of client.</summary>
    /// <exception cref="DllNotFoundException">The native library is missing or too old.</exception>
    public ConfigBuilder(ClientType clientType)
    {
        Library.Load();
        Errors.Check(Native.rmq_builder_new((uint)clientType, out _handle));
    }

    /// <summary>Names the instance, so that <c>producers.NAME.</c> or <c>consumers.NAME.</c> keys apply to it.</summary>
    public ConfigBuilder SetName(string name) => Apply(arena => Native.rmq_builder_set_name(_handle, arena.Text(name)));

    /// <summary>Chooses the profile, in place of <c>ROCKETMQ_PROFILE</c>.</summary>
    public ConfigBuilder SetProfile(string profile) => Apply(arena => Native.rmq_builder_set_profile(_handle, arena.Text(profile)));

    /// <summary>Sets a key, above files and the environment. <see cref="Build()"/> checks it.</summary>
    public ConfigBuilder Set(string key, ConfigValue value) =>
        Apply(arena => Native.rmq_builder_set(_handle, arena.Text(key), arena.Text(value.Text, nameof(value))));

    /// <summary>Sets a key, below files and the environment.</summary>
    public ConfigBuilder SetDefault(string key, ConfigValue value) =>
        Apply(arena => Native.rmq_builder_set_default(_handle, arena.Text(key), arena.Text(value.Text, nameof(value))));

    /// <summary>Sets a client property. A call that throws changes nothing.</summary>
    public ConfigBuilder SetProperty(string key, string value) =>
        Apply(arena => Native.rmq_builder_set_property(_handle, arena.Text(key), arena.Text(value)));

    /// <summary>Replaces all client properties set in code. A call that throws changes nothing.</summary>
    public ConfigBuilder ReplaceProperties(IEnumerable<KeyValuePair<string, string>> properties) =>
        Apply(properties, (_, pairs) => Native.rmq_builder_replace_properties(_handle, pairs, (nuint)pairs.Length));

    /// <summary>Removes a client property set in code.</summary>
    public ConfigBuilder RemoveProperty(string key) => Apply(arena => Native.rmq_builder_remove_property(_handle, arena.Text(key)));

    /// <summary>Removes all client properties set in code.</summary>
    public ConfigBuilder ClearProperties() => Apply(_ => Native.rmq_builder_clear_properties(_handle));

    /// <summary>Subscribes a consumer to a topic: to all of its messages, unless there is a filter.</summary>
    public ConfigBuilder Subscribe(string topic, Filter? filter = null)
    {
        filter ??= Filter.All;
        return Apply(arena => Native.rmq_builder_subscribe(_handle, arena.Text(topic), (uint)filter.Type, arena.Text(filter.Expression)));
    }

    /// <summary>Adds a .properties or YAML file. <see cref="Build()"/> reads it.</summary>
    public ConfigBuilder LoadFile(string path) => Apply(arena => Native.rmq_builder_load_file(_handle, arena.Text(path)));

    /// <summary>Adds an application's own file, of which only the keys under <c>rocketmq.</c> are read.</summary>
    public ConfigBuilder LoadApplicationFile(string path) =>
        Apply(arena => Native.rmq_builder_load_application_file(_handle, arena.Text(path)));

    /// <summary>Adds a directory: its <c>client</c> file, the role's file, and those of the profile.</summary>
    public ConfigBuilder LoadDirectory(string path) => Apply(arena => Native.rmq_builder_load_dir(_handle, arena.Text(path)));

    /// <summary>Adds keys and values as if they were a file.</summary>
    /// <param name="pairs">Such as <c>configuration.GetSection("RocketMQ").AsEnumerable()</c>. Null values are skipped.</param>
    /// <param name="origin">What errors and <see cref="Config.GetSource"/> call them.</param>
    public ConfigBuilder LoadPairs(IEnumerable<KeyValuePair<string, string?>> pairs, string origin = "IConfiguration") =>
        Apply(
            pairs.Where(pair => pair.Value is not null)!,
            (arena, given) => Native.rmq_builder_load_pairs(_handle, arena.Text(origin), given, (nuint)given.Length));

    /// <summary>Adds the <c>ROCKETMQ_*</c> variables.</summary>
    /// <param name="variables">Stands in for the whole environment, in placeholders too.</param>
    public ConfigBuilder LoadEnvironment(IEnumerable<KeyValuePair<string, string>>? variables = null) =>
        Apply(variables ?? ProcessVariables(), (_, pairs) => Native.rmq_builder_load_env(_handle, pairs, (nuint)pairs.Length));

    /// <summary>Adds the <c>ROCKETMQ_*</c> variables and the directory that <c>ROCKETMQ_CONFIG_DIR</c> names.</summary>
    /// <param name="variables">Stands in for the whole environment, in placeholders too.</param>
    public ConfigBuilder LoadExternal(IEnumerable<KeyValuePair<string, string>>? variables = null) =>
        Apply(variables ?? ProcessVariables(), (_, pairs) => Native.rmq_builder_load_external(_handle, pairs, (nuint)pairs.Length));

    /// <summary>
    /// Sends each client's log here, one record at a time and in order. Without this, warnings and errors go to
    /// standard error. The key <c>log-level</c> says how much is logged.
    /// </summary>
    public ConfigBuilder LogTo(Action<LogRecord> logger)
    {
        ArgumentNullException.ThrowIfNull(logger);
        _logger = logger;
        return this;
    }

    /// <summary>
    /// Gives each send and each call of a push listener a span and metrics, under <see cref="RmqTelemetry.Name"/>, and
    /// carries the W3C trace context and baggage in the messages. It does so as the client's outermost hook.
    /// </summary>
    public ConfigBuilder EnableTelemetry()
    {
        _hasTelemetry = true;
        return this;
    }

    /// <summary>Reads the files, and lists every problem rather than throwing.</summary>
    public ConfigReport Check() =>
        ConfigReport.Read(Results.Json((Span<byte> buffer, nuint size, out nuint length) => Native.rmq_builder_check(_handle, buffer, size, out length)));

    /// <summary>Reads the files and checks every value. The builder stays usable.</summary>
    /// <exception cref="RmqException">Lists every error, one a line.</exception>
    public Config Build()
    {
        Errors.Check(Native.rmq_builder_build(_handle, out ConfigHandle config));
        return new Config(config, _logger, _hasTelemetry);
    }

    /// <summary>Frees the builder sooner than the garbage collector would. What it has built is not affected.</summary>
    public void Dispose() => _handle.Dispose();

    internal static Config Build(ClientType clientType, Action<ConfigBuilder> configure)
    {
        ArgumentNullException.ThrowIfNull(configure);
        using var builder = new ConfigBuilder(clientType);
        configure(builder);
        return builder.Build();
    }

    // .NET changes only its own copy of the environment, which the core cannot see.
    private static IEnumerable<KeyValuePair<string, string>> ProcessVariables() =>
        Environment.GetEnvironmentVariables().Cast<DictionaryEntry>().Select(entry => KeyValuePair.Create((string)entry.Key, (string)entry.Value!));

    private ConfigBuilder Apply(IEnumerable<KeyValuePair<string, string>> pairs, Func<Arena, rmq_pair_t[], int> call) =>
        Apply(arena => call(arena, arena.Pairs(pairs)));

    private ConfigBuilder Apply(Func<Arena, int> call)
    {
        using var arena = Arena.Rent();
        Errors.Check(call(arena));
        return this;
    }
}

/// <summary>A key's value. Text, numbers, booleans and <see cref="TimeSpan"/> convert to it, whatever the culture.</summary>
public readonly record struct ConfigValue
{
    private ConfigValue(string text) => Text = text;

    internal string Text { get; }

    /// <summary>Text, as in a file.</summary>
    public static implicit operator ConfigValue(string value) => new(value);

    /// <summary>A count or a size in bytes.</summary>
    public static implicit operator ConfigValue(long value) => new(value.ToString(CultureInfo.InvariantCulture));

    /// <summary>A fraction.</summary>
    public static implicit operator ConfigValue(double value) => new(value.ToString(CultureInfo.InvariantCulture));

    /// <summary>True or false.</summary>
    public static implicit operator ConfigValue(bool value) => new(value ? "true" : "false");

    /// <summary>A duration, rounded up to milliseconds.</summary>
    public static implicit operator ConfigValue(TimeSpan value) =>
        new(string.Create(CultureInfo.InvariantCulture, $"{(long)Math.Ceiling(value.TotalMilliseconds)}ms"));

    /// <summary>The text that the core is given.</summary>
    public override string ToString() => Text ?? "";
}

/// <summary>All that <see cref="ConfigBuilder.Check"/> found.</summary>
public sealed record ConfigReport
{
    /// <summary>What makes <see cref="ConfigBuilder.Build()"/> throw.</summary>
    public IReadOnlyList<ConfigDiagnostic> Errors { get; init; } = [];

    /// <summary>What is probably a mistake.</summary>
    public IReadOnlyList<ConfigDiagnostic> Warnings { get; init; } = [];

    /// <summary>How the sources were read, such as which profiles are active and why.</summary>
    public IReadOnlyList<ConfigDiagnostic> Notices { get; init; } = [];

    internal static ConfigReport Read(JsonElement json) => new()
    {
        Errors = json.List("errors", ConfigDiagnostic.Read),
        Warnings = json.List("warnings", ConfigDiagnostic.Read),
        Notices = json.List("notices", ConfigDiagnostic.Read),
    };
}

/// <summary>An error or a warning in a configuration.</summary>
public sealed record ConfigDiagnostic
{
    /// <summary>The cause and the likely fix.</summary>
    public string Message { get; init; } = "";

    /// <summary>The key, if it is about one.</summary>
    public string? Key { get; init; }

    /// <summary>The file, if it is in one.</summary>
    public string? File { get; init; }

    /// <summary>The line in that file, from 1.</summary>
    public int? Line { get; init; }

    internal static ConfigDiagnostic Read(JsonElement json) => new()
    {
        Message = json.Text("message"),
        Key = json.Text("key"),
        File = json.Text("file"),
        Line = json.GetProperty("line") is { ValueKind: JsonValueKind.Number } line ? line.GetInt32() : null,
    };
}
