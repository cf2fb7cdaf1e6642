using System.Text.Json;
using RmqCore.Interop;

namespace RmqCore;

/// <summary>A key that can change while the client runs.</summary>
public sealed record DynamicKey
{
    /// <summary>The key.</summary>
    public string Key { get; init; } = "";

    /// <summary>Whether the application registered it.</summary>
    public bool IsCustom { get; init; }

    /// <summary>Whether an operator may set it.</summary>
    public bool IsOperatorSettable { get; init; }

    internal static DynamicKey Read(JsonElement json) => new()
    {
        Key = json.Text("key"),
        IsCustom = json.GetProperty("custom").GetBoolean(),
        IsOperatorSettable = json.GetProperty("operator_settable").GetBoolean(),
    };
}
