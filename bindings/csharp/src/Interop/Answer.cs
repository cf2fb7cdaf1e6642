namespace RmqCore.Interop;

/// <summary>The application's answer to one of the core's requests.</summary>
internal readonly record struct Answer(uint Kind, string? Detail = null, Credentials? Credentials = null)
{
    public static Answer Ok(string? detail = null) => new(Native.RMQ_ANSWER_OK, detail);

    public static Answer Failed(string? reason = null) => new(Native.RMQ_ANSWER_FAILED, reason);

    public static Answer From(ConsumeResult result) => result == ConsumeResult.Success ? Ok() : Failed();

    public static Answer From(TransactionResolution resolution) => resolution switch
    {
        TransactionResolution.Commit => new(Native.RMQ_ANSWER_COMMIT),
        TransactionResolution.Rollback => new(Native.RMQ_ANSWER_ROLLBACK),
        _ => Failed(),
    };

    public void Give(ulong request)
    {
        using var arena = Arena.Rent();
        int code = Credentials is null
            ? Native.rmq_request_answer(request, Kind, arena.OptionalText(Detail))
            : Native.rmq_request_answer_credentials(request, Credentials.ToNative(arena));
        // That one means that the request has expired.
        if (code != Native.RMQ_ERR_INVALID_HANDLE)
        {
            Errors.Check(code);
        }
    }
}
