using System.Globalization;

namespace Tests.Offline;

public static class Configuration
{
    private static ConfigBuilder NewBuilder() => new ConfigBuilder(ClientType.Producer).SetDefault("endpoints", "127.0.0.1:1");

    public static void TypedValuesIgnoreTheCulture()
    {
        CultureInfo.CurrentCulture = new CultureInfo("") { NumberFormat = new() { NumberDecimalSeparator = "," } };
        Config config = NewBuilder()
            .Set("request-timeout", TimeSpan.FromMicroseconds(1500)).Set("max-attempts", 7).Set("ssl-enabled", false).Set("custom.rate", 0.5).Build();
        Sequence(["2ms", "7", "false", "0.5"], new[] { "request-timeout", "max-attempts", "ssl-enabled", "custom.rate" }.Select(config.Get));
    }

    public static void LongTextSurvivesBothWays()
    {
        string value = string.Concat(Enumerable.Repeat("订单 🚀", 2000));
        Config config = NewBuilder().Set("custom.long", value).Set("custom.empty", "").Build();
        Sequence([value, "", null], new[] { "custom.long", "custom.empty", "custom.absent" }.Select(config.Get));
        Contains("\"custom\"", config.ToJson());
    }

    public static void VariablesSetInThisProcessAreSeen()
    {
        Environment.SetEnvironmentVariable("CSHARP_TEST_ZONE", "east");
        using var folder = new Folder();
        string file = folder.Write("client.properties", "properties.zone=${CSHARP_TEST_ZONE:unset}\nproperties.path=${PATH:unset}");
        Equal("east", NewBuilder().LoadFile(file).SetProperty("path", "long").LoadEnvironment().Build().Get("properties.zone"));
        Equal("unset", NewBuilder().LoadFile(file).LoadEnvironment([]).Build().Get("properties.path"));
    }

    public static void ASectionLoadsWithOrWithoutItsOwnName()
    {
        foreach (string prefix in new[] { "", "RocketMQ:" })
        {
            var pairs = new Dictionary<string, string?> { [$"{prefix}Tls"] = null, [$"{prefix}Tls:ServerName"] = "mq", [$"{prefix}Properties:App"] = "a" };
            Config config = NewBuilder().LoadPairs(pairs).Build();
            Equal(("mq", "a"), (config.Get("tls.server-name"), config.Get("properties.App")));
            Contains("IConfiguration", config.GetSource("tls.server-name"));
        }
    }

    public static async Task ProblemsNameTheirFileAndLine()
    {
        using var folder = new Folder();
        string file = folder.Write("client.properties", "\nmax-attempts=many\n");
        ConfigBuilder builder = NewBuilder().LoadFile(file).Set("request-timeout", TimeSpan.FromSeconds(-1));
        IReadOnlyList<ConfigDiagnostic> errors = builder.Check().Errors;
        Sequence([(null, null), (file, 2)], errors.Select(error => (error.File, error.Line)).OrderBy(place => place.Line));
        Contains("max-attempts", (await Fails(ErrorCode.Config, () => Task.FromResult(builder.Build()))).Message);
    }

    public static Task CheckNamesTheActiveProfile()
    {
        using var folder = new Folder();
        string file = folder.Write("application.properties", "spring.profiles.active=prod\nrocketmq.max-attempts=2\n");
        Contains("prod", NewBuilder().LoadFile(file).Check().Notices[0].Message);
        return Task.CompletedTask;
    }

    public static async Task MistakesInTheCallAreArgumentExceptions()
    {
        Equal("key", (await Throws<ArgumentNullException>(() => Task.FromResult(NewBuilder().Set(null!, "x")))).ParamName);
        Equal("value", (await Throws<ArgumentNullException>(() => Task.FromResult(NewBuilder().Set("namespace", null!)))).ParamName);
        await Throws<ArgumentException>(() => Task.FromResult(new SimpleConsumer(NewBuilder().Build())));
        await using var consumer = new SimpleConsumer(config => config.At(Gateway.Endpoint).Set("group", "g"));
        await Throws<ArgumentOutOfRangeException>(() => consumer.ReceiveAsync(1, TimeSpan.Zero));
        Equal("messages", (await Throws<ArgumentException>(() => consumer.AckManyAsync([null!]))).ParamName);
        await using Producer producer = Gateway.NewProducer();
        await Throws<ArgumentOutOfRangeException>(() => producer.SendAsync(new Message("x") { Priority = -1 }));
    }

    public static async Task AReloadTellsWhatChanged()
    {
        using var folder = new Folder();
        string file = folder.Write("client.properties", "max-attempts=2");
        await using Producer producer = Gateway.NewProducer(config => config.LoadFile(file));
        var heard = new TaskCompletionSource<SessionEvent>();
        producer.OnEvent(happened => heard.TrySetResult(happened));
        folder.Write("client.properties", "max-attempts=4\nnamespace=other");
        ReloadResult result = await producer.ReloadAsync();
        Equal(("max-attempts", "namespace"), (result.Changed.Single(), result.NeedsRestart.Single()));
        Sequence(result.Changed, ((SessionEvent.Reloaded)await heard.Task.WaitAsync(Promptly)).Result.Changed);
    }

    public static async Task UpdatesAreAllOrNothing()
    {
        await using Producer producer = Gateway.NewProducer(config => config.SetProperty("app", "a"));
        await producer.RegisterAsync("custom.rate");
        await Fails(ErrorCode.PreconditionFailed, () => producer.UpdateAsync([Update.Set("custom.rate", 1), Update.Set("max-attempts", "many")]));
        Equal(0, producer.GetOverrides().Count);
        await producer.UpdateAsync([Update.Set("custom.rate", 1), Update.RemoveProperty("app")]);
        Equal(("1", null), (producer.GetOverrides()["custom.rate"], producer.Get("properties.app")));
        True(producer.GetDynamicKeys().Single(key => key.IsCustom).Key == "custom.rate");
    }
}
