using System.Runtime.CompilerServices;

namespace RmqCore.Interop;

internal static class Arguments
{
    /// <summary>Copies a collection, which like its elements must not be null.</summary>
    public static T[] Each<T>(IEnumerable<T> items, [CallerArgumentExpression(nameof(items))] string? name = null)
        where T : class
    {
        ArgumentNullException.ThrowIfNull(items, name);
        T[] all = items.ToArray();
        return Array.TrueForAll(all, static item => item is not null) ? all : throw new ArgumentException("An element is null.", name);
    }
}
