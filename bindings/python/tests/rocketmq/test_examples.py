import os
import signal
import subprocess
import sys

from support import (
    PATIENCE,
    REPOSITORY,
    SDK,
    build_package,
    install,
    manual_code,
    run,
    without_the_checkout,
)

EXAMPLES = SDK / "examples"


def variables(topic, group):
    return {
        "ROCKETMQ_ENDPOINTS": os.environ["RMQ_TEST_ENDPOINT"],
        "ROCKETMQ_TLS_CA_FILE": os.environ["RMQ_TEST_CA_FILE"],
        "ROCKETMQ_REQUEST_TIMEOUT": "20s",
        "ROCKETMQ_STARTUP_TIMEOUT": "40s",
        "ROCKETMQ_TOPIC": topic,
        "ROCKETMQ_GROUP": group,
    }


def send_and_consume_until_ctrl_c(python, example, **place):
    message_id = run(python, EXAMPLES / "send.py", **place).stdout.split()[1]
    command = ["env", "--default-signal=INT", python, EXAMPLES / f"{example}.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **place) as child:
        try:
            assert f"{message_id} b'hello'\n" in child.stdout
            child.send_signal(signal.SIGINT)
            assert child.wait(PATIENCE) == 0
        finally:
            child.kill()


def test_the_installed_package_sends_and_receives(tmp_path):
    python = install(tmp_path / "venv", "--no-index", build_package(tmp_path, "wheel"))
    environment = without_the_checkout() | variables("python-normal-5", "python-group-10")
    send_and_consume_until_ctrl_c(python, "receive", env=environment, cwd=tmp_path)


def test_the_asyncio_example_consumes():
    environment = os.environ | variables("pyasync-normal-5", "pyasync-group-10")
    send_and_consume_until_ctrl_c(sys.executable, "push_asyncio", env=environment)


def test_the_dynamic_config_example_follows_its_key():
    environment = os.environ | {"RMQ_ENDPOINT": os.environ["RMQ_TEST_ENDPOINT"]}
    example = EXAMPLES / "dynamic_config.py", REPOSITORY / "examples/config"
    refusal, change = run(sys.executable, *example, env=environment).stdout.splitlines()
    assert refusal.startswith("refused:")
    assert change == "custom.discount-rate went from 0.1 to 0.2"


def test_the_manuals_code_runs():
    names = {
        "localhost:8081": os.environ["RMQ_TEST_ENDPOINT"],
        '"orders"': '"pyasync-normal-6"',
        '"payments"': '"pyasync-transaction-3"',
        '"order-workers"': '"pyasync-group-12"',
    }
    source = manual_code(names)
    output = run(sys.executable, "-W", "error", "-c", source, cwd=REPOSITORY).stdout
    assert "b'hello'" in output
