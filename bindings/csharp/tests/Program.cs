using System.Diagnostics;
using System.Reflection;
using Tests;

// The tests of a suite are the public static methods in its namespace.
return args switch
{
    ["conformance"] => await ConformanceRunner.RunAsync(),
    ["scenario", var name, .. var rest] => await Scenarios.RunAsync(name, rest),
    [var suite] => await RunAsync(suite, ""),
    [var suite, var only] => await RunAsync(suite, only),
    _ => throw new ArgumentException("Usage: Tests Offline|RocketMq|Cluster|Slow [PART_OF_A_NAME]"),
};

static async Task<int> RunAsync(string suite, string only)
{
    MethodInfo[] tests = Assembly.GetExecutingAssembly().GetExportedTypes()
        .Where(type => type.Namespace == $"Tests.{suite}")
        .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static))
        .Where(test => $"{test.DeclaringType!.Name}.{test.Name}".Contains(only))
        .ToArray();
    int failed = 0;
    var options = new ParallelOptions { MaxDegreeOfParallelism = suite is "RocketMq" or "Cluster" ? tests.Length + 1 : 6 };
    await Parallel.ForEachAsync(tests, options, async (test, _) =>
    {
        var clock = Stopwatch.StartNew();
        string name = $"{test.DeclaringType!.Name}.{test.Name}";
        try
        {
            await Task.Run(() => test.Invoke(null, BindingFlags.DoNotWrapExceptions, null, null, null) as Task ?? Task.CompletedTask)
                .WaitAsync(TimeSpan.FromMinutes(suite == "Slow" ? 20 : 5));
            Console.WriteLine($"ok     {name} ({clock.Elapsed.TotalSeconds:F1} s)");
        }
        catch (Exception error)
        {
            Interlocked.Increment(ref failed);
            Console.WriteLine($"FAILED {name}: {error}");
        }
    });
    Gateway.Stop();
    Console.WriteLine($"{tests.Length - failed} passed, {failed} failed");
    return failed == 0 && tests.Length > 0 ? 0 : 1;
}
