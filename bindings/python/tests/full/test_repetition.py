from support import MEASURES, NEVER, run, script


def test_200_exits_without_close_are_clean(gateway):
    source = """
        import asyncio, rmqcore, rmqcore.aio, threading
        producer = rmqcore.Producer(**options)
        producer.on_event(repr)
        producer.start()
        consumer = rmqcore.aio.PushConsumer(**options, group="g", topic="t", listener=print)
        asyncio.run(consumer.start())

        def keep_calling():
            while True:
                try:
                    producer.submit(rmqcore.Message("orders", "x")).result()
                except rmqcore.Error:
                    pass

        threading.Thread(target=keep_calling, daemon=True).start()
    """
    for _ in range(200):
        errors = run(*script(source, options=gateway.options | {"close_timeout": NEVER})).stderr
        assert "Traceback" not in errors
        assert "Warning" not in errors


def test_1000_cycles_return_threads_descriptors_and_memory(gateway):
    source = """
        import asyncio, sys, threading, rmqcore, rmqcore.aio

        async def use_aio():
            client = rmqcore.aio.PushConsumer(**options, group="g", topic="t", listener=id)
            async with client:
                await client.register("custom.n", str.isdigit)
                client.on_change("custom.n", repr)
                await client.set("custom.n", 1)

        def cycle():
            with rmqcore.Producer(**options, checker=print) as client:
                client.register("custom.n", str.isdigit)
                client.on_change("custom.n", repr)
                client.set("custom.n", 1)
                future = client.submit(rmqcore.Message("orders", "x"))
                future.add_done_callback(repr)
                future.exception()
            with rmqcore.PushConsumer(**options, group="g", topic="t", listener=id):
                rmqcore.Producer(**options).start()
            asyncio.run(use_aio())

        def levels():
            eventually(lambda: all("worker" not in each.name for each in threading.enumerate()))
            return allocated_bytes(), sys.getallocatedblocks(), entries("task"), entries("fd")

        # The allocator's caches take this long to fill.
        for _ in range(200):
            cycle()
        # Less than one Python object, or 128 bytes, for each cycle.
        most = [level + slack for level, slack in zip(levels(), (128 << 10, 800, 0, 0))]
        for _ in range(1000):
            cycle()
        try:
            eventually(lambda: all(now <= limit for now, limit in zip(levels(), most)))
        finally:
            print(levels(), most)
    """
    options = gateway.options | {"log_level": "error"}
    assert run(*script(source, MEASURES, options=options), timeout=1800).stderr == ""
