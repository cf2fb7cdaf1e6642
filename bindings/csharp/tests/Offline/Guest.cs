namespace Tests.Offline;

/// <summary>What the SDK does to the process around it, so each test has a process of its own.</summary>
public static class Guest
{
    public static Task ThousandsOfWaitsAddFewThreads() => RunAsync("many-waits");

    public static Task AForgottenClientIsCollectedAndFreed() => RunAsync("forget");

    public static Task IdleAndDisconnectedClientsRarelyWake() => RunAsync("idle");

    public static Task ABlockingSendDoesNotWakeTheDispatcher() => RunAsync("blocking");

    public static async Task ItStartsNothingEarlyCatchesNoSignalAndLeavesNoFileOrDescriptor()
    {
        using var home = new Folder();
        (await Scenarios.StartAsync("manners", Gateway.Endpoint, new() { ["HOME"] = home.Path }, home.Path)).Succeeded();
        Sequence([], Directory.GetFileSystemEntries(home.Path));
    }

    public static async Task ExitWithoutCloseIsPromptAndQuiet() => Equal(new Child(0, "", ""), await Scenarios.StartAsync("exit-busy", Gateway.Endpoint));

    public static async Task ExitWithUnsentMessagesWarns() => Contains("exiting with 3 unsent messages", (await RunAsync("exit-unsent")).Error);

    public static async Task TheWarningOfAnAbortIsLoggedBeforeExit() => Contains("3 unsent messages", (await RunAsync("abort-unsent")).Error);

    private static async Task<Child> RunAsync(string scenario) => (await Scenarios.StartAsync(scenario, Gateway.Endpoint)).Succeeded();
}
