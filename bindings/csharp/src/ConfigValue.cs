using System.Globalization;

namespace RmqCore;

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
