"""A RocketMQ cluster in memory, for tests. Under pytest, the fixture `mock_cluster` gives one."""

import ctypes
from datetime import timedelta
from typing import Literal

from . import _abi as abi
from ._config import milliseconds
from ._messages import ReceivedMessage, take_batch
from ._native import Handle, call, lib, read, signed, text, uint32, unsigned

__all__ = ["MockCluster"]

_MessageType = Literal["", "normal", "fifo", "delay", "transaction", "lite", "priority"]


class MockCluster:
    """A running cluster on a loopback port. A `with` block ends it; close its clients first.

    Topics and groups appear when they are first used. Everywhere, zero means the default.
    """

    endpoints: str
    """The value for a client's `endpoints`, and for a pull consumer's `pull.endpoints` too."""

    def __init__(
        self, *, brokers: int = 0, auto_create: bool = True, port: int = 0, max_bytes: int = 0
    ) -> None:
        """Without `auto_create`, a topic must be created. Past `max_bytes` old messages expire."""
        options = abi.rmq_mock_options_t(
            size=ctypes.sizeof(abi.rmq_mock_options_t),
            flags=0 if auto_create else abi.RMQ_MOCK_NO_AUTO_CREATE,
            brokers=uint32("brokers", brokers),
            port=uint32("port", port),
            max_bytes=unsigned("max_bytes", max_bytes, 64),
        )
        self._handle = Handle(lib.rmq_mock_release, lib.rmq_mock_start, options)
        self.endpoints = read(lib.rmq_mock_get_endpoints, self._handle.value).decode()

    def __enter__(self) -> "MockCluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def environ(self) -> dict[str, str]:
        """The variables that bring a client which loads the environment to this cluster."""
        return {
            "ROCKETMQ_ENDPOINTS": self.endpoints,
            "ROCKETMQ_PULL_ENDPOINTS": self.endpoints,
            "ROCKETMQ_SSL_ENABLED": "false",
        }

    def create_topic(self, name: str, message_type: _MessageType = "", *, queues: int = 0) -> None:
        """Declares a topic that takes one type of message, with `queues` on each broker."""
        topic = abi.rmq_mock_topic_t(
            size=ctypes.sizeof(abi.rmq_mock_topic_t),
            queues=uint32("queues", queues),
            message_type=text(message_type),
        )
        call(lib.rmq_mock_create_topic, self._handle.value, text(name), topic)

    def create_group(
        self,
        name: str,
        *,
        fifo: bool = False,
        exclusive: bool = False,
        max_attempts: int = 0,
        backoff: timedelta = timedelta(0),
    ) -> None:
        """Declares a consumer group, or changes it. Clients learn of it when they connect.

        `backoff` is one wait before every retry, in place of a stock broker's steps.
        """
        group = abi.rmq_mock_group_t(
            size=ctypes.sizeof(abi.rmq_mock_group_t),
            flags=(abi.RMQ_MOCK_GROUP_FIFO if fifo else 0)
            | (abi.RMQ_MOCK_GROUP_EXCLUSIVE if exclusive else 0),
            max_attempts=uint32("max_attempts", max_attempts),
            backoff_ms=uint32("backoff", milliseconds(backoff)),
        )
        call(lib.rmq_mock_create_group, self._handle.value, text(name), group)

    def messages(self, topic: str) -> list[ReceivedMessage]:
        """What a topic holds, in the order stored, and then what is delayed.

        Dead letters are in the topic `%DLQ%GROUP`.
        """
        return self.backlog(topic, "")

    def backlog(self, topic: str, group: str) -> list[ReceivedMessage]:
        """The messages that a group has not acked, dead-lettered, committed or filtered out."""
        return take_batch(lib.rmq_mock_get_messages, self._handle.value, text(topic), text(group))

    def advance(self, duration: timedelta) -> None:
        """Moves the cluster's clock on, for delays, retries and checks. Clients' timers stay."""
        passed_ms = unsigned("duration", milliseconds(duration), 64)
        call(lib.rmq_mock_advance, self._handle.value, passed_ms)

    def inject(
        self,
        rpc: str,
        *,
        topic: str = "",
        rocketmq_code: int = 0,
        delay: timedelta = timedelta(0),
        lose_reply: bool = False,
        times: int = 0,
    ) -> None:
        """Has an RPC such as `SendMessage` wait, and then fail with a code or lose its reply.

        Without `times`, that lasts until `clear_faults`.
        """
        fault = abi.rmq_mock_fault_t(
            size=ctypes.sizeof(abi.rmq_mock_fault_t),
            flags=abi.RMQ_MOCK_FAULT_LOSE_REPLY if lose_reply else 0,
            rpc=text(rpc),
            topic=text(topic),
            rocketmq_code=signed("rocketmq_code", rocketmq_code, 32),
            times=uint32("times", times),
            delay_ms=unsigned("delay", milliseconds(delay), 64),
        )
        call(lib.rmq_mock_inject, self._handle.value, fault)

    def clear_faults(self) -> None:
        """Removes all faults, and lets the RPCs that they delay go on."""
        call(lib.rmq_mock_clear_faults, self._handle.value)

    def stop_proxy(self) -> None:
        """Takes the proxy down. Messages and the groups' progress stay."""
        call(lib.rmq_mock_stop_proxy, self._handle.value)

    def resume_proxy(self) -> None:
        """Brings the proxy back, on the same port."""
        call(lib.rmq_mock_resume_proxy, self._handle.value)

    def restart_proxy(self) -> None:
        """Stops and resumes, so that every client must reconnect."""
        self.stop_proxy()
        self.resume_proxy()

    def close(self) -> None:
        """Ends the cluster, and frees its port."""
        self._handle.release()
