import asyncio
import itertools
import os
import signal
import subprocess
import sys
from datetime import datetime, timedelta, timezone

import pytest
from support import NEVER, PATIENCE, SDK, done, run, script, until

import rmqcore
from rmqcore import Filter, Position, TopicQueue

only_aio = pytest.mark.parametrize("api", ["aio"], indirect=True)
only_blocking = pytest.mark.parametrize("api", ["blocking"], indirect=True)


def bodies(messages):
    return [message.body.decode() for message in messages]


def send_after(cluster, message, *texts, **fields):
    """Stores messages in a later millisecond than `message`."""
    while datetime.now(timezone.utc) < message.stored_at + timedelta(milliseconds=2):
        pass
    return cluster.send(*texts, **fields)


async def test_a_pulled_message_has_the_fields_of_a_received_one(cluster):
    cluster.create()
    fields = {"tag": "t", "keys": ["k"], "properties": {"é": "ü"}, "trace_context": "00-ab"}
    (receipt,) = cluster.send("x", **fields)
    async with cluster.pull_consumer(topic=cluster.topic) as consumer:
        (pulled,) = await cluster.take(consumer, 1)
        queues = await done(consumer.queues(cluster.topic))
        assert sorted(await done(consumer.assignment())) == sorted(queues)
    async with cluster.simple_consumer() as consumer:
        (received,) = await cluster.take(consumer, 1)
    assert pulled == received
    assert {name: getattr(pulled, name) for name in fields} == fields
    assert (pulled.message_id, pulled.queue_offset) == (receipt.message_id, receipt.offset)
    assert sorted(queues) == [TopicQueue(cluster.topic, f"broker-{each}", 0) for each in "ab"]
    assert pulled.queue in queues
    assert pulled.born_at <= pulled.stored_at <= datetime.now(timezone.utc)
    assert (pulled.lite_topic, pulled.original_topic, pulled.original_message_id) == (None,) * 3


async def test_seeks_and_commits_move_what_a_poll_returns(cluster):
    cluster.create(":FIFO:1")
    cluster.send(*"012", message_group="one")
    async with cluster.pull_consumer(topic=cluster.topic, group=cluster.group) as consumer:
        first = await cluster.take(consumer, 3)
        send_after(cluster, first[-1], *"34", message_group="one")
        later = await cluster.take(consumer, 2)
        queue, time = first[0].queue, later[0].stored_at
        assert bodies(first + later) == list("01234")
        assert await done(consumer.position(queue)) == 5
        assert await done(consumer.bounds(queue)) == range(5)
        assert await done(consumer.offset_at(queue, time)) == 3

        await done(consumer.commit({}))
        assert await done(consumer.committed(queue)) is None
        await done(consumer.commit())
        assert await done(consumer.committed(queue)) == 5
        await done(consumer.commit({queue: 2}))
        for to, queues, expected in [
            (Position.BEGINNING, None, "01234"),
            (Position.offset(4), [queue], "4"),
            (Position.time(time), None, "34"),
            (Position.time(time.astimezone().replace(tzinfo=None)), [queue], "34"),
            (Position.COMMITTED, [queue], "234"),
            (Position.before_committed(1), [queue], "1234"),
        ]:
            await done(consumer.seek(to, queues))
            assert bodies(await cluster.take(consumer, len(expected))) == list(expected)

        with pytest.raises(rmqcore.OffsetOutOfRangeError):
            await done(consumer.seek(Position.offset(6), [queue]))
        with pytest.raises(rmqcore.OffsetOutOfRangeError):
            await done(consumer.commit({queue: 6}))
        await done(consumer.seek(Position.BEGINNING))
        await done(consumer.seek(Position.END))
        await done(consumer.seek(Position.BEGINNING, []))
        assert await cluster.is_quiet(consumer)
    async with cluster.pull_consumer(topic=cluster.topic, group=cluster.group) as successor:
        assert bodies(await cluster.take(successor, 3)) == list("234")


async def test_only_assigned_queues_that_are_not_paused_are_read(cluster):
    async def queues_of_next(queue):
        count = len(await done(consumer.bounds(queue)))
        return {message.queue for message in await cluster.take(consumer, count)}

    cluster.create()
    async with cluster.pull_consumer() as consumer:
        one, other = await done(consumer.queues(cluster.topic))
        # A producer need not spread its messages evenly.
        while not all([await done(consumer.bounds(queue)) for queue in (one, other)]):
            cluster.send(*"abcd")
        with pytest.raises(rmqcore.TopicNotFoundError):
            await done(consumer.queues(f"{cluster.topic}-missing"))
        with pytest.raises(rmqcore.InvalidArgumentError):
            await done(consumer.position(one))
        await done(consumer.assign([one, other]))
        consumer.pause()
        consumer.resume([])
        assert await cluster.is_quiet(consumer)
        consumer.resume([one])
        assert await queues_of_next(one) == {one}
        assert await cluster.is_quiet(consumer)
        consumer.resume()
        consumer.pause([])
        assert await queues_of_next(other) == {other}

        consumer.pause([one])
        await done(consumer.seek(Position.BEGINNING))
        assert await queues_of_next(other) == {other}
        await done(consumer.assign([]))
        consumer.resume()
        assert await done(consumer.assignment()) == []
        assert await cluster.is_quiet(consumer)


async def test_subscriptions_filter_and_a_broadcast_starts_at_the_end(cluster):
    cluster.create()
    cluster.send("earlier", properties={"n": "2"})
    async with cluster.pull_consumer(pull={"start": "end"}) as consumer:
        await done(consumer.subscribe(cluster.topic, Filter.sql92("n > 1")))
        assert await cluster.is_quiet(consumer)
        cluster.send("filtered", properties={"n": "1"})
        cluster.send("wanted", properties={"n": "2"})
        assert bodies(await cluster.take(consumer, 1)) == ["wanted"]
        assert await cluster.is_quiet(consumer)
        await done(consumer.unsubscribe(cluster.topic))
        assert await done(consumer.assignment()) == []


@only_aio
async def test_cancelled_polls_leave_no_gap(cluster):
    cluster.create(":FIFO:1")
    sent, seen, cancelled = [str(number) for number in range(60)], [], 0
    async with cluster.pull_consumer(topic=cluster.topic, await_duration=NEVER) as consumer:
        sending = asyncio.create_task(asyncio.to_thread(cluster.send, *sent, message_group="one"))
        # Cancels at each step of a poll in turn, with and without a backlog.
        for turns in itertools.cycle(range(8)):
            polling = asyncio.create_task(consumer.poll(3))
            for _ in range(turns):
                await asyncio.sleep(0.001 * (turns % 2))
            polling.cancel()
            try:
                seen += bodies(await polling)
            except asyncio.CancelledError:
                cancelled += 1
            if sent[-1] in seen:
                break
        await sending
    assert seen == sent
    assert cancelled


@only_blocking
def test_ctrl_c_ends_a_poll_and_leaves_no_gap(cluster):
    source = """
        import signal, sys, rmqcore
        signal.signal(signal.SIGINT, signal.default_int_handler)
        consumer = rmqcore.PullConsumer(**options)
        consumer.start()
        try:
            print("polling", flush=True)
            consumer.poll(1)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        print(consumer.poll(1)[0].body)
    """
    cluster.create()
    options = cluster.options | {"topic": cluster.topic, "await_duration": NEVER}
    command = script(source, options=options)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "polling\n"
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == "interrupted\n"
            cluster.send("x")
            assert child.communicate(timeout=PATIENCE)[0] == "b'x'\n"
        finally:
            child.kill()
    assert child.returncode == 0


async def test_a_close_ends_a_waiting_poll(cluster):
    cluster.create()
    async with cluster.pull_consumer(topic=cluster.topic, await_duration=NEVER) as consumer:
        polling = cluster.api.beside(consumer.poll, 1)
        assert await cluster.is_quiet(consumer)
    await until(polling.done)
    assert isinstance(polling.exception(), rmqcore.ClosedError)


@only_blocking
def test_the_replay_client_prints_what_was_stored_since_a_time(cluster):
    cluster.create()
    cluster.send("earlier", tag="t")
    with rmqcore.PullConsumer(**cluster.options, topic=cluster.topic) as consumer:
        (earlier,) = asyncio.run(cluster.take(consumer, 1))
    fields = {"tag": "t", "keys": ["k1", "k2"], "properties": {"b": "é", "a": "1"}}
    (receipt,) = send_after(cluster, earlier, "hi", **fields)
    cluster.send("filtered", "filtered")
    since = round(earlier.stored_at.timestamp() * 1000) + 1
    options = cluster.options | {"topic": cluster.topic, "tag": "t"}
    variables = {f"ROCKETMQ_{key.upper().replace('.', '_')}": options[key] for key in options}
    environment = os.environ | variables | {"REPLAY_FROM_MS": str(since)}
    (line,) = run(
        sys.executable, SDK / "tests/replay_client.py", env=environment
    ).stdout.splitlines()
    topic, broker, *middle, host, born, stored, due, attempt, properties, body = line.split("\t")
    assert middle == ["0", str(receipt.offset), receipt.message_id, "t", "k1 k2", "", "", "", ""]
    assert (topic, due, attempt, properties, body) == (cluster.topic, "", "1", "a=1,b=é", "6869")
    assert (broker[:-1], host) == ("broker-", earlier.born_host)
    assert since <= int(born) <= int(stored)
