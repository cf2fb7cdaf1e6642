import asyncio
import contextlib
import itertools
import logging
import re
import threading
import typing
from datetime import timedelta

import pytest
from support import NEVER, PATIENCE, done, until

import rmqcore
from rmqcore import (
    Change,
    ClientType,
    ConfigBuilder,
    ConsumeResult,
    Credentials,
    Filter,
    _abi,
    _dispatcher,
    _native,
    _session,
)


async def test_a_session_reports_its_life_in_order(api, gateway, caplog):
    caplog.set_level(logging.INFO, "rmqcore")
    config = ConfigBuilder(ClientType.PRODUCER).options(**gateway.options).build()
    session, events = api.Session(config), []
    session.on_event(events.append)
    async with api.using(session):
        assert session.settings() == config.encode_settings()
        assert session.signed_headers()["x-mq-client-id"] == session.client_id
        assert session.statistics().connections == 1
        route = await done(session.route("orders"))
    records = [each for each in caplog.records if each.client_id == session.client_id]
    assert (records[-1].levelname, records[-1].getMessage()) == ("INFO", "closed")
    await until(lambda: events and events[-1].kind == "closed")
    kinds = [event.kind for event in events]
    assert kinds.index("connected") < kinds.index("ready")
    declared_details = set(rmqcore.SessionEventDetails.__annotations__)
    assert all(set(event.details) <= declared_details for event in events)
    assert events[kinds.index("ready")].details == {"client_id": session.client_id}
    declared = rmqcore.MessageQueue.__annotations__
    assert {name: type(route["queues"][0][name]) for name in declared} == {
        name: typing.get_origin(kind) or kind for name, kind in declared.items()
    }
    assert set(vars(session.statistics())) == set(rmqcore.Statistics.__annotations__)


async def test_a_restarted_server_gets_the_client_back_as_it_is_now(api, gateway):
    events = []
    async with api.using(api.Producer(**gateway.options)) as client:
        client.on_event(lambda event: events.append(event.kind))
        await done(client.replace_properties({"app": "shop"}))
        gateway.restart()
        listed = await until(lambda: gateway.client(client.client_id))
        await until(lambda: "disconnected" in events and "connected" in events)
    assert listed["properties"] == {"app": "shop"}


async def test_a_failed_start_names_the_address_and_the_fix_but_no_secret(api, gateway, caplog):
    caplog.set_level(logging.DEBUG, "rmqcore")
    keys = {"access_key": "app", "secret_key": "hush", "log_level": "trace"}
    client = api.Producer(endpoints=gateway.address, startup_timeout=NEVER, **keys)
    with pytest.raises(rmqcore.TlsError, match=f"{gateway.address}.*ssl-enabled") as caught:
        await done(client.start())
    await done(client.close())
    assert "hush" not in f"{caught.value!r} {client!r} {client.config.to_dict()} {caplog.text}"


async def test_the_server_sees_changed_properties_and_subscriptions(api, gateway):
    consumer = api.SimpleConsumer(**gateway.options, group="g", topic="a", properties={"x": "1"})
    async with api.using(consumer):
        await done(consumer.replace_properties({"app": "shop", "zone": "a"}))
        await done(consumer.subscribe("b", Filter.sql92("amount > 1")))
        await done(consumer.unsubscribe("a"))
        await done(consumer.update({"properties.env": "ci"}, remove_properties="zone"))
        listed = gateway.client(consumer.client_id)
        assert consumer.config.get("subscriptions.b.type") == "sql92"
    assert (listed["properties"], listed["topics"]) == ({"app": "shop", "env": "ci"}, ["b"])


async def test_listeners_hear_changes_in_order_until_cancelled(api, offline):
    client, heard, kept = api.Producer(**offline, custom={"n": 0}), [], []

    @api.callback
    async def slow(change):
        await asyncio.sleep(0.002 * (int(change.new) % 3))
        heard.append((change.old, change.new))

    await done(client.register("custom.n"))
    client.on_change("custom.n", kept.append)
    with client.on_change("custom.n", slow):
        for number in range(1, 21):
            await done(client.set("custom.n", number))
        await until(lambda: len(heard) == 20)
    assert client.overrides() == {"custom.n": "20"}
    await done(client.delete("custom.n"))
    await done(client.set("custom.n", 1))
    await until(lambda: len(kept) == 22)
    assert heard == [(str(number), str(number + 1)) for number in range(20)]
    assert kept[20] == Change(key="custom.n", old="20", new="0", source=kept[20].source)
    assert [each["key"] for each in client.dynamic_keys() if each["custom"]] == ["custom.n"]


async def test_a_validator_refuses_by_raising_or_by_false(api, offline, caplog):
    client = api.Producer(**offline)
    await done(client.register("custom.rate", lambda value: float(value) >= 0))
    await done(client.register("custom.name", str.isalpha))
    await done(client.set("custom.rate", 0))
    with pytest.raises(rmqcore.PreconditionFailedError, match="could not convert"):
        await done(client.set("custom.rate", "much"))
    with pytest.raises(rmqcore.PreconditionFailedError, match="returned False"):
        await done(client.update({"custom.rate": 1, "custom.name": "1"}))
    assert client.overrides() == {"custom.rate": "0"}
    with pytest.raises(rmqcore.AlreadyRegisteredError):
        await done(client.register("custom.rate", lambda value: float(value) >= 0))
    with pytest.raises(rmqcore.NotDynamicError):
        client.on_change("custom.other", print)
    await until(lambda: "the validator of custom.rate raised" in caplog.text)


@pytest.mark.parametrize("returned", [None, 0, 1, "", re.fullmatch("a", "a")], ids=repr)
async def test_a_validator_that_returns_no_bool_refuses(api, offline, returned):
    client = api.Producer(**offline)
    await done(client.register("custom.n", lambda _: returned))
    complaint = f"TypeError: .* True or False, not {type(returned).__name__}"
    with pytest.raises(rmqcore.PreconditionFailedError, match=complaint):
        await done(client.set("custom.n", 1))
    assert client.overrides() == {}


async def test_an_async_validator_does_not_pass_for_a_blocking_one(offline):
    async def refuse(value):
        return False

    client = rmqcore.Producer(**offline)
    client.register("custom.n", refuse)
    with pytest.raises(rmqcore.PreconditionFailedError, match=r"rmqcore\.aio"):
        client.set("custom.n", 1)


@pytest.mark.parametrize(
    ("api", "thrown"),
    [
        *itertools.product(["blocking", "aio"], [ValueError, asyncio.CancelledError]),
        ("blocking", SystemExit),
    ],
    indirect=["api"],
)
async def test_a_listener_that_raises_is_logged_and_called_again(api, offline, caplog, thrown):
    client, heard = api.Producer(**offline), []

    def listener(change):
        heard.append(change.new)
        raise thrown("on purpose")

    client.on_change("max-attempts", listener)
    for number in (4, 5):
        await done(client.set("max-attempts", number))
    await until(lambda: caplog.text.count("a listener raised an exception") == 2)
    assert heard == ["4", "5"]


async def test_callbacks_may_call_the_client(api, gateway):
    client, topics = api.Producer(**gateway.options), []

    @api.callback
    async def validator(value):
        topics.append((await done(client.route(value)))["topic"])
        return True

    @api.callback
    async def listener(change):
        await done(client.set("request-timeout", timedelta(seconds=9)))

    async with api.using(client):
        await done(client.register("custom.topic", validator))
        client.on_change("custom.topic", listener)
        await done(client.set("custom.topic", "orders"))
        await until(lambda: client.config.get("request-timeout") == "9s")
    assert topics == ["orders"]


@pytest.mark.parametrize("role", ["validator", "listener"])
async def test_callbacks_may_close_the_client(api, gateway, role):
    client = api.Producer(**gateway.options, close_timeout=NEVER, callback_timeout=NEVER)
    returned = []

    @api.callback
    async def close(_):
        returned.append(await done(client.close()))
        return True

    async with api.using(client):
        await done(client.register("custom.n", close if role == "validator" else None))
        client.on_change("custom.n", close if role == "listener" else repr)
        update = api.beside(client.set, "custom.n", 1)
        await until(lambda: returned and gateway.client(client.client_id) is None)
        [outcome] = await asyncio.gather(update, return_exceptions=True)
    assert outcome is None or isinstance(outcome, rmqcore.ClosedError)


async def test_stuck_callbacks_and_a_stuck_logger_block_nothing_else(api, gateway, caplog):
    caplog.set_level(logging.INFO, "rmqcore")
    freed, stuck = threading.Event(), set()

    def stuck_logger(record):
        stuck.add("logger")
        return freed.wait()

    @api.callback
    async def hang(_):
        stuck.add("callback")
        await until(freed.is_set)

    logging.getLogger("rmqcore").addFilter(stuck_logger)
    try:
        async with api.using(api.Producer(**gateway.options, callback_timeout="5s")) as client:
            await done(client.register("custom.slow", hang))
            await done(client.register("custom.quick", lambda value: int(value) >= 0))
            client.on_change("custom.quick", hang)
            with pytest.raises(rmqcore.PreconditionFailedError):
                await done(client.set("custom.slow", 1))
            with pytest.raises(rmqcore.PreconditionFailedError, match="invalid literal"):
                await done(client.set("custom.quick", "x"))
            for number in range(3):
                await done(client.set("custom.quick", number))
        assert (stuck, client.overrides()) == ({"logger", "callback"}, {"custom.quick": "2"})
    finally:
        freed.set()
        logging.getLogger("rmqcore").removeFilter(stuck_logger)


async def test_a_logger_may_close_the_client_and_raise(gateway, caplog):
    caplog.set_level(logging.INFO, "rmqcore")
    client, written = rmqcore.Producer(**gateway.options), []

    def unruly_logger(record):
        written.append(record.getMessage())
        if record.getMessage().startswith("started"):
            client.close()
        raise OSError("the disk is full")

    logging.getLogger("rmqcore").addFilter(unruly_logger)
    try:
        client.start()
        await until(lambda: "closed" in written)
    finally:
        logging.getLogger("rmqcore").removeFilter(unruly_logger)


async def test_a_stuck_validator_takes_only_a_few_threads(offline):
    client, freed, calls = (
        rmqcore.Producer(**offline, callback_timeout="20ms"),
        threading.Event(),
        [],
    )
    client.register("custom.n", lambda value: calls.append(value) or freed.wait())
    for number in range(30):
        with pytest.raises(rmqcore.PreconditionFailedError):
            client.set("custom.n", number)
    await until(lambda: calls)
    assert len(calls) <= 8
    freed.set()


async def test_changes_behind_a_stuck_listener_are_bounded_and_reported(offline, caplog):
    client, freed = rmqcore.Producer(**offline), threading.Event()
    for _ in range(100):
        client.on_change("max-attempts", lambda change: freed.wait())
    for number in range(60):
        client.set("max-attempts", 4 + number)
    freed.set()
    await until(lambda: "notices were dropped" in caplog.text)


async def test_a_provider_is_asked_until_it_gives_credentials(api, gateway, caplog):
    answers = [None, Credentials("first", "hush", lifetime=timedelta(seconds=1))]

    @api.callback
    async def provider():
        return answers.pop(0) if answers else Credentials("second", "hush", "token")

    client = api.Producer(**gateway.options, credential_provider=provider)
    with pytest.raises(rmqcore.Error, match="must return a Credentials"):
        await done(client.start())
    async with api.using(client):
        await until(lambda: "second" in client.signed_headers()["authorization"])
        assert client.signed_headers()["x-mq-session-token"] == "token"
    assert "hush" not in caplog.text


async def test_credentials_are_swapped_and_files_reloaded(api, gateway, tmp_path):
    file = tmp_path / "client.properties"
    file.write_text("max-attempts=4\n")
    async with api.using(api.Producer(**gateway.options, config_dir=tmp_path)) as client:
        await done(client.set_credentials(Credentials("app", "hush")))
        assert "Credential=app" in client.signed_headers()["authorization"]
        file.write_text("max-attempts=5\nnamespace=new\n")
        report = await done(client.reload())
    assert report == {"changed": ["max-attempts"], "needs_restart": ["namespace"]}


async def test_an_operator_gets_pythons_stacks_even_from_a_blocked_loop(api, gateway):
    async def parked_in_a_task():
        await asyncio.Event().wait()

    task = asyncio.create_task(parked_in_a_task())
    async with api.using(api.Producer(**gateway.options, callback_timeout="30s")) as client:
        stacks = gateway.ask("client", "stack", client.client_id)
    task.cancel()
    assert "in test_an_operator_gets_pythons_stacks_even_from_a_blocked_loop" in stacks
    assert ("in parked_in_a_task" in stacks) == api.is_async


def test_an_asyncio_client_is_not_bound_to_one_loop(gateway):
    async def provider():
        return Credentials("app", "hush")

    client = rmqcore.aio.Producer(**gateway.options, credential_provider=provider)

    async def hear(number):
        heard = asyncio.Queue()
        client.on_change("max-attempts", heard.put)
        await client.set("max-attempts", number)
        return (await heard.get()).new

    asyncio.run(client.start())
    assert [asyncio.run(hear(number)) for number in (4, 5)] == ["4", "5"]
    asyncio.run(client.close())
    assert gateway.client(client.client_id) is None


async def test_the_core_caps_stuck_validators_until_they_return(api, offline, caplog):
    client = api.Producer(**offline, callback_timeout="2ms")
    freed, calls, refusal = threading.Event(), [], ""

    @api.callback
    async def stuck(value):
        calls.append(value)
        await until(freed.is_set)
        return True

    await done(client.register("custom.n", stuck))
    while "256 earlier calls" not in refusal:
        with pytest.raises(rmqcore.PreconditionFailedError) as caught:
            await done(client.set("custom.n", 1))
        refusal = str(caught.value)
    await until(lambda: "the validator of custom.n was not called" in caplog.text)
    assert len(calls) == 8
    freed.set()
    await until(lambda: len(calls) == 256)


async def test_a_close_answers_the_claimed_requests_that_never_ran(offline, monkeypatch):
    client = rmqcore.Producer(**offline, callback_timeout="2ms")
    freed, claimed = threading.Event(), []
    submit = _dispatcher.CallbackLimiter.submit

    def record(limiter, request):
        submit(limiter, request)
        claimed.append(request.request)

    monkeypatch.setattr(_dispatcher.CallbackLimiter, "submit", record)
    client.register("custom.n", lambda _: freed.wait(PATIENCE))
    while len(claimed) < 12:
        with pytest.raises(rmqcore.PreconditionFailedError):
            client.set("custom.n", 1)
    client.close()
    # An answer that does not fit the request's kind tells an open request from an ended one.
    probe = _abi.RMQ_ANSWER_COMMIT, _native.text(""), None
    codes = [_native.lib.rmq_request_answer(request, *probe) for request in claimed]
    freed.set()
    assert codes.count(_abi.RMQ_ERR_INVALID_ARGUMENT) <= 8
    assert set(codes[8:]) == {_abi.RMQ_ERR_INVALID_HANDLE}


async def test_the_sdks_own_warnings_obey_the_current_log_level(api, offline, caplog):
    client = api.Producer(**offline)
    await done(client.register("custom.n", float))
    for level in ("off", "error", "warn"):
        await done(client.set("log-level", level))
        with pytest.raises(rmqcore.PreconditionFailedError):
            await done(client.set("custom.n", f"at-{level}"))
    await done(client.close())
    assert re.findall(r"ValueError: .*'at-(\w+)'", caplog.text) == ["warn"]


async def test_the_stack_trace_provider_can_be_replaced(api, gateway):
    @api.callback
    async def provider():
        return "custom stacks"

    async with api.using(api.Producer(**gateway.options, callback_timeout="30s")) as client:
        client.set_stack_trace_provider(provider)
        stacks = await asyncio.to_thread(gateway.ask, "client", "stack", client.client_id)
    assert "custom stacks" in stacks


async def test_wait_closed_begins_no_close_and_does_not_raise_its_error(api, gateway):
    producer = api.Producer(**gateway.options, topics=["orders"], close_timeout="100ms")
    await done(producer.start())
    waiting = api.beside(producer.wait_closed)
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    gateway.freeze()
    future = await done(producer.submit(rmqcore.Message("orders", "hello")))
    with pytest.raises(rmqcore.TimeoutError):
        await done(producer.close())
    assert await waiting is None
    assert future.exception()


@pytest.mark.parametrize(
    ("listener_gives", "hook_gives", "expected"),
    [
        (None, ConsumeResult.FAILURE, ConsumeResult.FAILURE),
        (ConsumeResult.FAILURE, ConsumeResult.SUCCESS, ConsumeResult.SUCCESS),
        (ValueError(), ConsumeResult.SUCCESS, ConsumeResult.SUCCESS),
        (ValueError(), None, ConsumeResult.FAILURE),
        (None, None, ConsumeResult.SUCCESS),
        (None, KeyError(), ConsumeResult.SUCCESS),
    ],
)
async def test_a_consume_hook_may_replace_the_result(
    api, offline, monkeypatch, listener_gives, hook_gives, expected
):
    seen, answers = [], []

    def give(value):
        if isinstance(value, Exception):
            raise value
        return value

    def outer(_):
        try:
            seen.append((yield))
        except ValueError:
            seen.append(ConsumeResult.FAILURE)

    def inner(_):
        with contextlib.suppress(ValueError):
            yield
        return give(hook_gives)

    # A standalone gateway delivers nothing, so the test makes the request.
    monkeypatch.setattr(_session, "decode_messages", lambda _: [None])
    monkeypatch.setattr(_session, "answer", lambda _, code: answers.append(ConsumeResult(code)))
    monkeypatch.setattr(_session, "answer_results", lambda _, results: answers.extend(results))
    client = api.Producer(**offline)
    respond = _session.listener_responder(
        client._runtime, lambda _: give(listener_gives), [outer, inner]
    )
    try:
        await respond(None)
    except ValueError:
        answers.append(ConsumeResult.FAILURE)
    assert seen == answers == [expected]
