using System.Diagnostics;
using System.Text.RegularExpressions;

namespace Tests.Support;

/// <summary>An application, built outside the checkout from nothing but the packages.</summary>
internal sealed class InstalledApp : IDisposable
{
    private readonly Folder _folder = new();

    public static async Task<InstalledApp> BuildAsync(string project = "tests/Installed")
    {
        var app = new InstalledApp();
        foreach (string file in Directory.GetFiles($"{Child.Sdk}/{project}").Append($"{Child.Sdk}/global.json"))
        {
            string content = Regex.Replace(File.ReadAllText(file), @"<ProjectReference Include="".*/(.*)\.csproj""", @"<PackageReference Include=""$1"" Version=""*""");
            app._folder.Write(file.EndsWith(".csproj") ? "Installed.csproj" : Path.GetFileName(file), content);
        }

        string[] build = ["build", "-m:1", "-o", "out", "--source", $"{Child.Sdk}/artifacts/feed", "--packages", "packages"];
        (await Child.RunAsync(Child.Dotnet, build, folder: app._folder.Path)).Succeeded();
        return app;
    }

    public Process Start(Dictionary<string, string?> variables, params string[] bodies) =>
        Child.Start(Child.Dotnet, ["out/Installed.dll", .. bodies], new(variables) { ["LD_LIBRARY_PATH"] = null }, _folder.Path);

    public void Dispose() => _folder.Dispose();
}
