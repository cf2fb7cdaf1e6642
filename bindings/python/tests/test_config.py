import copy
import pickle
from datetime import timedelta

import pytest
from support import REPOSITORY

import rmqcore
from rmqcore import ClientType, ConfigBuilder, Filter


def test_keywords_take_python_values(offline, tmp_path):
    config = (
        ConfigBuilder(ClientType.PRODUCER)
        .options(
            **offline,
            request_timeout=timedelta(seconds=0.5),
            send_timeout=timedelta(microseconds=1),
            topics=["orders", "refunds"],
            max_attempts=5,
            namespace=None,
            buffer={"max_messages": 4},
            properties={"my_app": "订单"},
            custom={"rate": 0.25, "folder": tmp_path},
        )
        .build()
    )
    expected = {
        "ssl-enabled": "false",
        "request-timeout": "500ms",
        "send-timeout": "1ms",
        "topics": "orders,refunds",
        "max-attempts": "5",
        "access-key": None,
        "buffer.max-messages": "4",
        "properties.my_app": "订单",
        "custom.rate": "0.25",
        "custom.folder": str(tmp_path),
    }
    assert {key: config.get(key) for key in expected} == expected
    assert config.to_dict()["properties"] == {"my_app": "订单"}
    assert config.client_type is ClientType.PRODUCER


def test_subscriptions_take_tags_and_filters(offline):
    wanted = {"orders": "paid || shipped", "refunds": Filter.sql92("amount > 100")}
    config = rmqcore.SimpleConsumer(**offline, group="g", subscriptions=wanted).config
    assert config.get("subscriptions.orders.expression") == "paid || shipped"
    assert config.get("subscriptions.refunds.type") == "sql92"


def test_a_client_reads_the_environment_only_when_told(offline, monkeypatch):
    monkeypatch.setenv("ROCKETMQ_CONFIG_DIR", str(REPOSITORY / "examples/config"))
    monkeypatch.setenv("ROCKETMQ_REQUEST_TIMEOUT", "7s")
    assert rmqcore.Producer(**offline).config.get("request-timeout") == "3s"
    config = rmqcore.Producer(**offline, load_external=True).config
    assert config.get("request-timeout") == "7s"
    assert "producer.properties" in config.source("max-attempts")


def test_a_given_environment_stands_in_even_when_empty(offline, monkeypatch):
    monkeypatch.setenv("ROCKETMQ_MAX_ATTEMPTS", "9")
    for environ, expected in [(None, "9"), ({}, None), ({"ROCKETMQ_MAX_ATTEMPTS": "4"}, "4")]:
        builder = ConfigBuilder(ClientType.PRODUCER).options(**offline).load_env(environ)
        assert builder.build().get("max-attempts") == expected


def test_nested_settings_load_as_a_file(offline):
    settings = {"rocketmq": {"producer": {"max_attempts": 7}}}
    builder = ConfigBuilder(ClientType.PRODUCER).options(**offline)
    config = builder.load_pairs("settings.py", settings).build()
    assert config.get("max-attempts") == "7"
    assert "settings.py" in config.source("max-attempts")


def test_check_lists_problems_with_their_places(offline, tmp_path):
    file = tmp_path / "订单.properties"
    file.write_text("\nmax-attempts=many\n")
    builder = ConfigBuilder(ClientType.PRODUCER).options(**offline).load_file(file)
    [problem] = builder.check()["errors"]
    assert (problem["file"], problem["line"]) == (str(file), 2)
    assert set(problem) == set(rmqcore.ConfigDiagnostic.__annotations__)


def test_check_names_the_active_profile(offline, tmp_path):
    file = tmp_path / "application.properties"
    file.write_text("spring.profiles.active=prod\nrocketmq.max-attempts=2\n")
    builder = ConfigBuilder(ClientType.PRODUCER).options(**offline).load_file(file)
    assert "prod" in builder.check()["notices"][0]["message"]


def test_a_long_value_is_read_whole(offline):
    value = "é" * 20_000
    assert rmqcore.Producer(**offline, custom={"long": value}).config.get("custom.long") == value


def test_mistakes_in_making_a_client_are_named(offline):
    config = ConfigBuilder(ClientType.PRODUCER).options(**offline).build()

    async def listener(message):
        pass

    for kind, text, make in [
        (rmqcore.ConfigError, "max-attempts", lambda: rmqcore.Producer(**offline, max_atempts=1)),
        (TypeError, "of type bytes", lambda: rmqcore.Producer(endpoints=b"localhost:1")),
        (TypeError, "not str", lambda: rmqcore.Producer("localhost:1")),
        (TypeError, "not both", lambda: rmqcore.Producer(config, max_attempts=1)),
        (TypeError, "needs a Config", lambda: rmqcore.Session(**offline)),
        (ValueError, "PRODUCER", lambda: rmqcore.SimpleConsumer(config)),
        (TypeError, "rmqcore.aio", lambda: rmqcore.PushConsumer(listener=listener)),
        (TypeError, "rmqcore.aio", lambda: rmqcore.Session(config).on_event(listener)),
        (TypeError, "cannot be copied", lambda: copy.deepcopy(config)),
    ]:
        with pytest.raises(kind, match=text):
            make()


def test_an_error_keeps_its_codes_through_pickle(offline):
    with pytest.raises(rmqcore.InvalidPropertiesError) as refused:
        rmqcore.Producer(**offline, properties={"1st": "x"})
    with pytest.raises((TimeoutError, ConnectionError)) as late:
        rmqcore.Producer(**offline, startup_timeout="50ms").start()
    assert (refused.value.rocketmq_code, refused.value.retriable) == (40021, False)
    assert (late.value.rocketmq_code, late.value.retriable) == (None, True)
    for error in (refused.value, late.value):
        loaded = pickle.loads(pickle.dumps(error))
        assert (type(loaded), str(loaded), vars(loaded)) == (type(error), str(error), vars(error))


def test_credentials_do_not_print_their_secrets():
    assert "hush" not in repr(rmqcore.Credentials("app", "hush", "hush-token"))
