"""Each test has an interpreter of its own, as gevent's patch cannot be undone."""

from datetime import timedelta

import pytest
from support import NEVER, run, script

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORT = "import rmqcore\n"
PRELUDE = """
import gevent, logging, os, signal, sys, threading, time
from datetime import timedelta
hello, ever = rmqcore.Message("orders", "hello"), timedelta(hours=1)
patient = {f"{each}_timeout": NEVER for each in ("request", "startup", "send", "close")}

def until(condition):
    while not condition():
        time.sleep(0.005)

def bodies(topic):
    return [each.body.decode() for each in mock.messages(topic)]
"""
MOCK = """
from rmqcore.testing import MockCluster
mock = MockCluster()
os.environ.update(mock.environ)
"""
ORDERS = {"patch first": PATCH + IMPORT, "import first": IMPORT + PATCH}
each_order = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)


def run_with_gevent(order, source, setting=MOCK, **values):
    library = f"NEVER = {NEVER!r}\n{order}{PRELUDE}{setting}"
    result = run(*script(source, library, **values))
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


@each_order
def test_every_wait_lets_the_greenlet_run_that_ends_it(order):
    source = """
        def ended_by(release, call, *arguments):
            # It can only run once this greenlet has yielded.
            releasing = gevent.spawn_later(0.02, release)
            result = call(*arguments)
            assert releasing.successful(), call
            return result

        def delayed(rpc, call, *arguments):
            mock.inject(rpc, delay=ever)
            return ended_by(mock.clear_faults, call, *arguments)

        options = patient | {"load_external": True, "topic": "orders"}
        producer = rmqcore.Producer(**options, buffer={"max_messages": 1})
        delayed("QueryRoute", producer.start)
        delayed("SendMessage", producer.send, hello)
        delayed("SendMessage", producer.send_many, [hello])
        delayed("SendMessage", lambda: producer.submit(hello).result())
        delayed("SendMessage", lambda: (producer.submit(hello), producer.submit(hello)))
        delayed("SendMessage", lambda: (producer.submit(hello), producer.flush()))

        options |= {"await_duration": "20s", "topic": "refunds"}
        refund = lambda: producer.submit(rmqcore.Message("refunds", "hello"))
        with rmqcore.SimpleConsumer(**options, group="g") as simple:
            [message] = ended_by(refund, simple.receive, 1)
            delayed("AckMessage", simple.ack, message)
        with rmqcore.PullConsumer(**options, pull={"start": "end"}) as puller:
            assert ended_by(refund, puller.poll, 1)
        for wait in ("wait_closing", "wait_closed"):
            session = rmqcore.Producer(load_external=True)
            ended_by(session.abort, getattr(session, wait))
        delayed("SendMessage", lambda: (producer.submit(hello), producer.close()))
        print(len(bodies("orders")))
    """
    assert run_with_gevent(order, source) == "7\n"


@each_order
def test_callbacks_are_greenlets_that_may_wait(order):
    source = """
        together, seen = threading.Barrier(10), set()

        def note(what):
            time.sleep(0.001)
            assert threading.get_native_id() == os.getpid()
            seen.add(what)
            return True

        def forward(message):
            note("listener")
            together.wait()
            producer.send(rmqcore.Message("forwarded", message.body))

        logging.getLogger("rmqcore").setLevel(logging.INFO)
        logging.getLogger("rmqcore").addFilter(lambda record: not note("log"))
        options = {"load_external": True, "topic": "orders", "log_level": "debug"}
        consumer = rmqcore.PushConsumer(**options, group="g", listener=forward)
        with rmqcore.Producer(**options) as producer, consumer:
            producer.register("custom.n", lambda value: note("validator"))
            producer.on_change("custom.n", lambda change: note("change"))
            producer.set("custom.n", 1)
            for _ in range(10):
                producer.submit(hello).add_done_callback(lambda done: note("done"))
            until(lambda: len(seen) == 5 and not mock.backlog("orders", "g"))
            assert "in until" not in (stacks := producer._scheduler.describe_tasks())
            assert "in receive" in stacks
        print(len(bodies("forwarded")))
    """
    assert run_with_gevent(order, source) == "10\n"


def test_waiting_greenlets_take_no_descriptors_and_can_be_killed():
    source = """
        options = patient | {"load_external": True, "buffer": {"max_messages": 1}}
        with rmqcore.Producer(**options) as producer:
            mock.inject("SendMessage", delay=ever)
            before = len(os.listdir("/proc/self/fd"))
            senders = [gevent.spawn(producer.send, hello) for _ in range(500)]
            until(lambda: producer.statistics().waiting_messages == 499)
            assert len(os.listdir("/proc/self/fd")) < before + 10
            gevent.killall(senders[100:])
            with gevent.Timeout(0.01, False):
                producer.send(hello)
            mock.clear_faults()
            gevent.joinall(senders[:100], raise_error=True)
            # A native thread may use the client too.
            gevent.get_hub().threadpool.apply(lambda: (producer.send(hello), producer.flush()))
        print(len(bodies("orders")))
    """
    assert run_with_gevent(ORDERS["patch first"], source) == "101\n"


@pytest.mark.parametrize("where", ["hub", "listener", "dispatcher"])
def test_a_signal_handlers_exit_flushes_whichever_greenlet_it_lands_in(mock_cluster, where):
    source = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        terminate = lambda *_: signal.raise_signal(signal.SIGTERM)
        producer = rmqcore.Producer(load_external=True)
        producer.start()
        for _ in range(20):
            producer.submit(rmqcore.Message("orders", "hello", message_group="one at a time"))
        if where == "hub":
            gevent.get_hub().loop.run_callback(terminate)
        elif where == "listener":
            rmqcore.PushConsumer(
                load_external=True, group="g", topic="orders", consumption_thread_count=1,
                listener=terminate, log_level="off",
            ).start()
        else:
            producer._runtime.completions.then(terminate)
        producer.wait_closed()
    """
    mock_cluster.inject("SendMessage", delay=timedelta(milliseconds=10))
    run_with_gevent(ORDERS["patch first"], source, "", where=where)
    assert len(mock_cluster.messages("orders")) == 20


def test_a_forked_child_leaves_its_parents_greenlets_alone(mock_cluster):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with rmqcore.Producer(load_external=True) as parent:
            if (child := os.fork()) == 0:
                own = rmqcore.Producer(load_external=True)
                own.start()
                for _ in range(100):
                    own.send(hello)
                own.submit(hello)
                own.close(), os._exit(0)
            while os.waitpid(child, os.WNOHANG) == (0, 0):
                parent.send(rmqcore.Message("parent", "hello"))
                parent.submit(rmqcore.Message("parent", "hello")).result()
    """
    run_with_gevent(ORDERS["patch first"], source, "")
    assert len(mock_cluster.messages("orders")) == 101


@pytest.mark.parametrize(
    ("early", "late"),
    [("", "monkey.patch_all()"), ("monkey.patch_all(thread=False)", "")],
    ids=["patch after the start", "threads not patched"],
)
def test_clients_that_have_native_threads_still_work(early, late):
    """Gunicorn's gevent worker patches after its `post_fork` hook."""
    source = f"""
        heard = []
        producer = rmqcore.Producer(load_external=True)
        options = dict(load_external=True, topic="orders", listener=heard.append)
        first = rmqcore.PushConsumer(**options, group="first")
        producer.start(), first.start()
        {late}
        with rmqcore.PushConsumer(**options, group="second") as second:
            second.register("custom.n", str.isdigit)
            second.set("custom.n", 1)
            mock.inject("SendMessage", delay=timedelta(milliseconds=100))
            producer.send(hello)
            producer.submit(hello).result()
            producer.submit(hello).add_done_callback(heard.append)
            until(lambda: len(heard) == 7)
        first.close(), producer.close()
    """
    run_with_gevent(f"from gevent import monkey\n{early}\n{IMPORT}", source)
