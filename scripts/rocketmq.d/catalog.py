"""Turns topic and group specs into the configurations that a broker takes."""

import re
from dataclasses import dataclass, field
from pathlib import Path

PERMISSIONS = {"read": 4, "write": 2, "read-write": 6}
NAME = r"([\w%-]+?)(?:(\d+)\.\.(\d+))?"
TOPIC = NAME + r"(?::(NORMAL|FIFO|DELAY|TRANSACTION|PRIORITY|LITE)(?::([1-9]\d{0,2}))?)?"
GROUP = NAME + r"(:fifo)?(:retries)?(?::lite=([\w-]+)(?::(exclusive|wildcard))?)?"
LITE_MODELS = {
    None: {},
    "exclusive": {"+lite.sub.model": "Exclusive"},
    "wildcard": {"+lite.sub.wildcard": "true"},
}
NAME_HINT = "with a NAME of letters, digits, %, _ and -, which may end in a range such as 1..9"


class BadSpec(Exception):
    pass


@dataclass
class Topic:
    name: str
    type: str = "NORMAL"
    queues: int = 1
    permission: str = "read-write"
    attributes: dict[str, str] = field(default_factory=dict)

    def config(self) -> dict[str, object]:
        attributes = {"message.type": self.type} | self.attributes
        return {
            "topicName": self.name,
            "readQueueNums": self.queues,
            "writeQueueNums": self.queues,
            "perm": PERMISSIONS[self.permission],
            # A request spells attributes as changes.
            "attributes": {f"+{key}": value for key, value in attributes.items()},
        }


@dataclass
class Group:
    name: str
    fifo: bool
    retries: bool
    lite_parent: str | None
    lite_model: str | None

    def config(self) -> dict[str, object]:
        config: dict[str, object] = {"groupName": self.name, "consumeMessageOrderly": self.fifo}
        if self.retries:
            policy = {"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [1000] * 3}}
            config |= {"retryMaxTimes": 2, "groupRetryPolicy": policy}
        if self.lite_parent:
            parent = {"+lite.bind.topic": self.lite_parent}
            config["attributes"] = parent | LITE_MODELS[self.lite_model]
        return config

    def topics(self) -> list[Topic]:
        # Admin calls find a group's brokers by the route of its retry topic. The dead-letter topic
        # is made now, so that a consumer can subscribe before the first dead letter.
        prefixes = ["%RETRY%", "%DLQ%"] if self.retries else ["%RETRY%"]
        return [Topic(prefix + self.name) for prefix in prefixes]


def _names(match: re.Match[str]) -> list[str]:
    stem, first, last = match.group(1, 2, 3)
    if not first:
        return [stem]
    if not 0 <= int(last) - int(first) < 10_000:
        raise BadSpec(f"bad range in '{match[0]}': it must count up, to at most 10,000 names")
    return [f"{stem}{number}" for number in range(int(first), int(last) + 1)]


def parse_topics(spec: str) -> list[Topic]:
    if not (match := re.fullmatch(TOPIC, spec, re.ASCII)):
        raise BadSpec(
            f"bad topic '{spec}': expected NAME[:TYPE[:QUEUES]], {NAME_HINT}, a TYPE of NORMAL, "
            "FIFO, DELAY, TRANSACTION, PRIORITY or LITE, and 1 to 999 QUEUES"
        )
    return [Topic(name, match[4] or "NORMAL", int(match[5] or 4)) for name in _names(match)]


def parse_groups(spec: str) -> list[Group]:
    if not (match := re.fullmatch(GROUP, spec, re.ASCII)):
        shape = "NAME[:fifo][:retries][:lite=TOPIC[:exclusive|:wildcard]]"
        raise BadSpec(f"bad group '{spec}': expected {shape}, {NAME_HINT}")
    fifo, retries, lite, model = match.group(4, 5, 6, 7)
    return [Group(name, bool(fifo), bool(retries), lite, model) for name in _names(match)]


def read_catalog(path: Path) -> tuple[list[Topic], list[Group]]:
    topics: list[Topic] = []
    groups: list[Group] = []
    suites = ["@"]  # Fails as a name, until a `suites` line replaces it.

    def each_suite(spec: str) -> list[str]:
        return [spec.replace("@", suite) for suite in suites] if "@" in spec else [spec]

    for number, line in enumerate(path.read_text().splitlines(), 1):
        try:
            match line.partition("#")[0].split():
                case []:
                    pass
                case ["suites", *names]:
                    suites = names
                case ["topic", spec]:
                    topics += [topic for one in each_suite(spec) for topic in parse_topics(one)]
                case ["group", spec]:
                    groups += [group for one in each_suite(spec) for group in parse_groups(one)]
                case _:
                    raise BadSpec("expected 'topic SPEC', 'group SPEC' or 'suites NAME...'")
        except BadSpec as error:
            raise BadSpec(f"{path}:{number}: {error}") from error
    return topics, groups
