import asyncio
import concurrent.futures
import dataclasses
import socket
from datetime import datetime, timedelta, timezone

import pytest
from support import PATIENCE, done, until

import rmqcore
from rmqcore import TransactionResolution

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def test_the_checker_settles_an_abandoned_transaction(suite):
    asked = []

    @suite.api.callback
    async def checker(message):
        if message.tag != suite.tag:
            return TransactionResolution.ROLLBACK
        asked.append(message.message_id)
        if len(asked) == 1:
            raise LookupError("the database is away")
        return TransactionResolution.COMMIT

    async with (
        suite.producer(checker=checker, topics=suite.prefix + "transaction-2") as producer,
        suite.consumer("transaction-2", "group-1") as consumer,
    ):
        abandoned = await done(producer.send_in_transaction(suite.message("transaction-2", "x")))
        [message] = await suite.take(consumer, 1)
    assert asked[:2] == [message.message_id, abandoned.receipt.message_id]


async def test_a_block_commits_or_rolls_back(suite):
    async with (
        suite.producer(checker=lambda _: TransactionResolution.UNKNOWN) as producer,
        suite.consumer("transaction-1", "group-2") as consumer,
    ):

        async def begin(body):
            message = suite.message("transaction-1", body)
            return suite.api.using(await done(producer.send_in_transaction(message)))

        with pytest.raises(KeyError):
            async with await begin("raised"):
                raise KeyError
        async with await begin("rolled back") as transaction:
            await done(transaction.rollback())
        async with await begin("committed"):
            pass
        messages = await suite.take(consumer, 1) + await done(consumer.receive(32))
    assert [message.body for message in messages] == [b"committed"]


async def test_a_delayed_message_is_not_early_and_a_recalled_one_never_comes(suite):
    async with suite.producer() as producer, suite.consumer("delay-1", "group-3") as consumer:
        await done(producer.route(suite.prefix + "delay-1"))
        due = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=12)
        receipt = await done(producer.send(suite.message("delay-1", "recalled", deliver_at=due)))
        await done(producer.recall(receipt.topic, receipt.recall_handle))
        due += timedelta(seconds=2)
        await done(producer.send(suite.message("delay-1", "kept", deliver_at=due)))
        [message] = await suite.take(consumer, 1)
        # The broker's timer has a precision of one second.
        assert datetime.now(timezone.utc) >= due - timedelta(seconds=1)
    assert (message.body, message.deliver_at) == (b"kept", due)


async def test_every_field_crosses(suite):
    fields = {
        "keys": ["k1", "键"],
        "properties": {"a": "1", "城市": "杭州"},
        "trace_context": TRACE,
    }
    large = bytes(range(256)) * 4096
    seen = []

    def hook(message):
        seen.append((yield))

    async with (
        suite.producer(hooks=[hook]) as producer,
        suite.consumer("normal-1", "group-4") as consumer,
    ):
        full = await done(producer.send(suite.message("normal-1", "\0你好", **fields)))
        plain = await done(producer.send(suite.message("normal-1", memoryview(large), keys="one")))
        arrived = {message.message_id: message for message in await suite.take(consumer, 2)}
        assert (producer.statistics().sent, consumer.statistics().acked) == (2, 2)
    assert seen == [full, plain]
    message = arrived[full.message_id]
    assert abs(message.born_at - datetime.now(timezone.utc)) < timedelta(minutes=5)
    assert abs(message.stored_at - message.born_at) < timedelta(minutes=5)
    timeless = dataclasses.replace(message, born_at=None, stored_at=None, queue_id=0)
    assert timeless == rmqcore.ReceivedMessage(
        broker="broker-a",
        message_id=full.message_id,
        topic=suite.prefix + "normal-1",
        body="\0你好".encode(),
        tag=suite.tag,
        born_host=socket.gethostname(),
        queue_offset=full.offset,
        **fields,
    )
    message = arrived[plain.message_id]
    assert (message.body == large, message.keys, message.trace_context) == (True, ["one"], None)


async def test_priority_zero_is_a_priority(suite):
    async with suite.producer() as producer, suite.consumer("priority-1", "group-5") as consumer:
        await done(
            producer.send_many(suite.message("priority-1", str(n), priority=n) for n in (0, 2))
        )
        messages = await suite.take(consumer, 2)
    assert {message.body: message.priority for message in messages} == {b"0": 0, b"2": 2}


async def test_a_group_keeps_its_order_through_a_small_buffer(suite):
    messages = [suite.message("fifo-1", str(n), message_group=suite.tag) for n in range(90)]
    called = []
    async with (
        suite.producer(buffer={"max_messages": 3}) as producer,
        suite.consumer("fifo-1", "fifo-group-1") as consumer,
    ):
        futures = [await done(producer.submit(message)) for message in messages[:30]]
        for future in futures:
            future.add_done_callback(called.append)
        await done(producer.flush())
        await asyncio.sleep(0)
        assert called == futures
        receipts = [future.result() for future in futures]
        receipts += await done(producer.send_many(messages[30:60]))
        if suite.api.is_async:
            receipts += await asyncio.gather(*map(producer.send, messages[60:]))
        else:
            receipts += map(producer.send, messages[60:])
        arrived = await suite.take(consumer, 90)
    assert [int(message.body) for message in arrived] == list(range(90))
    assert [each.message_id for each in arrived] == [each.message_id for each in receipts]
    assert arrived[0].message_group == suite.tag


@pytest.mark.parametrize("finish", ["flush", "close"])
async def test_flush_and_close_cover_a_fifo_send_many(suite, finish):
    message = suite.message("fifo-2", "x", message_group=suite.tag)
    async with suite.producer(buffer={"max_messages": 2}, close_timeout=f"{PATIENCE}s") as producer:
        sending = suite.api.beside(producer.send_many, [message] * 50)
        await until(lambda: producer.statistics().send_calls)
        await done(getattr(producer, finish)())
        assert producer.statistics().sent == 50
        await sending


async def test_a_later_send_does_not_overtake_a_send_many(suite):
    message = suite.message("fifo-2", "x", message_group=suite.tag)
    async with suite.producer(buffer={"max_messages": 2}) as producer:
        sending = suite.api.beside(producer.send_many, [message] * 50)
        await until(lambda: producer.statistics().send_calls)
        later = await done(producer.send(message))
        assert later.offset > (await sending)[-1].offset


async def test_close_flushes_and_a_batch_fails_by_item(suite):
    good, missing = suite.message("normal-2", "x"), suite.message("no-such-topic", "x")
    async with suite.producer() as producer:
        with pytest.raises(rmqcore.BatchError, match="1 of 3") as caught:
            await done(producer.send_many([good, missing, good]))
        futures = [await done(producer.submit(good)) for _ in range(500)]
    assert len({future.result().message_id for future in futures if future.done()}) == 500
    sent, refused = rmqcore.SendReceipt, rmqcore.TopicNotFoundError
    assert [type(result) for result in caught.value.results] == [sent, refused, sent]
    assert caught.value.rocketmq_code == 40402


async def test_send_many_leaves_no_gap_in_a_group(suite):
    broken, other = suite.tag + "a", suite.tag + "b"
    plan = [("1", broken), ("", broken), ("3", broken), ("4", other)]
    messages = [suite.message("fifo-1", body, message_group=group) for body, group in plan]
    async with suite.producer() as producer:
        with pytest.raises(rmqcore.BatchError, match="2 of 4") as caught:
            await done(producer.send_many(messages))
        assert producer.statistics().sent == 2
    first, _, _, last = caught.value.results
    assert (first.topic, last.topic) == (messages[0].topic,) * 2


@pytest.mark.parametrize("api", ["blocking"], indirect=True)
async def test_futures_work_with_the_standard_library_before_and_after_they_finish(suite):
    async with suite.producer() as producer:
        early = [producer.submit(suite.message("normal-2", "x")) for _ in range(50)]
        producer.flush()
        futures = early + [producer.submit(suite.message("normal-2", "x")) for _ in range(200)]
        assert set(concurrent.futures.as_completed(futures, PATIENCE)) == set(futures)
    assert not concurrent.futures.wait(futures, 0).not_done
    for future in (futures[0], futures[-1]):
        assert (future.cancel(), future.running(), future.exception()) == (False, False, None)
        assert await asyncio.wrap_future(future) is future.result()
        assert "finished returned SendReceipt" in repr(future)


async def test_a_certificate_is_verified_unless_told_otherwise(suite):
    options = suite.options | {"tls": None}
    with pytest.raises(rmqcore.TlsError, match=r"tls\.ca-file"):
        await done(suite.api.Producer(**options).start())
