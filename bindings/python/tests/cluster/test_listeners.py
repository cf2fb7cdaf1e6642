import asyncio
import contextvars
import time
from datetime import timedelta

import pytest
from support import NEVER, done, run, script, until

from rmqcore import BatchListener, ConsumeResult, RetryAfter, Suspend

SOON = timedelta(milliseconds=100)


async def test_a_listener_or_its_hook_delays_or_dead_letters(cluster):
    cluster.create(group=":retries")
    # Longer than this group's own backoff.
    later = RetryAfter(timedelta(seconds=6))
    calls, seen_by_hook = {}, {}
    results = {
        b"retry": later,
        b"dead": ConsumeResult.DEAD_LETTER,
        b"hooked": ConsumeResult.FAILURE,
    }

    def hook(message):
        if message.delivery_attempt == 1:
            seen_by_hook[message.body] = yield
        return later if message.body == b"hooked" else None

    def listener(message):
        calls[message.body, message.delivery_attempt] = time.monotonic()
        return results[message.body] if message.delivery_attempt == 1 else None

    _, dead, _ = cluster.send(*results)
    async with cluster.api.using(cluster.push_consumer(listener, hooks=[hook])) as consumer:
        await until(lambda: len(calls) == 5 and consumer.statistics().dead_lettered)
    assert seen_by_hook == results
    assert calls[b"retry", 2] - calls[b"retry", 1] > 5
    assert calls[b"hooked", 2] - calls[b"hooked", 1] > 5
    assert await cluster.dead_letters(1) == {(cluster.topic, dead.message_id, b"dead")}


async def test_suspending_holds_back_its_group_and_uses_up_no_attempts(cluster):
    cluster.create(":FIFO:1", ":fifo:retries")
    calls = []

    def listener(message):
        calls.append(message.body)
        return Suspend(SOON) if len(calls) < 5 else None

    cluster.send("first", "second", message_group="one")
    async with cluster.api.using(cluster.push_consumer(listener)) as consumer:
        await until(lambda: b"second" in calls)
    assert calls == [b"first"] * 5 + [b"second"]
    assert (consumer.statistics().consume_failures, consumer.statistics().dead_lettered) == (0, 0)


async def test_a_simple_consumer_dead_letters(cluster):
    cluster.create()
    (receipt,) = cluster.send("x")
    async with cluster.simple_consumer() as consumer:
        (message,) = await cluster.take(consumer, 1)
        await done(consumer.dead_letter(message))
    assert await cluster.dead_letters(1) == {(cluster.topic, receipt.message_id, b"x")}


async def test_each_message_of_a_batch_has_its_own_result_and_hooks(cluster):
    cluster.create(group=":retries")
    batches, outcomes, current = [], {}, contextvars.ContextVar("current", default=None)
    first = {b"fine": None, b"fails": ConsumeResult.FAILURE, b"retry": RetryAfter(SOON)}
    first[b"dead"] = ConsumeResult.DEAD_LETTER

    def hook(message):
        inherited = current.get()
        current.set(message.body)
        outcomes[message.body, message.delivery_attempt] = (yield), inherited

    async def listener(messages):
        batches.append({message.body for message in messages})
        if messages[0].delivery_attempt == 1:
            return [first[message.body] for message in messages]
        return None

    *_, dead = cluster.send(*first)
    batched = BatchListener(cluster.api.callback(listener), size=4, wait=timedelta(seconds=10))
    async with cluster.api.using(cluster.push_consumer(batched, hooks=[hook])) as consumer:
        await until(lambda: len(outcomes) == 6)
    expected = {(body, 1): result or ConsumeResult.SUCCESS for body, result in first.items()}
    expected |= {(body, 2): ConsumeResult.SUCCESS for body in (b"fails", b"retry")}
    assert batches[0] == set(first)
    assert outcomes == {key: (result, None) for key, result in expected.items()}
    assert consumer.config.get("listener.batch-size") == "4"
    assert await cluster.dead_letters(1) == {(cluster.topic, dead.message_id, b"dead")}


def rescue(message):
    try:
        yield
    except ValueError:
        if message.body == b"a":
            return ConsumeResult.SUCCESS
        raise


@pytest.mark.parametrize(
    ("api", "fault", "hooks", "again", "logged"),
    [
        ("blocking", lambda: int("x"), [], b"ab", "ValueError: invalid literal"),
        ("aio", lambda: int("x"), [rescue], b"b", "ValueError: invalid literal"),
        ("blocking", lambda: [None], [], b"ab", "a list of 2"),
        ("aio", lambda: [None, False], [], b"ab", "not bool"),
    ],
    indirect=["api"],
)
async def test_a_faulty_batch_listener_fails_its_batch(
    cluster, caplog, fault, hooks, again, logged
):
    cluster.create(group=":retries")
    retried = []

    def listener(messages):
        if messages[0].delivery_attempt == 1:
            return fault()
        return retried.extend(message.body for message in messages)

    cluster.send("a", "b")
    batched = BatchListener(listener, size=2, wait=timedelta(seconds=10))
    async with cluster.api.using(cluster.push_consumer(batched, hooks=hooks)) as consumer:
        await until(lambda: consumer.statistics().consumed == 2)
    assert b"".join(sorted(retried)) == again
    assert logged in caplog.text


async def test_a_listener_learns_of_the_close_and_still_answers(cluster):
    cluster.create()
    steps = []

    async def listener(message):
        steps.append((consumer.is_closing, await done(consumer.wait_closing(SOON))))
        steps.append((await done(consumer.wait_closing()), consumer.is_closing))
        await asyncio.sleep(0.1)

    consumer = cluster.push_consumer(cluster.api.callback(listener), close_timeout=NEVER)
    cluster.send("x")
    async with cluster.api.using(consumer):
        await until(lambda: steps)
    assert steps == [(False, False), (True, True)]
    assert consumer.statistics().acked == 1


@pytest.mark.parametrize("api", ["blocking"], indirect=True)
def test_a_listener_learns_of_the_exit(cluster):
    source = """
        import atexit, threading
        listening, told = threading.Event(), threading.Event()
        # Registered first, so it runs after the package's hook.
        atexit.register(told.wait)
        import rmqcore

        def listener(message):
            listening.set()
            print(consumer.wait_closing())
            told.set()

        consumer = rmqcore.PushConsumer(**options, listener=listener)
        consumer.start()
        listening.wait()
    """
    cluster.create()
    cluster.send("x")
    options = cluster.options | {"topic": cluster.topic, "group": cluster.group}
    assert run(*script(source, options=options)).stdout == "True\n"
