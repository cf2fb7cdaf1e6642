import asyncio
import inspect
import socket

import pytest

pytest.register_assert_rewrite("support")

from support import Api, Gateway  # noqa: E402


def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(*(pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters)))
    return True


@pytest.fixture(params=["blocking", "aio"])
def api(request):
    return Api(request.param)


@pytest.fixture
def gateway():
    started = Gateway()
    yield started
    started.stop()


@pytest.fixture
def silent():
    """A socket that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def offline(silent):
    return {"endpoints": f"127.0.0.1:{silent.getsockname()[1]}", "ssl_enabled": False}
