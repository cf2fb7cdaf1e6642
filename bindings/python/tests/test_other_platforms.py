"""What Windows and macOS run in place of Linux's calls, tried on Linux."""

from concurrent import futures
from datetime import timedelta

import pytest
from support import SDK, run, script

import rmqcore


def test_clients_work_without_epoll_add_reader_or_interrupted_waits():
    source = """
        import asyncio, runpy, select, sys
        def refuse(*_):
            raise NotImplementedError
        asyncio.SelectorEventLoop.add_reader = refuse
        # asyncio keeps the one that it has.
        del select.epoll
        sys.platform = "other"
        runpy.run_path(smoke, run_name="__main__")
    """
    result = run(*script(source, smoke=str(SDK / "tests/platforms/smoke.py")))
    assert (result.stdout[:7], result.stderr) == ("Python ", "")


def test_a_future_still_times_out_where_waits_are_short(mock_cluster, monkeypatch):
    monkeypatch.setattr("rmqcore._futures.SIGNALS_END_WAITS", False)
    mock_cluster.inject("SendMessage", delay=timedelta(hours=1))
    with rmqcore.Producer(load_external=True) as producer:
        future = producer.submit(rmqcore.Message("orders", "hello"))
        for wait, seconds in [(future.result, 0), (future.exception, 0.12)]:
            with pytest.raises(futures.TimeoutError):
                wait(seconds)
        mock_cluster.clear_faults()
        assert future.exception() is None
