import asyncio
import contextvars
from datetime import timedelta

import pytest
from support import NEVER, REPOSITORY, done, run, until

import rmqcore
from rmqcore import ConsumeResult, Filter


async def test_a_zero_invisible_duration_redelivers_and_only_the_newest_receipt_acks(suite):
    async with suite.producer() as producer, suite.consumer("normal-3", "group-6") as consumer:

        async def receive():
            while not (
                batch := await done(consumer.receive(1, invisible_duration=timedelta(hours=1)))
            ):
                pass
            return batch[0]

        await done(producer.send(suite.message("normal-3", "x")))
        first = await receive()
        await done(consumer.change_invisible_duration(first, timedelta(minutes=30)))
        # Had the object kept its first receipt, this would not bring it back.
        receipt = first._receipt
        await done(consumer.change_invisible_duration(first, timedelta(0)))
        assert first._receipt != receipt
        second = await receive()
        with pytest.raises(rmqcore.BatchError, match="1 of 2") as caught:
            await done(consumer.ack_many([second, first]))
        with pytest.raises(type(caught.value.results[1])):
            await done(consumer.ack(first))
    assert caught.value.results[0] is None
    assert (second.message_id, second.delivery_attempt > 1) == (first.message_id, True)


async def test_subscriptions_change_while_running(suite):
    async with suite.producer() as producer, suite.consumer("normal-3", "group-7") as consumer:
        await done(
            consumer.subscribe(suite.prefix + "normal-4", Filter.sql92(f"run = '{suite.tag}'"))
        )
        await done(consumer.unsubscribe(suite.prefix + "normal-3"))
        await done(producer.send(suite.message("normal-3", "unsubscribed")))
        await done(producer.send(suite.message("normal-4", "filtered")))
        await done(
            producer.send(suite.message("normal-4", "wanted", properties={"run": suite.tag}))
        )
        assert [message.body for message in await suite.take(consumer, 1)] == [b"wanted"]


async def test_a_failing_listener_fails_only_its_message(suite, caplog):
    outcomes, current = {}, contextvars.ContextVar("current")

    def hook(message):
        current.set(message.message_id)
        try:
            outcome = yield
        except BaseException as error:
            outcome = type(error)
        outcomes[message.body, message.delivery_attempt] = outcome

    async def listener(message):
        assert current.get() == message.message_id
        match message.body if message.delivery_attempt == 1 else b"fine":
            case b"raises":
                raise ValueError("on purpose")
            case b"base":
                raise BaseException
            case b"fails":
                return ConsumeResult.FAILURE
            case b"false":
                return False
        return None

    first = {b"fine": ConsumeResult.SUCCESS, b"fails": ConsumeResult.FAILURE}
    first |= {b"raises": ValueError, b"base": BaseException, b"false": TypeError}
    expected = {(body, 1): outcome for body, outcome in first.items()}
    expected |= {(body, 2): ConsumeResult.SUCCESS for body in first if body != b"fine"}
    consumer = suite.push_consumer("normal-2", "retry-group-1", listener, hooks=[hook])
    async with suite.producer() as producer, suite.api.using(consumer):
        await done(producer.send_many(suite.message("normal-2", body) for body in first))
        await until(lambda: len(outcomes) == len(expected))
    assert outcomes == expected
    assert (consumer.statistics().consumed, consumer.statistics().consume_failures) == (5, 4)
    assert "ValueError: on purpose" in caplog.text


async def test_listeners_run_at_once_up_to_the_limit(suite):
    running, widths = set(), []

    async def listener(message):
        running.add(message.message_id)
        widths.append(len(running))
        await until(lambda: 12 in widths)
        running.remove(message.message_id)

    consumer = suite.push_consumer("normal-4", "group-8", listener, consumption_thread_count=12)
    async with suite.producer() as producer, suite.api.using(consumer):
        await done(producer.send_many([suite.message("normal-4", "x")] * 40))
        await until(lambda: len(widths) == 40)
    assert max(widths) == 12


async def test_a_listener_may_call_the_client_and_close_it(suite):
    steps = []

    async def listener(message):
        await done(consumer.set("consumption-thread-count", 2))
        await done(consumer.close())
        await asyncio.sleep(0.1)
        steps.append("listener returned")

    consumer = suite.push_consumer("normal-3", "group-9", listener, close_timeout=NEVER)
    async with suite.producer() as producer, suite.api.using(consumer):
        await done(producer.send(suite.message("normal-3", "x")))
        await done(consumer.wait_closed())
        steps.append("closed")
    assert steps == ["listener returned", "closed"]
    assert consumer.statistics().acked == 1


@pytest.mark.parametrize("api", ["blocking"], indirect=True)
async def test_a_verifier_answers_an_operators_test(suite):
    verified = []
    async with suite.producer() as producer, suite.consumer("single-1", "fifo-group-2") as consumer:
        consumer.set_message_verifier(verified.append)
        receipt = producer.send(suite.message("single-1", "x"))
        target = (
            suite.prefix + "fifo-group-2",
            consumer.client_id,
            receipt.topic,
            receipt.message_id,
        )
        assert (
            "CR_SUCCESS" in run(REPOSITORY / "scripts/rocketmq", "verify-message", *target).stdout
        )
    assert [message.message_id for message in verified] == [receipt.message_id]
