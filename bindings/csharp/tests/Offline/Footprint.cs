namespace Tests.Offline;

/// <summary>What the SDK does to the process around it, so each test has a process of its own.</summary>
public static class Footprint
{
    public static Task ThousandsOfWaitsAddFewThreads() => RunAsync("many-waits");

    public static Task AForgottenClientIsCollectedAndFreed() => RunAsync("forget");

    public static Task IdleAndDisconnectedClientsRarelyWake() => RunAsync("idle");

    public static Task ABlockingSendDoesNotWakeTheDispatcher() => RunAsync("blocking");

    public static async Task ItStartsNothingEarlyCatchesNoSignalAndLeavesNoFileOrDescriptor()
    {
        using var home = new Folder();
        (await Scenarios.StartAsync("side-effects", Gateway.Endpoint, new() { ["HOME"] = home.Path }, home.Path)).Succeeded();
        Sequence([], Directory.GetFileSystemEntries(home.Path));
    }

    public static async Task ExitWithoutCloseIsPromptAndQuiet() => Equal(new Child(0, "", ""), await Scenarios.StartAsync("exit-busy", Gateway.Endpoint));

    public static async Task ExitWithADeadServerEndsAtTheCloseTimeoutAndCountsTheUnsent()
    {
        Child child = await RunAsync("exit-unsent");
        Equal(4, child.Error.Split('\n').Count(line => line.Contains("closed with 3 messages not sent")));
    }

    public static async Task ProducersFlushSideBySideAtExitUntilCtrlC()
    {
        // A shell has its background jobs ignore the signal.
        string[] command = ["--default-signal=INT", Child.Dotnet, typeof(Scenarios).Assembly.Location, "scenario", "exit-interrupted", Gateway.Endpoint];
        Equal(130, (await Child.RunAsync("env", command)).ExitCode);
    }

    public static async Task TheWarningOfAnAbortIsLoggedBeforeExit() => Contains("3 unsent messages", (await RunAsync("abort-unsent")).Error);

    private static async Task<Child> RunAsync(string scenario) => (await Scenarios.StartAsync(scenario, Gateway.Endpoint)).Succeeded();
}
