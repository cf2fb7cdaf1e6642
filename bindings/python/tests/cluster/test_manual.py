import sys

import pytest
from support import manual_code, run


@pytest.mark.parametrize("api", ["blocking"], indirect=True)
def test_the_manuals_code_for_a_cluster_runs(cluster):
    chat, readers = f"{cluster.topic}-chat", f"{cluster.group}-readers"
    cluster.create(":NORMAL:1", "", "--topic", f"{chat}:LITE", "--group", f"{readers}:lite={chat}")
    cluster.send("hello")
    names = {"orders": cluster.topic, "order-workers": cluster.group}
    names |= {"chat": chat, "chat-readers": readers}
    source = f"from rmqcore import Message, Producer\nserver = {cluster.options!r}\n"
    source += manual_code({f'"{old}"': f'"{new}"' for old, new in names.items()}, cluster=True)
    result = run(sys.executable, "-W", "error", "-c", source)
    replayed, *rest = result.stdout.splitlines()
    assert replayed.endswith(" b'hello'")
    assert rest[:2] == ["b'price changed'", "room-7 b'hi'"]
    assert rest[2].startswith("saving ")
    assert "Traceback" not in result.stderr
