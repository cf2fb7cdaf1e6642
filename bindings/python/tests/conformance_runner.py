"""Plays the steps of tests/conformance to the public API."""

import contextlib
import logging
import signal
import sys
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from datetime import timedelta
from typing import Any, cast

import rmqcore
from rmqcore import ConsumeResult, Message, ReceivedMessage
from rmqcore.testing import MockCluster

HOUR = timedelta(hours=1)
RESULTS: dict[str, rmqcore.ListenerResult] = {
    "success": ConsumeResult.SUCCESS,
    "failure": ConsumeResult.FAILURE,
    "dead-letter": ConsumeResult.DEAD_LETTER,
    "retry": rmqcore.RetryAfter(HOUR),
    "suspend": rmqcore.Suspend(HOUR),
}


def as_dict(fields: list[str]) -> dict[str, str]:
    return dict(zip(fields[::2], fields[1::2], strict=True))


def duration(milliseconds: str) -> timedelta:
    return timedelta(milliseconds=int(milliseconds))


def bodies(messages: Iterable[ReceivedMessage]) -> list[str]:
    return [each.body.decode() for each in messages]


def attempts(messages: Iterable[ReceivedMessage]) -> list[str]:
    return [f"{each.body.decode()}@{each.delivery_attempt}" for each in messages]


def outcome(sent: Future[rmqcore.SendReceipt]) -> str:
    failure = sent.exception()
    return "sent" if failure is None else str(cast(rmqcore.Error, failure).code)


def throwing_hook(message: object) -> Generator[None, object, None]:
    raise RuntimeError("the hook throws")
    yield


@contextlib.contextmanager
def ctrl_c_after(milliseconds: str) -> Iterator[None]:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, int(milliseconds) / 1000)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class Runner:
    builder: rmqcore.ConfigBuilder
    config: rmqcore.Config
    client: rmqcore.Session | None = None
    mock: MockCluster
    producer: rmqcore.Producer
    consumer: rmqcore.SimpleConsumer | rmqcore.PushConsumer

    def __init__(self, owned: contextlib.ExitStack) -> None:
        self.owned = owned
        self.submitted: list[Future[rmqcore.SendReceipt]] = []
        self.received: list[ReceivedMessage] = []
        self.heard: list[ReceivedMessage] = []

    @property
    def simple(self) -> rmqcore.SimpleConsumer:
        assert isinstance(self.consumer, rmqcore.SimpleConsumer)
        return self.consumer

    def start(self, client: rmqcore.Session) -> None:
        self.owned.callback(client.abort)
        client.start()

    def listen(self, message: ReceivedMessage) -> rmqcore.ListenerResult:
        earlier = sum(each.body == message.body for each in self.heard)
        self.heard.append(message)
        script = message.body.decode().split(",")
        match script[min(earlier, len(script) - 1)]:
            case "throw":
                raise RuntimeError("the listener throws")
            case "await-close":
                self.consumer.wait_closing()
                return ConsumeResult.SUCCESS
            case result:
                return RESULTS[result]

    def in_force(self) -> rmqcore.Config:
        return self.client.config if self.client else self.config

    def read(self, fields: list[str]) -> str | None:
        match fields:
            case ["get", key]:
                return self.in_force().get(key)
            case ["source", key]:
                return self.in_force().source(key)
        return (self.client.settings() if self.client else self.config.encode_settings()).hex()

    def act(self, fields: list[str]) -> list[str]:
        match fields:
            case ["new", kind]:
                self.client = None
                self.builder = rmqcore.ConfigBuilder(
                    rmqcore.ClientType[kind.upper().replace("-", "_")]
                )
            case ["name", name]:
                self.builder.name(name)
            case ["profile", profile]:
                self.builder.profile(profile)
            case ["set", key, value]:
                self.builder.set(key, value)
            case ["default", key, value]:
                self.builder.set_default(key, value)
            case ["property", key, value]:
                self.builder.set_property(key, value)
            case ["replace-properties", *rest]:
                self.builder.replace_properties(as_dict(rest))
            case ["remove-property", key]:
                self.builder.remove_property(key)
            case ["clear-properties"]:
                self.builder.clear_properties()
            case ["subscribe", topic, "tag", expression]:
                self.builder.subscribe(topic, rmqcore.Filter.tag(expression))
            case ["subscribe", topic, "sql92", expression]:
                self.builder.subscribe(topic, rmqcore.Filter.sql92(expression))
            case ["file", path]:
                self.builder.load_file(path)
            case ["application-file", path]:
                self.builder.load_application_file(path)
            case ["dir", path]:
                self.builder.load_dir(path)
            case ["pairs", origin, *rest]:
                self.builder.load_pairs(origin, as_dict(rest))
            case ["env"]:
                self.builder.load_env()
            case ["external"]:
                self.builder.load_external()
            case ["build"]:
                self.config = self.builder.build()
            case ["client"]:
                self.client = rmqcore.Session(self.config)
            case ["register", key] if self.client:
                self.client.register(key)
            case ["update", key, value] if self.client:
                self.client.set(key, value)
            case ["delete", key] if self.client:
                self.client.delete(key)
            case [step, *_] if "mock" in step:
                return self.act_on_mock(fields)
            case _:
                return self.act_on_clients(fields)
        return []

    def act_on_mock(self, fields: list[str]) -> list[str]:
        match fields:
            case ["mock"]:
                self.mock = self.owned.enter_context(MockCluster())
            case ["use-mock"]:
                self.builder.set("endpoints", self.mock.endpoints)
            case ["mock-topic", name, kind]:
                self.mock.create_topic(name, cast(Any, kind))
            case ["mock-group", name, order, most, backoff]:
                self.mock.create_group(
                    name, fifo=order == "fifo", max_attempts=int(most), backoff=duration(backoff)
                )
            case ["mock-fault", rpc, code, delay, times]:
                self.mock.inject(
                    rpc, rocketmq_code=int(code), delay=duration(delay), times=int(times)
                )
            case ["mock-clear"]:
                self.mock.clear_faults()
            case ["mock-stop"]:
                self.mock.stop_proxy()
            case ["mock-resume"]:
                self.mock.resume_proxy()
            case ["mock-advance", passed]:
                self.mock.advance(duration(passed))
            case ["mock-messages", topic]:
                return bodies(self.mock.messages(topic))
            case ["mock-backlog", topic, group]:
                return bodies(self.mock.backlog(topic, group))
            case _:
                sys.exit(f"unknown step {fields}")
        return []

    def act_on_clients(self, fields: list[str]) -> list[str]:
        hooks = [throwing_hook] if fields[1:] == ["throwing-hook"] else []
        match fields:
            case ["producer", *_]:
                self.producer = rmqcore.Producer(self.builder.build(), hooks=hooks)
                self.start(self.producer)
            case ["simple-consumer"]:
                self.consumer = rmqcore.SimpleConsumer(self.builder.build())
                self.start(self.consumer)
            case ["push-consumer", *_]:
                config = self.builder.build()
                self.consumer = rmqcore.PushConsumer(config, listener=self.listen, hooks=hooks)
                self.start(self.consumer)
            case ["send", topic, body]:
                self.producer.send(Message(topic, body))
            case ["send", topic, body, group]:
                self.producer.send(Message(topic, body, message_group=group))
            case ["send-within", limit, topic, body]:
                with ctrl_c_after(limit):
                    self.producer.send(Message(topic, body))
            case ["submit", topic, body]:
                self.submitted.append(self.producer.submit(Message(topic, body)))
            case ["flush"]:
                self.producer.flush()
            case ["results"]:
                submitted, self.submitted = self.submitted, []
                return [outcome(each) for each in submitted]
            case ["receive", count]:
                self.received = self.simple.receive(int(count))
                return attempts(self.received)
            case ["receive-within", limit]:
                with ctrl_c_after(limit):
                    return attempts(self.simple.receive(1))
            case ["ack"]:
                self.simple.ack_many(self.received)
            case ["heard"]:
                return attempts(self.heard)
            case ["health", role]:
                return [getattr(self, role).health().status.name.lower()]
            case ["close", role]:
                getattr(self, role).close()
            case _:
                sys.exit(f"unknown step {fields}")
        return []

    def answer(self, fields: list[str]) -> str:
        try:
            if fields[0] in ("get", "source", "settings"):
                value = self.read(fields)
                return "none" if value is None else f"ok\t{value}"
            return "\t".join(["ok", *self.act(fields)])
        except KeyboardInterrupt:
            return "cancelled"
        except rmqcore.Error as error:
            message = str(error).replace("\n", "\\n")
            return f"error\t{error.code}\t{error.rocketmq_code or 0}\t{message}"


if __name__ == "__main__":
    # The cases provoke warnings.
    logging.getLogger("rmqcore").addHandler(logging.NullHandler())
    with contextlib.ExitStack() as stack:
        runner = Runner(stack)
        for line in sys.stdin.buffer:
            answer = runner.answer(line.decode().removesuffix("\n").split("\t"))
            sys.stdout.buffer.write(f"{answer}\n".encode())
            sys.stdout.buffer.flush()
