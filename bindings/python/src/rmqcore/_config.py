"""Building and reading configurations."""

import ctypes
import enum
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from . import _abi as abi
from ._errors import Error, InvalidArgumentError
from ._native import USER_AGENT, Function, Handle, call, lib, pairs, read, text
from ._options import Options
from ._values import Filter, Option, Path, Unpack, Value, as_filter


class ClientType(enum.Enum):
    """Which client a configuration is for."""

    PRODUCER = abi.RMQ_CLIENT_PRODUCER
    SIMPLE_CONSUMER = abi.RMQ_CLIENT_SIMPLE_CONSUMER
    PUSH_CONSUMER = abi.RMQ_CLIENT_PUSH_CONSUMER
    PULL_CONSUMER = abi.RMQ_CLIENT_PULL_CONSUMER


class ConfigDiagnostic(TypedDict):
    """An error or a warning about a configuration."""

    message: str
    key: str | None
    file: str | None
    line: int | None


class ConfigReport(TypedDict):
    """What `ConfigBuilder.check` found."""

    errors: list[ConfigDiagnostic]
    warnings: list[ConfigDiagnostic]
    notices: list[ConfigDiagnostic]


def milliseconds(duration: timedelta) -> int:
    """Rounds up, so that a short time does not become zero."""
    return -(-duration // timedelta(milliseconds=1))


def positive_milliseconds(name: str, duration: timedelta) -> int:
    """To the core, zero means the default."""
    if duration <= timedelta(0):
        raise InvalidArgumentError(f"`{name}` must be longer than zero")
    return milliseconds(duration)


def format_value(value: object) -> str:
    """The text that a file would have for a `Value`."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, timedelta):
        return f"{milliseconds(value)}ms"
    if isinstance(value, Sequence) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    raise TypeError(f"a configuration value cannot be of type {type(value).__name__}")


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, format_value(value)


def duration_seconds(config: int, key: str) -> float:
    found = ctypes.c_uint64()
    call(lib.rmq_config_get_duration_ms, config, text(key), found)
    return found.value / 1000


class Config:
    """The values of one client, with their origins. It never changes."""

    def __init__(self, _handle: Handle, /) -> None:
        """Use `ConfigBuilder.build`."""
        self._handle = _handle

    @property
    def client_type(self) -> ClientType:
        found = ctypes.c_uint32()
        call(lib.rmq_config_get_client_type, self._handle.value, found)
        return ClientType(found.value)

    def get(self, key: str) -> str | None:
        """The value of a key in any spelling, or None if it has none. A secret is masked."""
        return self._look_up(lib.rmq_config_get, key)

    def source(self, key: str) -> str | None:
        """Where the value of a key came from, such as a file and line."""
        return self._look_up(lib.rmq_config_get_source, key)

    def to_dict(self) -> dict[str, Any]:
        """Every value with its origin, and the warnings, as in `rmqctl config show --json`."""
        return dict(json.loads(read(lib.rmq_config_to_json, self._handle.value)))

    def encode_settings(self) -> bytes:
        """The protobuf `Settings` that such a client sends."""
        return read(lib.rmq_config_encode_settings, self._handle.value, USER_AGENT)

    def _look_up(self, function: Function, key: str) -> str | None:
        try:
            return read(function, self._handle.value, text(key)).decode()
        except Error as error:
            if error.code == abi.RMQ_ERR_NO_VALUE:
                return None
            raise


class ConfigBuilder:
    """Puts a `Config` together. It reads no file or variable unless told to. Calls chain."""

    def __init__(self, client_type: ClientType) -> None:
        self._handle = Handle(lib.rmq_builder_release, lib.rmq_builder_new, client_type.value)

    def _call(self, function: Function, *arguments: object) -> "ConfigBuilder":
        call(function, self._handle.value, *arguments)
        return self

    def name(self, name: str) -> "ConfigBuilder":
        """Names the instance, so that `producers.<name>.` or `consumers.<name>.` keys apply."""
        return self._call(lib.rmq_builder_set_name, text(name))

    def profile(self, profile: str) -> "ConfigBuilder":
        """Chooses the profile, in place of ROCKETMQ_PROFILE."""
        return self._call(lib.rmq_builder_set_profile, text(profile))

    def set(self, key: str, value: Value) -> "ConfigBuilder":
        """Sets a key, above files and the environment."""
        return self._call(lib.rmq_builder_set, text(key), text(format_value(value)))

    def set_default(self, key: str, value: Value) -> "ConfigBuilder":
        """Sets a key, below files and the environment."""
        return self._call(lib.rmq_builder_set_default, text(key), text(format_value(value)))

    def options(self, **options: Unpack[Options]) -> "ConfigBuilder":
        """`set` by keyword. A mapping gives dotted keys, and None sets nothing.

        `subscriptions` maps topics to filters.
        """
        if isinstance(subscriptions := options.get("subscriptions"), Mapping):
            del options["subscriptions"]
            for topic, given in subscriptions.items():
                self.subscribe(topic, given if isinstance(given, Filter) else format_value(given))
        for key, value in flatten(options):
            self.set(key, value)
        return self

    def set_property(self, key: str, value: str) -> "ConfigBuilder":
        """Sets a client property. A call that fails changes nothing."""
        return self._call(lib.rmq_builder_set_property, text(key), text(value))

    def replace_properties(self, properties: Mapping[str, str]) -> "ConfigBuilder":
        """Replaces all client properties set in code. A call that fails changes nothing."""
        return self._call(lib.rmq_builder_replace_properties, *pairs(properties))

    def remove_property(self, key: str) -> "ConfigBuilder":
        """Removes a client property set in code."""
        return self._call(lib.rmq_builder_remove_property, text(key))

    def clear_properties(self) -> "ConfigBuilder":
        """Removes all client properties set in code."""
        return self._call(lib.rmq_builder_clear_properties)

    def subscribe(self, topic: str, filter: Filter | str = "*") -> "ConfigBuilder":
        """Subscribes a consumer to a topic."""
        chosen = as_filter(filter)
        kind, expression = chosen.type.value, text(chosen.expression)
        return self._call(lib.rmq_builder_subscribe, text(topic), kind, expression)

    def load_file(self, path: Path) -> "ConfigBuilder":
        """Adds a .properties or YAML file. Files are read by `build`."""
        return self._call(lib.rmq_builder_load_file, text(os.fsencode(path)))

    def load_application_file(self, path: Path) -> "ConfigBuilder":
        """Adds an application's own file, of which only the keys under `rocketmq.` are read."""
        return self._call(lib.rmq_builder_load_application_file, text(os.fsencode(path)))

    def load_dir(self, path: Path) -> "ConfigBuilder":
        """Adds a directory: its `client` file, the role's file, and those of the profile."""
        return self._call(lib.rmq_builder_load_dir, text(os.fsencode(path)))

    def load_pairs(self, origin: str, values: Mapping[str, Option]) -> "ConfigBuilder":
        """Adds a framework's settings, flat or nested, as if they were a file called `origin`."""
        return self._call(lib.rmq_builder_load_pairs, text(origin), *pairs(dict(flatten(values))))

    def load_env(self, environ: Mapping[str, str] | None = None) -> "ConfigBuilder":
        """Adds the ROCKETMQ_* variables of the process, or of `environ` in its place."""
        variables = (None, 0) if environ is None else pairs(environ)
        return self._call(lib.rmq_builder_load_env, *variables)

    def load_external(self, environ: Mapping[str, str] | None = None) -> "ConfigBuilder":
        """`load_env`, and the directory that ROCKETMQ_CONFIG_DIR names."""
        variables = (None, 0) if environ is None else pairs(environ)
        return self._call(lib.rmq_builder_load_external, *variables)

    def check(self) -> ConfigReport:
        """Reads the files, and lists every problem instead of raising."""
        problems: ConfigReport = json.loads(read(lib.rmq_builder_check, self._handle.value))
        return problems

    def build(self) -> Config:
        """Reads the files. A `ConfigError` lists every error. The builder stays usable."""
        return Config(Handle(lib.rmq_config_release, lib.rmq_builder_build, self._handle.value))
