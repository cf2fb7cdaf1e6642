using System.Diagnostics;

namespace Tests.Support;

/// <summary>tests/Installed, built outside the checkout from nothing but the package.</summary>
internal sealed class InstalledApp : IDisposable
{
    private readonly Folder _folder = new();

    public static async Task<InstalledApp> BuildAsync()
    {
        var app = new InstalledApp();
        foreach (string file in Directory.GetFiles($"{Child.Sdk}/tests/Installed").Append($"{Child.Sdk}/global.json"))
        {
            File.Copy(file, $"{app._folder.Path}/{Path.GetFileName(file)}");
        }

        string[] build = ["build", "-m:1", "-o", "out", "--source", $"{Child.Sdk}/artifacts/feed", "--packages", "packages"];
        (await Child.RunAsync(Child.Dotnet, build, folder: app._folder.Path)).Succeeded();
        return app;
    }

    public Process Start(Dictionary<string, string?> variables, params string[] bodies) =>
        Child.Start(Child.Dotnet, ["out/Installed.dll", .. bodies], new(variables) { ["LD_LIBRARY_PATH"] = null }, _folder.Path);

    public void Dispose() => _folder.Dispose();
}
