namespace RmqCore;

/// <summary>How much a record matters. The numbers are those of <c>Microsoft.Extensions.Logging.LogLevel</c>, so a cast converts.</summary>
public enum LogSeverity
{
    /// <summary>Finer detail.</summary>
    Trace = 0,

    /// <summary>Detail for finding a fault.</summary>
    Debug = 1,

    /// <summary>A step in the life of the client.</summary>
    Information = 2,

    /// <summary>Something is wrong, and the client carries on.</summary>
    Warning = 3,

    /// <summary>Something was lost or given up.</summary>
    Error = 4,
}

/// <summary>One entry for the application's logger.</summary>
public sealed record LogRecord
{
    /// <summary>How much it matters.</summary>
    public LogSeverity Severity { get; init; }

    /// <summary>The client that it is about.</summary>
    public string ClientId { get; init; } = "";

    /// <summary>What happened.</summary>
    public string Message { get; init; } = "";

    /// <summary>What the application's own code threw, if that is what happened.</summary>
    public Exception? Exception { get; init; }

    /// <summary>The record as text for a console or a file.</summary>
    public override string ToString() => $"rmqcore {Severity} [{ClientId}] {Message}{(Exception is null ? "" : ": ")}{Exception}";

    internal static void WriteToStandardError(LogRecord record)
    {
        if (record.Severity >= LogSeverity.Warning)
        {
            Console.Error.WriteLine(record);
        }
    }
}
