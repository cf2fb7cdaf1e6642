using System.Diagnostics;
using System.IO.Compression;
using System.Reflection;
using System.Runtime.InteropServices;
using System.Text.Json;
using System.Text.RegularExpressions;

namespace Tests.Offline;

public static class Packaging
{
    private static readonly string Header = $"{Child.Repository}/include/rmqcore.h";

    public static async Task TheInstalledPackageConnectsAndIsListed()
    {
        using InstalledApp app = await InstalledApp.BuildAsync();
        Process process = app.Start(new() { ["ROCKETMQ_CONFIG_DIR"] = $"{Child.Repository}/examples/config", ["RMQ_ENDPOINT"] = Gateway.Endpoint });
        JsonElement listed = await Gateway.FindAsync(await process.StandardOutput.ReadLineAsync());
        (await Child.FinishAsync(process)).Succeeded();
        Equal("csharp", listed.GetProperty("language").GetString());
        Equal(Library.Version, listed.GetProperty("version").GetString());
        Equal("payments", listed.GetProperty("properties").GetProperty("owner").GetString());
    }

    public static void OnlyTheHostingPackageHasDependencies()
    {
        static IEnumerable<string> Dependencies(string package)
        {
            using ZipArchive archive = ZipFile.OpenRead($"{Child.Sdk}/artifacts/feed/{package}.{Library.Version}.nupkg");
            using var manifest = new StreamReader(archive.GetEntry($"{package}.nuspec")!.Open());
            return Regex.Matches(manifest.ReadToEnd(), "<(?:dependency id|frameworkReference name)=\"(.*?)\"").Select(match => match.Groups[1].Value);
        }

        Sequence([], Dependencies("RmqCore"));
        Sequence(["RmqCore", "Microsoft.AspNetCore.App"], Dependencies("RmqCore.Hosting"));
    }

    public static async Task StructsAndConstantsMatchTheCCompiler()
    {
        Type[] types = typeof(Library).Assembly.GetTypes();
        Type[] structs = [.. types.Where(type => type.Name.StartsWith("rmq_"))];
        Equal(Regex.Count(File.ReadAllText(Header), "typedef struct"), structs.Length);
        IEnumerable<string> claims = structs
            .SelectMany(type => type.GetFields()
                .Select(field => $"offsetof({type.Name}, {field.Name}) == {Marshal.OffsetOf(type, field.Name)}"
                    + $" && sizeof((({type.Name} *)0)->{field.Name}) == {Marshal.SizeOf(field.FieldType)}")
                .Append($"sizeof({type.Name}) == {Marshal.SizeOf(type)}"))
            .Concat(types.Single(type => type.Name == "Native").GetFields(BindingFlags.Public | BindingFlags.Static)
                .Select(constant => $"{constant.Name} == {constant.GetRawConstantValue()}"));
        using var folder = new Folder();
        string source = folder.Write("layout.c", string.Concat(claims.Select(claim => $"_Static_assert({claim}, \"{claim}\");\n")));
        (await Child.RunAsync("cc", ["-fsyntax-only", "-include", Header, source])).Succeeded();
    }

    public static async Task TheGeneratedLayerFollowsTheHeader()
    {
        (await Child.RunAsync("python3", [$"{Child.Sdk}/generate.py", "--check", Header])).Succeeded();
        using var folder = new Folder();
        string changed = folder.Write("rmqcore.h", File.ReadAllText(Header).Replace("int64_t queue_offset;", "int32_t queue_offset;"));
        Contains("is stale", (await Child.RunAsync("python3", [$"{Child.Sdk}/generate.py", "--check", changed])).Error);
    }

    public static async Task ABrokenOrOldLibraryIsExplained()
    {
        using var folder = new Folder();
        string library = folder.Write("librmqcore.so", "");
        Dictionary<string, string?> variables = new() { ["LD_LIBRARY_PATH"] = folder.Path };
        string explanation = (await Scenarios.StartAsync("load", variables: variables)).Output;
        Contains($"cannot be loaded for {RuntimeInformation.RuntimeIdentifier}", explanation);
        Contains("put librmqcore.so beside the application", explanation);
        string source = folder.Write("old.c", "unsigned rmq_abi_version(void) { return 0; }");
        (await Child.RunAsync("cc", ["-shared", "-fPIC", "-o", library, source])).Succeeded();
        Contains("has ABI version 0", (await Scenarios.StartAsync("load", variables: variables)).Output);
    }

    public static async Task TheExamplesThatNeedNoRocketMqRun()
    {
        Dictionary<string, string?> variables = new() { ["ROCKETMQ_ENDPOINTS"] = $"http://{Gateway.Endpoint}" };
        Equal("batch size: 50\n", (await Child.ExampleAsync("dynamic", variables)).Succeeded().Output);
        Equal("stored hello after 2 retries\n", (await Child.ExampleAsync("testing", [])).Succeeded().Output);
    }

    public static void TheManualQuotesTheExamples()
    {
        static string Squeeze(string code) => Regex.Replace(code, @"\s+", " ").Trim();
        string examples = Squeeze(string.Concat(Directory.GetFiles($"{Child.Sdk}/examples", "*.*", SearchOption.AllDirectories).Select(File.ReadAllText)));
        MatchCollection blocks = Regex.Matches(File.ReadAllText($"{Child.Repository}/docs/csharp.md"), "```(?:csharp|json)(.*?)```", RegexOptions.Singleline);
        True(blocks.Count > 0);
        Sequence([], blocks.Select(block => Squeeze(block.Groups[1].Value)).Where(code => !examples.Contains(code)));
    }
}
