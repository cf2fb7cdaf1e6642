"""The commands of scripts/rocketmq that talk to the running nodes.

The script names them in the environment: NAMESRV is a port, BROKERS and PROXIES are lists of
NAME=PORT, and ACL is empty unless requests must be signed.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from catalog import PERMISSIONS, BadSpec, Group, Topic, parse_groups, parse_topics, read_catalog
from remoting import Failure, Node, Request, TopicNotFound, decode

# On every broker, so its route shows which of them are registered.
PROBE = Topic("server-ready")
# The brokers' own topic, without which a proxy exits. A broker that was up before the name server
# registers it ten seconds late.
CLUSTER = Topic("DefaultCluster")
ROUTE_SECONDS = 90


def nodes(variable: str) -> list[Node]:
    credentials = ("admin", "admin-secret") if os.environ["ACL"] else None
    pairs = (pair.split("=") for pair in os.environ[variable].split())
    return [Node(name, int(port), credentials) for name, port in pairs]


NAMESRV = Node("namesrv", int(os.environ["NAMESRV"]))
BROKERS, PROXIES = nodes("BROKERS"), nodes("PROXIES")


def await_routes(topics: list[Topic], brokers: list[Node]) -> None:
    deadline = time.monotonic() + ROUTE_SECONDS
    # The name server comes first, because a proxy caches a miss.
    for node in [NAMESRV, *PROXIES]:
        for topic in topics:
            while problem := route_problem(node, topic, brokers):
                if time.monotonic() > deadline:
                    raise Failure(f"no route for {topic.name} in {ROUTE_SECONDS} s: {problem}")
                time.sleep(0.05)


def route_problem(node: Node, topic: Topic, brokers: list[Node]) -> str | None:
    try:
        route = json.loads(node.call(Request.GET_ROUTE, topic=topic.name).body)
    except Failure as error:
        return str(error)
    found = {queues["brokerName"]: queues for queues in route["queueDatas"]}
    wanted = {"perm": PERMISSIONS[topic.permission], "readQueueNums": topic.queues}
    right = {name for name, it in found.items() if topic is CLUSTER or wanted.items() <= it.items()}
    if all(broker.name in right for broker in brokers):
        return None
    return f"{node.name} has {found}"


def update(broker: Node, topics: list[Topic], groups: list[Group]) -> None:
    if groups:
        broker.call(Request.UPDATE_GROUPS, {"groupConfigList": [one.config() for one in groups]})
    topics = topics + [topic for group in groups for topic in group.topics()]
    broker.call(Request.UPDATE_TOPICS, {"topicConfigList": [one.config() for one in topics]})


def add_app_user(broker: Node) -> None:
    user = {"username": "app", "password": "app-secret", "userType": "Normal"}
    broker.call(Request.CREATE_USER, user, username="app")
    rules = {"Topic:*": "Allow", "Group:*": "Allow", "Topic:forbidden": "Deny"}
    entries = [
        {"resource": resource, "actions": ["Pub", "Sub"], "decision": decision}
        for resource, decision in rules.items()
    ]
    acl = {"subject": "User:app", "policies": [{"entries": entries}]}
    broker.call(Request.CREATE_ACL, acl, subject="User:app")


def provision(old_broker: str) -> None:
    topics, groups = read_catalog(Path(__file__).with_name("catalog.txt"))
    for broker in BROKERS:
        # Priority topics are newer than the old broker.
        known = [one for one in topics if broker.name != old_broker or one.type != "PRIORITY"]
        update(broker, [*known, PROBE], groups)
        if broker.credentials:
            add_app_user(broker)
    await_routes([PROBE, CLUSTER], BROKERS)


def create(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("scripts/rocketmq create", allow_abbrev=False)
    for repeated in ("--topic", "--group", "--attribute"):
        parser.add_argument(repeated, action="append", default=[])
    parser.add_argument("--broker", choices=[broker.name for broker in BROKERS])
    parser.add_argument("--permission", choices=PERMISSIONS, default="read-write")
    options = parser.parse_args(arguments)
    if not options.topic and not options.group:
        parser.error("give at least one --topic or --group")
    if not all("=" in attribute for attribute in options.attribute):
        parser.error("--attribute takes KEY=VALUE")

    topics = [topic for spec in options.topic for topic in parse_topics(spec)]
    groups = [group for spec in options.group for group in parse_groups(spec)]
    for topic in topics:
        topic.permission = options.permission
        topic.attributes = dict(attribute.split("=", 1) for attribute in options.attribute)
    brokers = [broker for broker in BROKERS if options.broker in (None, broker.name)]
    for broker in brokers:
        update(broker, topics, groups)
    # A broker registers a request's topics all at once, so a few stand for a long range.
    created = topics + [topic for group in groups for topic in group.topics()]
    await_routes(created[:16], brokers)


def queue_ends(broker: Node, topic: str) -> list[int]:
    """The next offset of each queue; none if the broker lacks the topic."""
    try:
        config = json.loads(broker.call(Request.GET_TOPIC_CONFIG, topic=topic, lo="false").body)
    except TopicNotFound:
        return []
    return [
        int(broker.call(Request.GET_MAX_OFFSET, topic=topic, queueId=queue).fields["offset"])
        for queue in range(config["writeQueueNums"])
    ]


def print_stored(topic: str) -> None:
    ends = {broker.name: queue_ends(broker, topic) for broker in BROKERS}
    if not any(ends.values()):
        raise Failure(f"no broker has the topic {topic}")
    print(json.dumps({name: sum(offsets) for name, offsets in ends.items()}))


def messages(broker: Node, topic: str) -> Iterator[dict[str, object]]:
    for queue, end in enumerate(queue_ends(broker, topic)):
        offset = 0
        while offset < end:
            reply = broker.call(
                Request.PULL_MESSAGE,
                consumerGroup="TOOLS_CONSUMER",
                topic=topic,
                queueId=queue,
                queueOffset=offset,
                maxMsgNums=32,
                sysFlag=4,  # The request carries its own subscription.
                subscription="*",
                expressionType="TAG",
                subVersion=0,
                commitOffset=0,
                suspendTimeoutMillis=0,
            )
            offset = int(reply.fields["nextBeginOffset"])
            for at, body in decode(reply.body):
                text = body.decode(errors="replace")
                yield {"broker": broker.name, "queue": queue, "offset": at, "body": text}


def main() -> None:
    match sys.argv[1:]:
        case ["provision", old_broker]:
            provision(old_broker)
        case ["await-brokers", *names]:
            await_routes([PROBE], [broker for broker in BROKERS if broker.name in names])
        case ["create", *arguments]:
            create(arguments)
        case ["stored", topic]:
            print_stored(topic)
        case ["dead-letters", group]:
            for broker in BROKERS:
                for message in messages(broker, f"%DLQ%{group}"):
                    print(json.dumps(message["body"]))
        case ["dump", topic]:
            for broker in BROKERS:
                for message in messages(broker, topic):
                    print(json.dumps(message))
        case unknown:
            raise Failure(f"unknown command {unknown}")


if __name__ == "__main__":
    try:
        main()
    except (BadSpec, Failure) as error:
        sys.exit(f"rocketmq: {error}")
