using System.Text.Json;

namespace Worker;

public sealed record Order(string Id, long Cents)
{
    /// <returns>Null if the body is not a valid order.</returns>
    public static Order? Parse(ReadOnlyMemory<byte> body)
    {
        try
        {
            return JsonSerializer.Deserialize<Order>(body.Span) is { Id.Length: > 0, Cents: > 0 } order ? order : null;
        }
        catch (JsonException)
        {
            return null;
        }
    }
}
