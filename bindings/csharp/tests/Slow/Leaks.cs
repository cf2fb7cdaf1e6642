namespace Tests.Slow;

public static class Leaks
{
    public static Task TwoHundredExitsWithoutCloseAreClean() =>
        Parallel.ForAsync(0, 200, async (_, _) => Equal(new Child(0, "", ""), await Scenarios.StartAsync("exit-busy", Gateway.Endpoint)));

    public static async Task AThousandClientsLeaveNothingBehind() =>
        Console.Write((await Scenarios.StartAsync("cycle", Gateway.Endpoint, timeout: TimeSpan.FromMinutes(15))).Succeeded().Output);
}
