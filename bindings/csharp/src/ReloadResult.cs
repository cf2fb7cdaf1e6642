using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>What reading the files again did.</summary>
public sealed record ReloadResult
{
    /// <summary>The keys that have new values.</summary>
    public IReadOnlyList<string> Changed { get; init; } = [];

    /// <summary>The keys that changed in a file, but are not dynamic.</summary>
    public IReadOnlyList<string> NeedsRestart { get; init; } = [];

    internal static ReloadResult Read(JsonElement json) => new() { Changed = json.Texts("changed"), NeedsRestart = json.Texts("needs_restart") };
}
