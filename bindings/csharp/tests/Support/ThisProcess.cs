namespace Tests.Support;

/// <summary>What the kernel knows of this process.</summary>
internal static class ThisProcess
{
    public static int Threads => Directory.GetFileSystemEntries("/proc/self/task").Length;

    public static int Descriptors => Directory.GetFileSystemEntries("/proc/self/fd").Length;

    public static string?[] Sockets =>
        [.. Directory.GetFileSystemEntries("/proc/self/fd").Select(path => new FileInfo(path).LinkTarget).Where(target => target?.StartsWith("socket:") == true)];

    public static int LibraryThreads => ThreadStatuses().Count(status => Field(status, "Name").StartsWith("rmqcore"));

    /// <summary>How often the threads whose names start like this have slept so far.</summary>
    public static long WakeUps(string name = "") =>
        ThreadStatuses().Where(status => Field(status, "Name").StartsWith(name)).Sum(status => long.Parse(Field(status, "voluntary_ctxt_switches")));

    /// <summary>The memory in use, the library's included, after a collection.</summary>
    public static long ResidentKiB()
    {
        GC.Collect();
        GC.WaitForPendingFinalizers();
        GC.Collect(2, GCCollectionMode.Aggressive, blocking: true, compacting: true);
        return long.Parse(Status("RssAnon").Split(' ')[0]);
    }

    public static string Status(string name) => Field(File.ReadAllLines("/proc/self/status"), name);

    private static string Field(string[] status, string name) => status.Single(line => line.StartsWith($"{name}:")).Split(':', 2)[1].Trim();

    private static IEnumerable<string[]> ThreadStatuses() => Directory.GetDirectories("/proc/self/task").Select(ReadStatus).OfType<string[]>();

    private static string[]? ReadStatus(string thread)
    {
        try
        {
            return File.ReadAllLines($"{thread}/status");
        }
        catch (IOException)
        {
            // The thread has just ended.
            return null;
        }
    }
}
