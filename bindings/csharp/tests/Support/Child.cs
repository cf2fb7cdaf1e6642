using System.Diagnostics;

namespace Tests.Support;

/// <summary>A process that has ended.</summary>
internal sealed record Child(int ExitCode, string Output, string Error)
{
    public static readonly string Dotnet = Environment.ProcessPath!;

    /// <summary>The folder bindings/csharp.</summary>
    public static readonly string Sdk = Path.GetFullPath($"{AppContext.BaseDirectory}/../../../..");

    public static readonly string Repository = Path.GetFullPath($"{Sdk}/../..");

    public static string Variable(string name) =>
        Environment.GetEnvironmentVariable(name) ?? throw new InvalidOperationException($"{name} is not set; see CONTRIBUTING.md");

    public static Process Start(string program, string[] arguments, Dictionary<string, string?>? variables = null, string? folder = null)
    {
        var info = new ProcessStartInfo(program, arguments)
        {
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            WorkingDirectory = folder,
        };
        foreach ((string name, string? value) in variables ?? [])
        {
            info.Environment[name] = value;
        }

        return Process.Start(info)!;
    }

    public static Task<Child> RunAsync(string program, string[] arguments, Dictionary<string, string?>? variables = null, string? folder = null) =>
        FinishAsync(Start(program, arguments, variables, folder));

    public static Task<Child> ExampleAsync(string name, Dictionary<string, string?> variables) =>
        RunAsync(Dotnet, [$"{Sdk}/artifacts/bin/Examples/release/Examples.dll", name], variables);

    public static async Task<Child> FinishAsync(Process process, TimeSpan? timeout = null)
    {
        using (process)
        {
            process.StandardInput.Close();
            (Task<string> output, Task<string> error) = (process.StandardOutput.ReadToEndAsync(), process.StandardError.ReadToEndAsync());
            await process.WaitForExitAsync().WaitAsync(timeout ?? 2 * Promptly).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            process.Kill();
            await process.WaitForExitAsync();
            return new Child(process.ExitCode, await output, await error);
        }
    }

    /// <summary>Sends SIGTERM, and waits for the end.</summary>
    public static async Task<Child> TerminateAsync(Process process)
    {
        if (!process.HasExited)
        {
            await RunAsync("sh", ["-c", $"kill -TERM {process.Id}"]);
        }

        return await FinishAsync(process);
    }

    public Child Succeeded()
    {
        True(ExitCode == 0, $"{this} succeeded");
        return this;
    }
}
