namespace Tests.Support;

internal static class Check
{
    /// <summary>Generous for a loaded machine, yet far below the hour that the tests' clients would wait.</summary>
    public static readonly TimeSpan Promptly = TimeSpan.FromSeconds(90);

    public static void True(bool holds, [System.Runtime.CompilerServices.CallerArgumentExpression(nameof(holds))] string claim = "")
    {
        if (!holds)
        {
            throw new InvalidOperationException($"Not true: {claim}");
        }
    }

    public static void Equal<T>(T expected, T actual) => True(Equals(expected, actual), $"<{actual}> is <{expected}>");

    public static void Sequence<T>(IEnumerable<T> expected, IEnumerable<T> actual) =>
        True(expected.SequenceEqual(actual), $"[{string.Join(", ", actual)}] is [{string.Join(", ", expected)}]");

    public static void Contains(string part, string? whole) => True(whole?.Contains(part) == true, $"<{whole}> contains <{part}>");

    public static async Task<T> Throws<T>(Func<Task> call)
        where T : Exception
    {
        try
        {
            await call().WaitAsync(Promptly);
        }
        catch (T error)
        {
            return error;
        }

        throw new InvalidOperationException($"No {typeof(T).Name} was thrown");
    }

    public static async Task<RmqException> Fails(ErrorCode code, Func<Task> call)
    {
        RmqException error = await Throws<RmqException>(call);
        True(error.Code == code, $"{error.Code} ({error.Message}) is {code}");
        return error;
    }

    public static async Task Until(Func<bool> holds, [System.Runtime.CompilerServices.CallerArgumentExpression(nameof(holds))] string claim = "")
    {
        using var deadline = new CancellationTokenSource(Promptly);
        while (!holds())
        {
            True(!deadline.IsCancellationRequested, claim);
            await Task.Delay(20);
        }
    }

    /// <summary>Points a client at a plaintext server, with timeouts that cannot be what ends a wait.</summary>
    public static ConfigBuilder At(this ConfigBuilder config, string endpoint)
    {
        foreach (string timeout in new[] { "request", "startup", "close", "callback", "producer.send" })
        {
            config.SetDefault($"{timeout}-timeout", TimeSpan.FromHours(1));
        }

        return config.Set("endpoints", endpoint).Set("ssl-enabled", false).Set("use-route-endpoints", false).SetDefault("producer.topics", "orders");
    }
}

internal sealed class Signal
{
    private readonly TaskCompletionSource _source = new(TaskCreationOptions.RunContinuationsAsynchronously);

    public Task Task => _source.Task.WaitAsync(Promptly);

    public void Set() => _source.TrySetResult();
}

internal sealed class Folder : IDisposable
{
    public string Path { get; } = Directory.CreateTempSubdirectory("rmqcore-csharp-").FullName;

    public string Write(string name, string content)
    {
        File.WriteAllText($"{Path}/{name}", content);
        return $"{Path}/{name}";
    }

    public void Dispose() => Directory.Delete(Path, recursive: true);
}
