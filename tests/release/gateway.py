"""Each version's client on the other's gateway, and the state that the release has stored.

tests/gateway/state.rs has more on a saved copy of such state.
"""

import json
from contextlib import contextmanager
from signal import SIGTERM

from support import NEW, case, eventually, old_rmqctl, run, running


@contextmanager
def fleet(gateway, client, state):
    """A gateway with one client. It gives a way to run a command against them."""
    ports = ["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]
    with running([gateway, "gateway", "--json", "--state", state, *ports]) as server:
        ready = json.loads(server.wait_for("admin").splitlines()[0])

        def ask(rmqctl, line):
            return json.loads(run([rmqctl, *line.split(), "--json", "--admin", ready["admin"]]))

        values = [f"--set=endpoints=http://{ready['listen']}", "--set=properties.app=orders"]
        with running([client, "connect", "--type", "producer", *values]) as connected:
            eventually(lambda: ask(client, "clients"))
            yield ask
            connected.finish(SIGTERM)
        server.finish(SIGTERM)


def await_timeout(ask, rmqctl, expected):
    client = ask(rmqctl, "clients")[0]["client_id"]

    def in_force():
        return ask(rmqctl, f"client show {client}")["options"]["request-timeout"]

    eventually(lambda: in_force().get("value") == expected)


def set_timeout(ask, rmqctl, value):
    result = ask(rmqctl, f"dynamic set request-timeout {value} --where app=orders --wait 30s")
    assert [client["state"] for client in result["clients"]] == ["applied"], result


def stored(ask, rmqctl):
    """The overrides, without the address of the gateway that has them."""
    return [entry | {"gateway": None} for entry in ask(rmqctl, "dynamic get-all")]


def check(state):
    old = old_rmqctl()
    with case("gateway: new client, old gateway"), fleet(old, NEW, state) as ask:
        for rmqctl, value in [(NEW, "6s"), (old, "7s")]:
            set_timeout(ask, rmqctl, value)
            await_timeout(ask, rmqctl, value)
        ask(old, "dynamic set max-attempts 4 --where app=orders")
        ask(old, "dynamic set custom.greeting 你好 --where app=billing --where env=a,b --force")
        before = stored(ask, old)
        assert len(before) == 3, before

    with case("gateway: old client and old state, new gateway"), fleet(NEW, old, state) as ask:
        assert stored(ask, old) == before
        await_timeout(ask, old, "7s")
        set_timeout(ask, old, "8s")
        # An old client knows no TTL, so the gateway ends the override for it.
        change = "dynamic set request-timeout 9s --where app=orders --where app!=x"
        for ttl, value in [("1h", "9s"), ("1s", "8s")]:
            ask(NEW, f"{change} --ttl {ttl}")
            await_timeout(ask, NEW, value)
        [row] = ask(NEW, "top --once --by app")
        assert row == {"by": {"app": "orders"}, "clients": 1}, row
