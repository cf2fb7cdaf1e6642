"""What only an event loop can get wrong."""

import asyncio
import contextlib
import gc
import time

import pytest
from support import NEVER, PATIENCE, run, script, until

import rmqcore
import rmqcore.aio
from rmqcore import _abi, _native

HELLO = rmqcore.Message("orders", "hello")


@pytest.mark.parametrize("role", ["listener", "validator"])
@pytest.mark.parametrize("raised", ["KeyboardInterrupt", "SystemExit"])
def test_a_signal_that_lands_in_a_callback_stops_the_loop(offline, role, raised):
    source = f"""
        import asyncio, signal, rmqcore.aio
        def handler(*_):
            raise {raised}
        def callback(_):
            signal.raise_signal(signal.SIGTERM)
        async def main():
            client = rmqcore.aio.Producer(**options)
            await client.register("custom.n", callback if role == "validator" else None)
            client.on_change("custom.n", callback)
            client.on_change("custom.n", lambda _: heard.set())
            await client.set("custom.n", 1)
            await heard.wait()
        signal.signal(signal.SIGTERM, handler)
        heard = asyncio.Event()
        try:
            asyncio.run(main())
        except {raised}:
            print("stopped")
    """
    assert run(*script(source, options=offline, role=role)).stdout == "stopped\n"


async def test_every_future_has_its_result_when_close_returns(gateway):
    async with rmqcore.aio.Producer(**gateway.options, log_level="off") as producer:
        gateway.freeze()
        futures, told = [await producer.submit(HELLO) for _ in range(5000)], []
        futures[-1].add_done_callback(told.append)
        producer.abort()
    assert {type(future.exception()) for future in futures} == {rmqcore.CancelledError}
    assert told == futures[-1:]


async def test_a_run_of_submits_that_find_room_lets_the_loop_take_the_results(gateway):
    async with rmqcore.aio.Producer(**gateway.options, log_level="off") as producer:
        futures = [await producer.submit(HELLO)]
        while not producer.statistics().send_failures:
            time.sleep(0.01)
        futures += [await producer.submit(HELLO) for _ in range(1000)]
        seen_in_time = futures[0].done()
        await asyncio.gather(*futures, return_exceptions=True)
    assert seen_in_time


async def test_tasks_that_submit_enter_the_buffer_in_the_order_they_began(gateway):
    async with rmqcore.aio.Producer(**gateway.options, log_level="off") as producer:
        futures = await asyncio.gather(*(producer.submit(HELLO) for _ in range(600)))
        await asyncio.gather(*futures, return_exceptions=True)
    tags = [future.tag for future in futures]
    assert tags == sorted(tags)


async def test_a_task_that_outlives_its_callback_waits_for_the_close(gateway):
    client = rmqcore.aio.Producer(**gateway.options, send_timeout=NEVER, close_timeout="200ms")
    validated, tasks = asyncio.Event(), []

    async def shut_down():
        await validated.wait()
        await client.close()

    def validator(_):
        tasks.append(asyncio.create_task(shut_down()))
        return True

    await client.start()
    await client.register("custom.n", validator)
    await client.set("custom.n", 1)
    gateway.freeze()
    (await client.submit(HELLO)).add_done_callback(asyncio.Future.exception)
    validated.set()
    with pytest.raises(rmqcore.TimeoutError, match="not sent"):
        await tasks[0]


async def test_a_push_listener_whose_task_is_cancelled_before_it_runs_has_failed(offline):
    def cancelled_task(loop, work, **options):
        task = asyncio.Task(work, loop=loop, **options)
        task.cancel()
        return task

    # A validation stands in for a message.
    client = rmqcore.aio.Producer(**offline, callback_timeout=NEVER)
    queue, tag = client._runtime.serve(_abi.RMQ_EVENT_CONSUME, "listener", print)
    await client._perform(
        _native.lib.rmq_client_register_async, _native.text("custom.n"), queue, tag
    )
    update = asyncio.create_task(client.set("custom.n", 1))
    asyncio.get_running_loop().set_task_factory(cancelled_task)
    await asyncio.wait([update], timeout=PATIENCE)
    asyncio.get_running_loop().set_task_factory(None)
    assert isinstance(update.exception(), rmqcore.PreconditionFailedError)


def test_a_push_consumer_closes_with_its_loop(gateway, caplog):
    consumer = rmqcore.aio.PushConsumer(**gateway.options, group="g", topic="t", listener=print)
    asyncio.run(consumer.start())
    asyncio.run(asyncio.wait_for(consumer.wait_closed(), PATIENCE))
    assert "event loop" in caplog.text
    asyncio.run(until(lambda: gateway.client(consumer.client_id) is None))


async def test_a_wait_that_is_given_up_leaves_nothing_behind(offline):
    def futures():
        gc.collect()
        return sum(type(each) is asyncio.Future for each in gc.get_objects())

    consumer = rmqcore.aio.PushConsumer(**offline, group="g", topic="t", listener=print)
    before = futures()
    for _ in range(50):
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(consumer.wait_closed(), 0.001)
    assert futures() < before + 10
    await consumer.close()


def test_close_returns_after_a_signal_that_lands_among_results(gateway):
    source = """
        import asyncio, sys, time, rmqcore, rmqcore.aio
        from rmqcore import _producer

        def interrupted(*_, resolve=_producer.resolve):
            _producer.resolve = resolve
            sys.exit(0)

        async def main():
            async with rmqcore.aio.Producer(**options) as producer:
                for _ in range(100):
                    await producer.submit(rmqcore.Message("orders", "x"))
                while producer.statistics().send_failures < 100:
                    time.sleep(0.01)
                _producer.resolve = interrupted
                await asyncio.Event().wait()

        asyncio.run(main())
    """
    run(*script(source, options=gateway.options | {"callback_timeout": NEVER}))
