"""The release's Python examples and manual, with this SDK and with the release's."""

import json
import re
from signal import SIGINT

from cluster import ORDERS, cluster, consumes, sends
from support import PREFIX, release, run, sdk_sources, toolchain


def check(_folder):
    python = toolchain("python")["PYTHON"]
    for sdk, root in sdk_sources().items():
        variables = {
            "PYTHONPATH": str(root / "bindings/python/src"),
            "RMQCORE_LIBRARY": str(PREFIX / "lib/librmqcore.so.1"),
        }
        play(f"python, {sdk}:", [python, "-B", "-W", "error"], variables)


def play(name, python, sdk):
    def example(file):
        return [*python, release() / f"bindings/python/examples/{file}.py"]

    orders = sdk | ORDERS
    sends(f"{name} send", example("send"), "sent {id}\n", orders, body="hello", tag="greeting")
    for file in ("receive", "push_asyncio"):
        consumes(f"{name} {file}", example(file), "{id} b'hello'\n", orders, SIGINT)

    with cluster(f"{name} dynamic_config") as mock:
        command = [*example("dynamic_config"), release() / "examples/config"]
        refusal, change = run(command, mock.variables | sdk).splitlines()
        assert refusal.startswith("refused:"), refusal
        assert change == "custom.discount-rate went from 0.1 to 0.2", change

    with cluster(f"{name} tracing") as mock:
        output = run(example("tracing"), mock.variables | orders)
        spans = {span["name"]: span for span in map(json.loads, output.splitlines())}
        send, process = spans["send"], spans["process"]
        assert [link["context"] for link in process["links"]] == [send["context"]], output
        assert process["attributes"] == send["attributes"], output
        assert spans["ship the order"]["parent_id"] == process["context"]["span_id"], output

    with cluster(f"{name} docs/python.md", "--topic=payments:transaction") as mock:
        manual = (release() / "docs/python.md").read_text()
        code = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
        code = code.replace("localhost:8081", mock.address)
        output = run([*python, "-c", code], mock.variables | sdk, cwd=release())
        assert "b'hello'\n" in output and "\nstored at " in output, output
        assert [message["keys"] for message in mock.messages("payments")] == [["order-7"]]
        properties = [message["properties"] for message in mock.messages()]
        assert sorted(properties, key=len) == [{}, {}, {"origin": "shop"}], properties
