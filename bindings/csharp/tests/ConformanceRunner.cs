namespace Tests;

/// <summary>Plays the steps of tests/conformance through the public API.</summary>
internal sealed class ConformanceRunner
{
    private readonly ConformanceBehaviour _behaviour = new();
    private ConfigBuilder _builder = null!;
    private Config _config = null!;
    private Session? _session;

    private Config InForce => _session?.GetConfig() ?? _config;

    public static async Task<int> RunAsync()
    {
        var runner = new ConformanceRunner();
        using var input = new StreamReader(Console.OpenStandardInput());
        using var output = new StreamWriter(Console.OpenStandardOutput()) { AutoFlush = true };
        while (input.ReadLine() is { } line)
        {
            try
            {
                output.WriteLine(await runner.AnswerAsync(line.Split('\t')));
            }
            catch (RmqException error)
            {
                output.WriteLine($"error\t{(int)error.Code}\t{error.RocketMqCode}\t{error.Message.Replace("\n", "\\n")}");
            }
            catch (OperationCanceledException)
            {
                output.WriteLine("cancelled");
            }
            catch (ConformanceBehaviour.ThrownException)
            {
                output.WriteLine("thrown");
            }
        }

        await runner._behaviour.DisposeAsync();
        return 0;
    }

    private static string Value(string? value) => value is null ? "none" : $"ok\t{value}";

    private static KeyValuePair<string, string>[] Pairs(string[] fields) => [.. fields.Chunk(2).Select(pair => KeyValuePair.Create(pair[0], pair[1]))];

    private async Task<string> AnswerAsync(string[] step)
    {
        switch (step)
        {
            case ["get", var key]:
                return Value(InForce.Get(key));
            case ["source", var key]:
                return Value(InForce.GetSource(key));
            case ["settings"]:
                return Value(Convert.ToHexString(_session?.GetSettings() ?? _config.EncodeSettings()).ToLowerInvariant());
            case ["new", var type]:
                (_builder, _session) = (new ConfigBuilder(Enum.Parse<ClientType>(type.Replace("-", ""), ignoreCase: true)), null);
                break;
            case ["build"]:
                (_config, _session) = (_builder.Build(), null);
                break;
            case ["client"]:
                _session = new Session(_config);
                break;
            case ["register", var key]:
                await _session!.RegisterAsync(key);
                break;
            case ["update", var key, var value]:
                await _session!.SetAsync(key, value);
                break;
            case ["delete", var key]:
                await _session!.DeleteAsync(key);
                break;
            default:
                if (await _behaviour.PlayAsync(step, _builder) is { } values)
                {
                    return string.Join('\t', values.Prepend("ok"));
                }

                Configure(step);
                break;
        }

        return "ok";
    }

    private ConfigBuilder Configure(string[] step) => step switch
    {
        ["name", var name] => _builder.SetName(name),
        ["profile", var profile] => _builder.SetProfile(profile),
        ["set", var key, var value] => _builder.Set(key, value),
        ["default", var key, var value] => _builder.SetDefault(key, value),
        ["property", var key, var value] => _builder.SetProperty(key, value),
        ["replace-properties", .. var fields] => _builder.ReplaceProperties(Pairs(fields)),
        ["remove-property", var key] => _builder.RemoveProperty(key),
        ["clear-properties"] => _builder.ClearProperties(),
        ["subscribe", var topic, "tag", var expression] => _builder.Subscribe(topic, Filter.Tag(expression)),
        ["subscribe", var topic, "sql92", var expression] => _builder.Subscribe(topic, Filter.Sql92(expression)),
        ["file", var path] => _builder.LoadFile(path),
        ["application-file", var path] => _builder.LoadApplicationFile(path),
        ["dir", var path] => _builder.LoadDirectory(path),
        ["pairs", var origin, .. var fields] => _builder.LoadPairs(Pairs(fields)!, origin),
        ["use-mock"] => _builder.Set("endpoints", _behaviour.Endpoints).LogTo(_ => { }),
        ["env"] => _builder.LoadEnvironment(),
        ["external"] => _builder.LoadExternal(),
        _ => throw new InvalidDataException($"Unknown step: {string.Join(' ', step)}"),
    };
}
