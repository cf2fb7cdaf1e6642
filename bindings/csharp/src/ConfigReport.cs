using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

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
