"""What clients cost their process. Each test has an interpreter of its own."""

from support import MEASURES, NEVER, run, script


def test_fifty_clients_share_a_few_threads_and_little_memory(gateway):
    source = """
        import rmqcore
        def open_pair():
            producer = rmqcore.Producer(**options)
            producer.on_event(repr)
            producer.start()
            producer.submit(rmqcore.Message("orders", "x")).exception()
            consumer = rmqcore.PushConsumer(**options, group="g", topic="t", listener=print)
            consumer.start()
            return producer, consumer
        clients = [open_pair()]
        before = resident_bytes()
        clients += [open_pair() for _ in range(25)]
        # Ours are two dispatchers and the watcher, beside the main thread and the core's.
        eventually(lambda: entries("task") <= 5)
        assert resident_bytes() - before < 15 << 20
    """
    run(*script(source, MEASURES, options=gateway.options | {"log_level": "off"}))


def test_idle_disconnected_and_waiting_clients_wake_no_python_thread(gateway, offline):
    source = """
        import asyncio, os, threading, time, rmqcore, rmqcore.aio
        def wake_ups():
            others = set(threading.enumerate()) - {threading.current_thread()}
            return {each.native_id: switches(each.native_id) for each in others}
        def is_quiet():
            before = wake_ups()
            time.sleep(1.5)
            return wake_ups() == before
        def judge():
            try:
                eventually(is_quiet)
                os._exit(0)
            finally:
                os._exit(1)
        def wait_for_ever():
            rmqcore.Producer(**silent, startup_timeout=NEVER, request_timeout=NEVER).start()
        async def idle_on_a_loop():
            async with rmqcore.aio.Producer(**options) as client:
                client.on_change("max-attempts", print)
                await asyncio.Event().wait()

        producer = rmqcore.Producer(**options)
        producer.on_change("max-attempts", repr)
        producer.start()
        producer.set("max-attempts", 1)
        producer.submit(rmqcore.Message("orders", "x")).add_done_callback(repr)
        rmqcore.PushConsumer(**options, group="g", topic="t", listener=print).start()
        for target in (wait_for_ever, lambda: asyncio.run(idle_on_a_loop()), judge):
            threading.Thread(target=target).start()
        wait_for_ever()
    """
    quiet = {"log_level": "off"}
    values = {"options": gateway.options | quiet, "silent": offline | quiet, "NEVER": NEVER}
    run(*script(source, MEASURES, **values))


def test_a_stuck_listener_logger_or_loop_does_not_grow_the_process(offline):
    source = """
        import asyncio, logging, threading, rmqcore, rmqcore.aio
        hang = lambda _: threading.Event().wait()
        logging.getLogger("rmqcore").addFilter(hang)
        stuck, raising, stopped = (
            kind.Producer(**options, callback_timeout="1s")
            for kind in (rmqcore, rmqcore, rmqcore.aio)
        )
        async def listen_and_stop_polling():
            await stopped.register("custom.n")
            for _ in range(10):
                stopped.on_change("custom.n", print)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(listen_and_stop_polling())
        for client, listener in [(stuck, hang), (raising, lambda change: {}[change.new])]:
            client.register("custom.n")
            for _ in range(10):
                client.on_change("custom.n", listener)

        async def flood():
            for number in range(110):
                value = f"{number:8000}"
                stuck.set("custom.n", value), raising.set("custom.n", value)
                await stopped.set("custom.n", value)
        asyncio.run(flood())
        eventually(lambda: threading.active_count() <= 5)
        before = allocated_bytes()
        # Each client gets 1,100 more notices of 16 KB.
        asyncio.run(flood())
        eventually(lambda: threading.active_count() <= 5)
        growth = allocated_bytes() - before
        assert growth < 4 << 20, growth
        os._exit(0)
    """
    run(*script(source, MEASURES, options=offline))


def test_a_client_writes_no_file_and_takes_no_signal(gateway, tmp_path):
    source = """
        import signal
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        def dispositions():
            # Not the two that glibc takes for itself with the first thread.
            masks = (int(status(os.getpid(), name), 16) for name in ("SigCgt", "SigIgn", "SigBlk"))
            return [mask & 0x7FFF_FFFF for mask in masks]
        before = dispositions()
        import rmqcore
        with rmqcore.Producer(**options, log_level="trace") as producer:
            producer.submit(rmqcore.Message("orders", "x")).exception()
            assert dispositions() == before
    """
    home = ["env", f"HOME={tmp_path}", f"TMPDIR={tmp_path}"]
    result = run(*home, *script(source, MEASURES, options=gateway.options), cwd=tmp_path)
    assert (list(tmp_path.iterdir()), result.stdout, result.stderr) == ([], "", "")
