"""What consumers do without a server. tests/cluster has the rest."""

import gc
import weakref
from datetime import timedelta

import pytest
from support import done, until

import rmqcore
from rmqcore import BatchListener, ClientType, ConfigBuilder, Position, TopicQueue


def test_numbers_that_ctypes_would_wrap_are_refused(offline):
    consumer = rmqcore.PullConsumer(**offline, group="g")
    for call in [
        lambda: rmqcore.RetryAfter(timedelta(seconds=-1)),
        lambda: rmqcore.Suspend(timedelta(seconds=-1)),
        lambda: Position.offset(1 << 64),
        lambda: Position.before_committed(1 << 64),
        lambda: consumer.poll(-1),
        lambda: consumer.assign([TopicQueue("t", "b", 1 << 32)]),
        lambda: consumer.commit({TopicQueue("t", "b", 0): 1 << 64}),
    ]:
        with pytest.raises(rmqcore.InvalidArgumentError, match=r"out of range|negative"):
            call()


def test_results_with_a_delay_compare_by_kind_and_delay():
    second = timedelta(seconds=1)
    assert rmqcore.RetryAfter(second) == rmqcore.RetryAfter(second) != rmqcore.Suspend(second)


def test_a_batch_listener_is_checked_as_other_listeners_and_options_are(offline):
    async def listener(messages):
        pass

    config = (
        ConfigBuilder(ClientType.PUSH_CONSUMER).options(**offline, group="g", topic="t").build()
    )
    with pytest.raises(TypeError, match=r"rmqcore\.aio"):
        rmqcore.PushConsumer(config, listener=BatchListener(listener))
    with pytest.raises(TypeError, match="either a Config or options"):
        rmqcore.PushConsumer(config, listener=BatchListener(print, size=2))
    rmqcore.PushConsumer(config, listener=BatchListener(print)).close()


@pytest.mark.parametrize("ending", ["close", "abort"])
async def test_a_close_or_an_abort_ends_the_wait_for_one(api, offline, ending):
    consumer = api.PullConsumer(**offline)
    waiting = api.beside(consumer.wait_closing)
    assert not await done(consumer.wait_closing(timedelta(milliseconds=10)))
    await done(getattr(consumer, ending)())
    assert await waiting
    assert consumer.is_closing


async def test_a_dropped_pull_consumer_is_freed(api, offline):
    runtime = weakref.ref(api.PullConsumer(**offline)._runtime)
    await until(lambda: (gc.collect(), runtime() is None)[1])


@pytest.mark.parametrize("batched", [False, True])
async def test_a_failed_listeners_log_names_the_messages(api, mock_cluster, caplog, batched):
    def fail(_):
        raise KeyError("sku")

    with rmqcore.Producer(load_external=True) as producer:
        receipts = producer.send_many([rmqcore.Message("orders", "hello")] * 2)
    listener = rmqcore.BatchListener(fail) if batched else fail
    consumer = api.PushConsumer(load_external=True, group="g", topic="orders", listener=listener)
    names = [f"message {each.message_id} (topic orders, attempt 1)" for each in receipts]
    async with api.using(consumer):
        await until(lambda: all(name in caplog.text for name in names))
    assert "listener raised an exception for message " in caplog.text
    assert "KeyError: 'sku'" in caplog.text
