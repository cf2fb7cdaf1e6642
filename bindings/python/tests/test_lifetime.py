import asyncio
import contextlib
import gc
import signal
import subprocess
import threading
import weakref
from datetime import timedelta

import pytest
from support import NEVER, PATIENCE, done, run, script, until

import rmqcore
import rmqcore.aio

PATIENT = {"topics": "orders", "send_timeout": NEVER, "request_timeout": NEVER}
HELLO = rmqcore.Message("orders", "hello")


@contextlib.contextmanager
def child_running(source, **values):
    pipe = subprocess.PIPE
    command = script(source, **values)
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def test_ctrl_c_ends_a_start(offline, silent):
    source = """
        import rmqcore, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            rmqcore.Producer(**options, startup_timeout=NEVER, request_timeout=NEVER).start()
        except KeyboardInterrupt:
            print("interrupted")
    """
    with child_running(source, options=offline, NEVER=NEVER) as child, silent.accept()[0]:
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=PATIENCE) == ("interrupted\n", "")


@pytest.mark.parametrize("call", ["send(hello)", "submit(hello)", "flush()", "close()"])
def test_ctrl_c_ends_a_producers_waits(gateway, call):
    source = f"""
        import rmqcore, signal, sys
        producer = rmqcore.Producer(**options, close_timeout=NEVER, buffer={{"max_messages": 1}})
        producer.start()
        print(flush=True), sys.stdin.readline()
        hello = rmqcore.Message("orders", "hello")
        producer.submit(hello)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            producer.{call}
        except KeyboardInterrupt:
            print("interrupted")
            producer.abort()
    """
    with child_running(source, options=gateway.options | PATIENT, NEVER=NEVER) as child:
        child.stdout.readline()
        gateway.freeze()
        output, errors = child.communicate("\n", timeout=PATIENCE)
    assert (output, child.returncode) == ("interrupted\n", 0)
    assert "Traceback" not in errors


@pytest.mark.parametrize("call", ["send", "submit"])
def test_ctrl_c_withdraws_a_message_that_waits_for_room(gateway, call):
    source = f"""
        import rmqcore, signal, sys
        producer = rmqcore.Producer(**options, buffer={{"max_messages": 1}})
        producer.start()
        print(flush=True), sys.stdin.readline()
        hello = rmqcore.Message("orders", "hello")
        producer.submit(hello)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            producer.{call}(hello)
        except KeyboardInterrupt:
            print(flush=True)
        producer.flush()
        sys.exit(producer.statistics().send_calls != 1)
    """
    with child_running(source, options=gateway.options | PATIENT) as child:
        child.stdout.readline()
        gateway.freeze()
        print(file=child.stdin, flush=True)
        child.stdout.readline()
        gateway.thaw()
        assert child.wait(PATIENCE) == 0


def test_a_signal_handler_may_close_the_client_that_its_thread_waits_in(offline):
    source = """
        import rmqcore, signal
        client = rmqcore.Producer(**options, startup_timeout=NEVER, request_timeout=NEVER)
        signal.signal(signal.SIGALRM, lambda *_: (client.set("max-attempts", 1), client.close()))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            client.start()
        except rmqcore.ClosedError:
            print("closed")
    """
    assert run(*script(source, options=offline, NEVER=NEVER)).stdout == "closed\n"


def test_a_signal_handler_may_flush_while_its_thread_waits_for_room(gateway):
    source = """
        import rmqcore, signal, sys
        producer = rmqcore.Producer(**options, buffer={"max_messages": 1})
        producer.start()
        print(flush=True), sys.stdin.readline()
        def shut_down(*_):
            print(flush=True)
            producer.flush()
            sys.exit(0)
        hello = rmqcore.Message("orders", "hello")
        producer.submit(hello)
        signal.signal(signal.SIGALRM, shut_down)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        producer.submit(hello)
    """
    with child_running(source, options=gateway.options | PATIENT) as child:
        child.stdout.readline()
        gateway.freeze()
        print(file=child.stdin, flush=True)
        child.stdout.readline()
        gateway.thaw()
        assert child.wait(PATIENCE) == 0


async def test_cancelling_a_task_ends_its_wait_in_the_core(offline, silent):
    client = rmqcore.aio.Producer(**offline, startup_timeout=NEVER, request_timeout=NEVER)
    starting = asyncio.create_task(client.start())
    with (await asyncio.to_thread(silent.accept))[0] as connection:
        connection.settimeout(PATIENCE)
        starting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await starting
        while await asyncio.to_thread(connection.recv, 4096):
            pass


async def test_waiting_tasks_take_no_threads(gateway):
    producer = rmqcore.aio.Producer(**gateway.options, **PATIENT)
    await producer.start()
    gateway.freeze()
    threads = set(threading.enumerate())
    sends = [asyncio.create_task(producer.send(HELLO)) for _ in range(1000)]
    await until(lambda: producer.statistics().buffered_messages == 1000)
    assert set(threading.enumerate()) <= threads
    producer.abort()
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    assert {type(each) for each in outcomes} == {rmqcore.CancelledError}


async def test_a_cancelled_close_goes_on(gateway):
    producer = rmqcore.aio.Producer(**gateway.options, **PATIENT, close_timeout=NEVER)
    await producer.start()
    gateway.freeze()
    future = await producer.submit(HELLO)
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(producer.close(), 0.1)
    gateway.thaw()
    with pytest.raises(rmqcore.UnsupportedError):
        await future
    await until(lambda: gateway.client(producer.client_id) is None)


async def test_an_abort_fails_every_caller_of_the_close_that_it_cuts_short(gateway):
    producer = rmqcore.aio.Producer(**gateway.options, **PATIENT, close_timeout=NEVER)
    await producer.start()
    gateway.freeze()
    sending = asyncio.create_task(producer.send(HELLO))
    closing = asyncio.create_task(producer.close())
    await asyncio.sleep(0.1)
    producer.abort()
    for call in (closing, producer.close(), sending):
        with pytest.raises(rmqcore.CancelledError):
            await call


async def test_close_is_legal_in_any_state(api, offline):
    unstarted, failed = api.Producer(**offline), api.Producer(**offline, startup_timeout="20ms")
    aborted = api.Producer(**offline)
    aborted.abort()
    with pytest.raises(rmqcore.Error):
        await done(failed.start())
    for client in (unstarted, failed, aborted):
        await done(client.close())
        await done(client.close())
        with pytest.raises(rmqcore.ClosedError):
            await done(client.start())


def test_close_races_with_calls_under_forced_collection(gateway):
    outcomes = []

    def keep_calling(producer, call):
        while True:
            try:
                call(producer)
            except rmqcore.UnsupportedError:
                pass
            except Exception as error:
                outcomes.append(type(error))
                return

    calls = [
        lambda producer: producer.send(HELLO),
        lambda producer: producer.submit(HELLO).result(),
        lambda producer: producer.set("max-attempts", 2),
        lambda producer: (gc.collect(0), producer.route("orders")),
    ]
    for _ in range(10):
        producer = rmqcore.Producer(**gateway.options)
        producer.start()
        threads = [threading.Thread(target=keep_calling, args=(producer, call)) for call in calls]
        for thread in threads:
            thread.start()
        with contextlib.suppress(rmqcore.UnavailableError):
            producer.close()
        for thread in threads:
            thread.join()
    assert outcomes == [rmqcore.ClosedError] * 40


async def test_a_finalizer_that_closes_on_the_shared_thread_stops_no_other_client(gateway):
    dropped, other = rmqcore.Producer(**gateway.options), rmqcore.Producer(**gateway.options)
    dropped.start()
    # The collector runs finalizers on whichever thread allocates.
    dropped._runtime.completions.then(dropped.close)
    await until(lambda: gateway.client(dropped.client_id) is None)
    with other:
        assert isinstance(other.submit(HELLO).exception(PATIENCE), rmqcore.UnsupportedError)


async def test_a_dropped_client_ends_and_a_dropped_push_consumer_runs_on(api, gateway):
    producer = api.Producer(**gateway.options)
    consumer = api.PushConsumer(**gateway.options, group="g", topic="orders", listener=print)
    await done(producer.start())
    await done(consumer.start())
    ids = producer.client_id, consumer.client_id
    stop = weakref.ref(consumer)
    del producer, consumer
    gc.collect()
    await until(lambda: gateway.client(ids[0]) is None)
    assert gateway.client(ids[1])
    await done(stop().close())


async def test_a_submitted_message_keeps_its_producer_until_it_has_a_result(api, gateway):
    producer = api.Producer(**gateway.options, **PATIENT)
    await done(producer.start())
    gateway.freeze()
    future, dropped = await done(producer.submit(HELLO)), weakref.ref(producer)
    del producer
    gc.collect()
    gateway.thaw()
    await until(future.done)
    assert isinstance(future.exception(), rmqcore.UnsupportedError)
    await until(lambda: dropped() is None)


async def test_a_closed_client_lets_go_of_its_callbacks(api, gateway):
    def callback(*_):
        return True

    consumer = api.PushConsumer(**gateway.options, group="g", topic="orders", listener=callback)
    async with api.using(consumer):
        consumer.on_event(callback)
        await done(consumer.register("custom.n", callback))
        await done(consumer.set("custom.n", 1))
    held = [weakref.ref(each) for each in (callback, consumer, consumer._runtime)]
    del callback, consumer
    await until(lambda: (gc.collect(), not any(each() for each in held))[1])


EXIT_WITHOUT_CLOSE = """
    import asyncio, rmqcore, rmqcore.aio, threading
    blocking, aio = rmqcore.Producer(**options), rmqcore.aio.Producer(**options)
    stuck = threading.Event()
    blocking.on_change("max-attempts", lambda change: (stuck.set(), threading.Event().wait()))
    blocking.start()
    blocking.set("max-attempts", 1)
    stuck.wait()

    async def main():
        aio.on_event(repr)
        await aio.start()
        await aio.register("custom.n", str.isdigit)

    asyncio.run(main())
"""


def test_exit_without_close_is_clean(gateway):
    options = gateway.options | {"close_timeout": NEVER, "callback_timeout": NEVER}
    assert run(*script(EXIT_WITHOUT_CLOSE, options=options)).stderr == ""


def test_exit_with_a_dead_server_ends_at_the_close_timeout_and_counts_the_unsent(gateway):
    source = """
        import asyncio, gc, rmqcore, rmqcore.aio, sys
        blocking = [rmqcore.Producer(**options) for _ in range(3)]
        kept, dropped = rmqcore.aio.Producer(**options), rmqcore.aio.Producer(**options)
        [each.start() for each in blocking], asyncio.run(kept.start()), asyncio.run(dropped.start())
        print(flush=True), sys.stdin.readline()
        hello = rmqcore.Message("orders", "hello")
        [each.submit(hello) for each in blocking]
        asyncio.run(kept.submit(hello)), asyncio.run(dropped.submit(hello))
        del dropped
        gc.collect()
    """
    options = gateway.options | PATIENT | {"close_timeout": "500ms", "callback_timeout": NEVER}
    with child_running(source, options=options) as child:
        child.stdout.readline()
        gateway.freeze()
        _, errors = child.communicate("\n", timeout=PATIENCE)
    assert (errors.count("closed with 1 messages not sent"), child.returncode) == (5, 0)


def test_ctrl_c_ends_the_flush_at_exit_and_counts_the_unsent(gateway):
    source = """
        import contextlib, os, rmqcore, signal, sys, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        producers = [rmqcore.Producer(**options, buffer={"max_messages": 1}) for _ in range(2)]
        [each.start() for each in producers]
        print(flush=True), sys.stdin.readline()

        def send(producer):
            with contextlib.suppress(rmqcore.CancelledError):
                producer.send_many([rmqcore.Message("orders", "hello")] * 3)
        for producer in producers:
            threading.Thread(target=send, args=[producer], daemon=True).start()
            while producer.statistics().waiting_messages < 2:
                time.sleep(0.01)

        # Neither flush ends, so this also shows that they run side by side.
        def tell_when_all_are_closing():
            [each.wait_closing() for each in producers]
            os.write(1, b"closing\\n")
        threading.Thread(target=tell_when_all_are_closing, daemon=True).start()
    """
    options = gateway.options | PATIENT | {"close_timeout": NEVER, "callback_timeout": NEVER}
    with child_running(source, options=options) as child:
        child.stdout.readline()
        gateway.freeze()
        print(file=child.stdin, flush=True)
        assert child.stdout.readline() == "closing\n"
        child.send_signal(signal.SIGINT)
        _, errors = child.communicate(timeout=PATIENCE)
    assert errors.count("the client ends with 3 unsent") == 2
    assert "KeyboardInterrupt" not in errors


def test_a_wait_stays_out_of_importlib_whose_finalizers_swallow_ctrl_c(offline):
    source = """
        import datetime, rmqcore, sys
        client = rmqcore.Producer(**options)
        sys.setprofile(lambda frame, *_: print(frame.f_code.co_filename))
        client.wait_closing(datetime.timedelta(milliseconds=1))
        sys.setprofile(None)
    """
    files = run(*script(source, options=offline)).stdout
    assert "_threads.py" in files
    assert "importlib" not in files


@pytest.mark.parametrize("call", ["send(hello)", "wait_closed()"])
def test_ctrl_c_is_not_lost_when_it_interrupts_no_system_call(mock_cluster, call):
    mock_cluster.inject("SendMessage", delay=timedelta(hours=1))
    source = f"""
        import _thread, rmqcore, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        producer, hello = rmqcore.Producer(**options), rmqcore.Message("orders", "hello")
        producer.start()
        try:
            # It leaves what a signal leaves that arrives just before the call: only a flag.
            threading.Timer(0.2, _thread.interrupt_main).start()
            producer.{call}
        except KeyboardInterrupt:
            print("interrupted")
            producer.abort()
    """
    options = PATIENT | {"endpoints": mock_cluster.endpoints}
    assert run(*script(source, options=options)).stdout == "interrupted\n"


@pytest.mark.parametrize("free", [0, 2])
def test_a_send_with_no_free_descriptor_gets_its_receipt(mock_cluster, free):
    # Long enough for the wait to want a socket pair, and the core a copy of one end.
    mock_cluster.inject("SendMessage", delay=timedelta(milliseconds=200))
    source = """
        import contextlib, os, resource, rmqcore
        hello, taken = rmqcore.Message("orders", "hello"), []
        with rmqcore.Producer(endpoints=endpoints, topics="orders") as producer:
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            with contextlib.suppress(OSError):
                while True:
                    taken.append(os.dup(0))
            for descriptor in taken[:free]:
                os.close(descriptor)
            print(producer.send(hello).message_id, producer.submit(hello).result().message_id)
    """
    result = run(*script(source, endpoints=mock_cluster.endpoints, free=free))
    assert result.stdout.split() == [each.message_id for each in mock_cluster.messages("orders")]
    assert result.stderr == ""


def test_a_forked_child_exits_without_waiting_for_its_parents_messages(gateway):
    source = """
        import multiprocessing, os, rmqcore, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        producer = rmqcore.Producer(**options)
        producer.start()
        print(flush=True), sys.stdin.readline()
        producer.submit(rmqcore.Message("orders", "hello"))
        worker = multiprocessing.get_context("fork").Process()
        worker.start(), worker.join()
        if os.fork():
            unsent = producer.statistics().buffered_messages
            print(worker.exitcode, os.wait()[1], unsent, flush=True)
            os._exit(0)
    """
    options = gateway.options | PATIENT | {"close_timeout": NEVER}
    with child_running(source, options=options) as child:
        child.stdout.readline()
        gateway.freeze()
        assert child.communicate("\n", timeout=PATIENCE) == ("0 0 1\n", "")


def test_an_exit_hook_can_still_close(gateway):
    source = """
        import atexit, rmqcore
        atexit.register(lambda: print(producer.route("orders")["topic"], producer.close()))
        producer = rmqcore.Producer(**options)
        producer.start()
    """
    result = run(*script(source, options=gateway.options))
    assert (result.stdout, result.stderr) == ("orders None\n", "")


def test_a_forked_child_needs_new_clients_and_leaves_the_parent_alone(gateway):
    source = """
        import asyncio, gc, os, sys, threading, warnings, rmqcore, rmqcore.aio
        warnings.simplefilter("ignore", DeprecationWarning)
        hello = rmqcore.Message("orders", "hello")

        def use(client, key):
            heard = threading.Event()
            client.register(key, str.isdigit)
            client.on_change(key, lambda change: heard.set())
            client.set(key, 1)
            heard.wait()
            assert isinstance(client.submit(hello).exception(), rmqcore.UnsupportedError)

        async def use_new_aio():
            async with rmqcore.aio.Producer(**options) as client:
                await client.register("custom.n", str.isdigit)
                await client.set("custom.n", 1)

        def load():
            while not stopping:
                parent.submit(hello).exception()

        parent, stopping = rmqcore.Producer(**options, buffer={"max_messages": 1}), False
        inherited_aio = rmqcore.aio.Producer(**options)
        pusher = rmqcore.PushConsumer(**options, group="g", topic="t", listener=print)
        puller = rmqcore.PullConsumer(**options, topic="t")
        parent.start()
        threads = [threading.Thread(target=load, daemon=True) for _ in range(3)]
        for thread in threads:
            thread.start()
        for round in range(3):
            use(parent, f"custom.before{round}")
            if (child := os.fork()) == 0:
                for call in [
                    lambda: parent.send(hello),
                    lambda: parent.submit(hello),
                    lambda: parent.on_change("max-attempts", print),
                    lambda: parent.register("custom.new", str.isdigit),
                    lambda: parent.flush(),
                    lambda: parent.close(),
                    pusher.wait_closed,
                    pusher.wait_closing,
                    puller.pause,
                    lambda: puller.poll(1),
                    lambda: asyncio.run(inherited_aio.start()),
                ]:
                    try:
                        call()
                        sys.exit("an inherited client worked")
                    except rmqcore.ForkedError as error:
                        assert "fork" in str(error)
                with rmqcore.Producer(**options) as new:
                    assert new.client_id != parent.client_id
                    use(new, "custom.n")
                asyncio.run(use_new_aio())
                parent.abort()
                del parent, inherited_aio
                gc.collect()
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stopping = True
        for thread in threads:
            thread.join()
        use(parent, "custom.after")
        assert parent.statistics().disconnects == 0
        parent.close()
    """
    assert "Traceback" not in run(*script(source, options=gateway.options)).stderr
