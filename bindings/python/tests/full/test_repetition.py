from support import NEVER, run, script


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


def test_200_cycles_return_threads_descriptors_and_objects(gateway):
    source = """
        import asyncio, gc, os, time, rmqcore, rmqcore.aio

        async def use_aio():
            client = rmqcore.aio.PushConsumer(**options, group="g", topic="t", listener=id)
            async with client:
                await client.register("custom.n", str.isdigit)
                client.listen("custom.n", repr)
                await client.set("custom.n", 1)

        def cycle():
            with rmqcore.Producer(**options, checker=print) as client:
                client.register("custom.n", str.isdigit)
                client.listen("custom.n", repr)
                client.set("custom.n", 1)
                future = client.submit(rmqcore.Message("orders", "x"))
                future.add_done_callback(repr)
                future.exception()
            rmqcore.Producer(**options).start()
            asyncio.run(use_aio())

        def levels():
            gc.collect()
            ours = sum(type(each).__module__ == "rmqcore._native" for each in gc.get_objects())
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), ours

        cycle()
        baseline = levels()
        for _ in range(200):
            cycle()
        deadline = time.monotonic() + 30
        while any(now > before for now, before in zip(levels(), baseline)):
            assert time.monotonic() < deadline, (levels(), baseline)
            time.sleep(0.1)
    """
    options = gateway.options | {"log_level": "error"}
    assert run(*script(source, options=options), timeout=600).stderr == ""
