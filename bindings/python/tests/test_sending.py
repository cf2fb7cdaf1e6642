"""The gateway refuses every message, and while it is frozen they stay in the buffer."""

import asyncio
import contextlib
import gc
import threading
from datetime import timedelta

import pytest
from support import NEVER, done, run, script, until

import rmqcore
from rmqcore import Message

PATIENT = {"topics": "orders", "send_timeout": NEVER, "request_timeout": NEVER}
ROOM_FOR_ONE = PATIENT | {"buffer": {"max_messages": 1}}
HELLO = Message("orders", "hello")


def reporting_to(failures):
    def hook(message):
        try:
            yield
        except BaseException as error:
            failures.append(type(error))

    return hook


async def test_send_many_gives_each_failure_its_place(api, gateway):
    async with api.using(api.Producer(**gateway.options)) as producer:
        with pytest.raises(rmqcore.BatchError, match="3 of 3") as caught:
            await done(producer.send_many([HELLO, Message("orders", b""), HELLO]))
    refused, invalid = rmqcore.UnsupportedError, rmqcore.InvalidMessageError
    assert [type(result) for result in caught.value.results] == [refused, invalid, refused]
    assert caught.value.code == refused.code


async def test_hooks_see_each_message_of_send_many_and_its_result(api, gateway):
    seen = []

    def hook(message):
        try:
            yield
        except rmqcore.Error as error:
            seen.append((message.body, type(error)))

    async with api.using(api.Producer(**gateway.options, hooks=[hook])) as producer:
        assert await done(producer.send_many([])) == []
        with pytest.raises(rmqcore.BatchError, match="2 of 2"):
            await done(producer.send_many(iter([HELLO, Message("orders", "")])))
    assert seen == [("hello", rmqcore.UnsupportedError), ("", rmqcore.InvalidMessageError)]


def test_what_a_message_points_to_outlives_the_call(gateway):
    # The script's allocator overwrites what is freed, and the core would refuse that as text.
    source = """
        import rmqcore
        fields = {"tag": "paid", "keys": ["k1"], "message_group": "g1", "trace_context": "00-ab"}
        message = rmqcore.Message("orders", "hello", properties={"city": "Oslo"}, **fields)
        with rmqcore.Producer(**options) as producer:
            print(type(producer.submit(message).exception()).__name__)
            try:
                producer.send_many([message])
            except rmqcore.BatchError as error:
                print(type(error.results[0]).__name__)
    """
    assert run(*script(source, options=gateway.options)).stdout == "UnsupportedError\n" * 2


async def test_numbers_that_c_would_wrap_are_refused(api, offline):
    consumer = api.SimpleConsumer(**offline, group="g", topic="orders")
    received = rmqcore.ReceivedMessage(message_id="1", topic="orders", body=b"x")
    for call in [
        lambda: api.Producer(**offline).send(Message("orders", "x", priority=-1)),
        lambda: consumer.receive(2**32 + 1),
        lambda: consumer.receive(1, invisible_duration=timedelta(seconds=-1)),
        lambda: consumer.receive(1, invisible_duration=timedelta(0)),
        lambda: consumer.change_invisible_duration(received, timedelta(microseconds=-1)),
    ]:
        with pytest.raises(rmqcore.InvalidArgumentError):
            await done(call())
    with pytest.raises(TypeError):
        await done(api.Producer(**offline).send(Message("orders", 5)))


async def test_hooks_nest_see_failures_and_cannot_break_a_send(api, gateway, caplog):
    steps = []

    def watcher(name):
        def hook(message):
            message.properties[name] = "was here"
            steps.append(name)
            try:
                yield
            except rmqcore.Error as error:
                steps.append((name, type(error)))
                raise

        return hook

    def broken(message):
        raise KeyError("on purpose")

    hooks = [watcher("outer"), broken, watcher("inner")]
    async with api.using(api.Producer(**gateway.options, hooks=hooks)) as producer:
        for message, kind in [
            (HELLO, rmqcore.UnsupportedError),
            (Message("orders", ""), rmqcore.InvalidMessageError),
        ]:
            with pytest.raises(kind):
                await done(producer.send(message))
            await asyncio.gather(api.beside(producer.submit, message), return_exceptions=True)
            await done(producer.flush())
            assert steps == ["outer", "inner", ("inner", kind), ("outer", kind)] * 2
            steps.clear()
    assert HELLO.properties == {}
    assert caplog.text.count("a hook raised an exception") == 4


async def test_a_new_sender_does_not_overtake_those_that_wait_for_room(api, gateway):
    producer = api.Producer(**gateway.options, **ROOM_FOR_ONE)
    async with api.using(producer):
        gateway.freeze()
        first, waiting = await done(producer.submit(HELLO)), []
        for count in range(1, 5):
            waiting.append(api.beside(producer.submit, HELLO))
            await until(lambda count=count: producer.statistics().waiting_messages == count)
        gateway.thaw()
        last = await done(producer.submit(HELLO))
        # With room for one, the newcomer can be in only once all five have left.
        assert producer.statistics().send_failures >= 5
        futures = [first, *await asyncio.gather(*waiting)]
        await done(producer.flush())
    assert {type(future.exception()) for future in [*futures, last]} == {rmqcore.UnsupportedError}


@pytest.mark.parametrize("finish", ["flush", "close"])
async def test_flush_and_close_cover_senders_that_wait_for_room(api, gateway, finish):
    producer = api.Producer(**gateway.options, **ROOM_FOR_ONE, close_timeout=NEVER)
    await done(producer.start())
    gateway.freeze()
    first = await done(producer.submit(HELLO))
    sending, submitting = api.beside(producer.send, HELLO), api.beside(producer.submit, HELLO)
    await until(lambda: producer.statistics().waiting_messages == 2)
    finishing = api.beside(getattr(producer, finish))
    assert not (await asyncio.wait([finishing], timeout=0.1))[0]
    gateway.thaw()
    # A close reports the gateway's refusals.
    with contextlib.suppress(rmqcore.UnavailableError):
        await finishing
    assert producer.statistics().send_failures == 3
    futures = [first, sending, await submitting]
    await until(lambda: all(future.done() for future in futures))
    assert {type(future.exception()) for future in futures} == {rmqcore.UnsupportedError}


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("call", ["send", "submit"])
async def test_cancelling_a_sender_that_waits_for_room_withdraws_it(gateway, call, hooked):
    told = []
    hooks = [reporting_to(told)] if hooked else []
    async with rmqcore.aio.Producer(**gateway.options, **ROOM_FOR_ONE, hooks=hooks) as producer:
        gateway.freeze()
        calls = [producer.send, getattr(producer, call), producer.send]
        tasks = [asyncio.create_task(each(HELLO)) for each in calls]
        await until(lambda: producer.statistics().waiting_messages == 2)
        tasks[1].cancel()
        await asyncio.wait([tasks[1]])
        gateway.thaw()
        outcomes = [type(each) for each in await asyncio.gather(*tasks, return_exceptions=True)]
    refused, cancelled = rmqcore.UnsupportedError, asyncio.CancelledError
    assert outcomes == [refused, cancelled, refused]
    assert told == ([cancelled, refused, refused] if hooked else [])
    assert producer.statistics().send_calls == 2


async def test_submit_raises_if_no_room_comes_and_tells_the_hooks_once(api, gateway, caplog):
    told = []
    producer = api.Producer(**gateway.options, **ROOM_FOR_ONE, hooks=[reporting_to(told)])
    async with api.using(producer):
        gateway.freeze()
        await done(producer.submit(HELLO))
        await done(producer.set("send-timeout", "2s"))
        with pytest.raises(rmqcore.BufferFullError):
            await done(producer.submit(HELLO))
        gateway.thaw()
        await done(producer.flush())
    assert told == [rmqcore.BufferFullError, rmqcore.UnsupportedError]
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_transaction_without_a_checker_is_refused(api, gateway):
    async with api.using(api.Producer(**gateway.options)) as producer:
        with pytest.raises(rmqcore.InvalidStateError, match="checker"):
            await done(producer.send_in_transaction(HELLO))


async def test_every_close_reports_the_unsent_messages_whose_futures_fail(api, gateway):
    producer = api.Producer(**gateway.options, **PATIENT, close_timeout="200ms")
    await done(producer.start())
    gateway.freeze()
    futures = [await done(producer.submit(HELLO)) for _ in range(3)]
    assert futures[0].cancel()
    for close in [api.beside(producer.close), api.beside(producer.close)]:
        with pytest.raises(rmqcore.TimeoutError, match="messages not sent"):
            await close
    producer.abort()
    with pytest.raises(rmqcore.TimeoutError, match="messages not sent"):
        await done(producer.close())
    await until(lambda: all(future.done() for future in futures))
    assert [type(future.exception()) for future in futures[1:]] == [rmqcore.ClosedError] * 2
    with pytest.raises(rmqcore.ClosedError):
        await done(producer.submit(HELLO))


def test_a_done_callback_may_wait_for_another_future_flush_and_close(gateway):
    producer, seen = rmqcore.Producer(**gateway.options, **PATIENT), []
    finished = threading.Event()

    def callback(_):
        seen.append(type(producer.submit(HELLO).exception()))
        producer.flush()
        producer.close()
        finished.set()

    producer.start()
    gateway.freeze()
    producer.submit(HELLO).add_done_callback(callback)
    gateway.thaw()
    finished.wait()
    assert seen == [rmqcore.UnsupportedError]
