"""The release's C# examples, with this SDK and with the release's."""

import shutil

from cluster import ORDERS, cluster, consumes, prints, sends
from support import build, release, run, sdk_sources, toolchain


def check(folder):
    tools = toolchain("csharp")
    settings = {name: value for name, value in tools.items() if name.startswith("DOTNET_")}
    for sdk, root in sdk_sources().items():
        # The examples' project refers to ../src, so they replace the examples in a copy of the SDK.
        copy = folder / sdk / "bindings/csharp"
        others = shutil.ignore_patterns("artifacts", "examples")
        shutil.copytree(root / "bindings/csharp", copy, ignore=others)
        shutil.copytree(release() / "bindings/csharp/examples", copy / "examples")
        shutil.copy(root / "Cargo.toml", folder / sdk)
        # An application does not follow our style rules.
        flags = ["-v", "quiet", "-m:1", "-p:RunAnalyzers=false", "-o", "built"]
        build(tools["DOTNET"], "build", "examples", *flags, cwd=copy, env=tools)
        play(f"csharp, {sdk}:", [tools["DOTNET"], copy / "built/Examples.dll"], settings)


def play(name, examples, dotnet):
    def example(word):
        return f"{name} {word}", [*examples, word]

    orders = dotnet | ORDERS
    sends(*example("send"), "sent {id}\n", orders, body="hello", tag="greeting")
    sends(*example("transaction"), "committed {id}\n", orders, kind="transaction", body="order-17")
    consumes(*example("receive"), "received hello\n", orders)
    consumes(*example("push"), "consumed hello\n", orders)
    prints(*example("dynamic"), "batch size: 50\n", dotnet)

    with cluster(f"{name} hosting") as mock:
        output = run([*examples, "hosting"], mock.variables | dotnet)
        assert "order-service sends to orders,refunds\n" in output, output
        assert "info: RmqCore" in output, output

    with cluster(f"{name} tracing") as mock:
        output = run([*examples, "tracing"], mock.variables | orders)
        traces = dict(line.split() for line in output.splitlines())
        assert traces["process"] == traces["send"], output
