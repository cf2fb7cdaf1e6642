#!/usr/bin/env python3
"""Each SDK replays a topic from a time, and gets what the classic Java pull consumer gets.

Run it inside `scripts/rocketmq run`, in cluster mode, with the SDKs' names as arguments. C and Rust
always run. Each client loads the environment, reads its topic from the time in REPLAY_FROM_MS to
the end, and prints a `Line` for each message, with tabs between the fields.
"""

import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PREFIX = os.environ["RMQCORE_PREFIX"]
JARS = f"{os.environ['RMQCORE_CACHE']}/rocketmq/jars-5.5.1-5.2.2/server/*"
PATIENCE = 120
BROKERS = ["broker-a", "broker-b"]
QUEUES = list(product(BROKERS, range(3)))
# `Aa` and `BB` have the same hash in Java, and a broker filters by the hash alone.
TAGS = [{"TAGS": "Aa"}, {"TAGS": "BB"}, {"TAGS": "注文"}, {}]
SQL = "n >= 2 AND region = '東京'"
TRACE = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"
TEXT = "a line that compresses well, and is not ASCII: é\n".encode()

Line = namedtuple(
    "Line",
    "topic broker queue offset id tag keys message_group lite_topic priority trace_context "
    "born_host born_at stored_at deliver_at attempt properties body",
)


@dataclass
class Case:
    name: str
    topic: str
    # Picks what the filter should, which checks the reference itself.
    matches: object = lambda line: True
    filter: str = "*"
    language: str = "tag"
    brokers: list = field(default_factory=lambda: BROKERS)
    # Fields that some message must have, or comparing them would prove nothing.
    shows: str = ""
    from_ms: int = 0
    reference: list = field(default_factory=list)


def environment(**variables):
    """For one of our programs: the test server's settings, and these."""
    ca_file = os.environ.get("RMQ_TEST_CA_FILE")
    settings = {
        "ENDPOINTS": os.environ["RMQ_TEST_ENDPOINT"],
        "SSL_ENABLED": "true" if ca_file else "false",
        "TLS_CA_FILE": ca_file,
        "ACCESS_KEY": os.environ.get("RMQ_TEST_ACCESS_KEY"),
        "SECRET_KEY": os.environ.get("RMQ_TEST_SECRET_KEY"),
        "LOG_LEVEL": "warn",
        "REQUEST_TIMEOUT": "20s",
        "STARTUP_TIMEOUT": "60s",
    }
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("ROCKETMQ_")}
    ours = {f"ROCKETMQ_{key}": value for key, value in settings.items() if value}
    return inherited | ours | variables


def output_of(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=PATIENCE, check=True, **options)
    return done.stdout


def server(*arguments):
    return output_of(ROOT / "scripts/rocketmq", *arguments)


def compile_c(source, folder):
    program = f"{folder}/{source.stem}"
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{PREFIX}/include"]
    linking = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lrmqcore"]
    output_of("cc", *flags, source, *linking, "-o", program)
    return program


def command_of(language, folder):
    if language == "c":
        return [compile_c(HERE / "client.c", folder)]
    if language == "rust":
        return [f"{PREFIX}/bin/replay_client"]
    sdk = ROOT / "bindings" / language
    return ["make", "-s", "--no-print-directory", "-C", sdk, "run-replay-client"]


def parse(lines):
    return [Line(*line.decode().split("\t")) for line in lines]


def properties_of(line):
    return dict(pair.split("=", 1) for pair in line.properties.split(","))


@contextmanager
def classic_client(group, folder):
    """Starts Classic.java, and gives a function that has it do one command."""
    source = (ROOT / "src/message/mod.rs").read_text()
    hidden = re.findall(r'"(\w+#?)"', re.search(r"const SERVER_PROPERTIES.*?\];", source, re.S)[0])
    lints = ["-proc:none", "-Xlint:all,-path,-classfile", "-Werror"]
    quick = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
    javac = ["javac", *(f"-J{flag}" for flag in quick), "--release", "17", *lints]
    output_of(*javac, "-cp", JARS, "-d", folder, HERE / "Classic.java")
    # Java looks up the machine's name, and must not ask a name server.
    Path(folder, "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    command = ["java", *quick, f"-Djdk.net.hosts.file={folder}/hosts", f"-Duser.home={folder}"]
    command += [f"-Djava.io.tmpdir={folder}", "-cp", f"{folder}:{JARS}", "Classic", group, *hidden]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as java:

        def do(what, **arguments):
            java.stdin.write(json.dumps({"do": what, **arguments}).encode() + b"\n")
            java.stdin.flush()
            lines = []
            while (line := java.stdout.readline()) != b"\n":
                assert line, "the classic client failed; its reason is above"
                lines.append(line.removesuffix(b"\n"))
            return parse(lines)

        try:
            yield do
        finally:
            java.kill()


class Seeder:
    """Fills the topics. Each message has the property `phase`: before the cut, or after it."""

    def __init__(self, name, classic):
        self.classic = classic
        self.topic, self.dead_letters = name, f"%DLQ%{name}"
        self.fifo, self.delay = f"{name}-fifo", f"{name}-delay"
        self.priority, self.lite = f"{name}-priority", f"{name}-lite"
        self.sent = Counter()
        self.phase = None
        self.random = random.Random(18)
        options = Path(os.environ["RMQ_SERVER_DIR"], "conf/options").read_text()
        self.new_brokers = [broker for broker in BROKERS if f"old_broker={broker}" not in options]

        # A stock broker refuses to make a MIXED topic, so each type has its own.
        topics = [f"{name}:NORMAL:3", f"{self.fifo}:FIFO:2", f"{self.delay}:DELAY:2"]
        server("create", *(f"--topic={topic}" for topic in topics), f"--group={name}:retries")
        only = [] if self.new_brokers == BROKERS else ["--broker", *self.new_brokers]
        server("create", f"--topic={self.priority}:PRIORITY", f"--topic={self.lite}:LITE:1", *only)

    def message(self, body, properties):
        return {"body": body.hex(), "properties": {"phase": self.phase} | properties}

    def send(self, queue, *messages, topic=None, command="send"):
        topic, (broker, number) = topic or self.topic, queue
        self.classic(command, topic=topic, broker=broker, queue=number, messages=messages)
        self.sent[topic] += len(messages)

    def send_by_grpc(self, flags, topic=None, body=b"\xff from gRPC", count=8):
        topic = topic or self.topic
        command = [f"{PREFIX}/bin/rmqctl", "send", f"--topic={topic}"]
        command += [f"--property=phase={self.phase}", *flags.split()]
        output_of(*command, input=(body + b"\n") * count, env=environment())
        self.sent[topic] += count

    def fill(self, phase):
        self.phase = phase
        # The delayed messages go first, to fall due while the rest are sent.
        self.fill_typed_topics()
        for queue in QUEUES:
            # More than one pull returns.
            batch = []
            for n in range(40):
                properties = {"n": str(n % 5), "region": ["東京", "Zürich 🙂", "a=b"][n % 3]}
                properties |= TAGS[n % 4] | ({"KEYS": f"key-{n} clé"} if n % 7 else {})
                batch.append(self.message(self.random.randbytes(1 + n * 7), properties))
            self.send(queue, *batch)
            for tag in TAGS:
                self.send(queue, self.message(bytes(range(256)), tag | {"TRACE_CONTEXT": TRACE}))
            for codec in ("ZLIB", "LZ4", "ZSTD"):
                self.send(queue, self.message(TEXT * 200, {"TAGS": "Aa", "codec": codec}))
        self.send_by_grpc("--tag=Aa --key=one --key=två --property=region=東京 --property=n=3")
        self.send_by_grpc("--tag=BB --set=compression=zlib", body=TEXT.strip() * 200)
        for broker in BROKERS:
            message = self.message(b"poison", {"TAGS": "BB", "KEYS": "dead"})
            self.send((broker, 0), message, command="dead-letter")
            self.sent[self.dead_letters] += 1
        self.send(QUEUES[1], self.message(self.random.randbytes(3 << 20), {}))
        self.send(QUEUES[-1], self.message(TEXT * 20_000, {"codec": "LZ4"}))
        # A filtered replay must end, though nothing at the end of this queue matches.
        self.send(QUEUES[-1], *[self.message(b"skipped", {"TAGS": "BB"})] * 40)
        self.await_stored()

    def fill_typed_topics(self):
        self.send_by_grpc("--delay=1s", self.delay)
        self.send_by_grpc("--message-group=客户", self.fifo)
        self.send_by_grpc("--priority=2", self.priority)
        for broker in BROKERS:
            queue, due = (broker, 0), str(int(time.time() * 1000) + 1000)
            # Each way to delay a message: a time, a duration and a level.
            for delay in ({"TIMER_DELIVER_MS": due}, {"TIMER_DELAY_SEC": "1"}, {"DELAY": "1"}):
                self.send(queue, self.message(b"delayed", delay), topic=self.delay)
            self.send(queue, self.message(b"ordered", {"__SHARDINGKEY": "c-7"}), topic=self.fifo)
        for broker in self.new_brokers:
            for priority in ("0", "3"):
                message = self.message(b"urgent", {"_SYS_MSG_PRIORITY_": priority})
                self.send((broker, 0), message, topic=self.priority)
            for lite_topic in ("room-1", "room-2"):
                message = self.message(b"hello", {"__LITE_TOPIC": lite_topic})
                self.send((broker, 0), message, topic=self.lite)

    def await_stored(self):
        deadline = time.monotonic() + PATIENCE
        for topic, sent in self.sent.items():
            while (stored := sum(json.loads(server("stored", topic)).values())) != sent:
                assert stored < sent and time.monotonic() < deadline, f"{topic}: {stored} of {sent}"
                time.sleep(0.2)

    def cases(self):
        def passes_sql(line):
            properties = properties_of(line)
            return int(properties.get("n", 0)) >= 2 and properties.get("region") == "東京"

        return [
            Case("unfiltered", self.topic, shows="tag keys trace_context"),
            Case("tag", self.topic, lambda line: line.tag == "Aa", "Aa"),
            Case("sql", self.topic, passes_sql, SQL, "sql92"),
            Case("fifo", self.fifo, shows="message_group"),
            Case("delay", self.delay, shows="deliver_at"),
            Case("priority", self.priority, brokers=self.new_brokers, shows="priority"),
            Case("lite", self.lite, brokers=self.new_brokers, shows="lite_topic"),
            Case("dead letters", self.dead_letters),
        ]


def by_place(lines):
    return {(line.broker, int(line.queue), int(line.offset)): line for line in lines}


def differences(lines, reference):
    """Queues may interleave in any way, but each must be in order."""
    last = {}
    for line in lines:
        queue, offset = (line.broker, int(line.queue)), int(line.offset)
        if offset <= last.get(queue, -1):
            yield f"{queue}: offset {offset} came after {last[queue]}"
        last[queue] = offset
    got, expected = by_place(lines), by_place(reference)
    for place in sorted(got.keys() | expected.keys()):
        if place not in got or place not in expected:
            yield f"{place}: {'missing' if place in expected else 'not expected'}"
            continue
        for name, mine, theirs in zip(Line._fields, got[place], expected[place], strict=True):
            if mine != theirs:
                yield f"{place}: {name} is {mine[:200]!r}, not {theirs[:200]!r}"


def take_references(cases, seeder):
    def replay(case):
        wanted = {"filter": case.filter, "language": case.language, "from_ms": case.from_ms}
        return seeder.classic("replay", topic=case.topic, **wanted)

    whole = {topic: replay(Case("whole", topic)) for topic in seeder.sent}
    assert {topic: len(lines) for topic, lines in whole.items()} == seeder.sent
    for case in cases:
        later = [line for line in whole[case.topic] if properties_of(line)["phase"] == "after"]
        assert 0 < len(later) < len(whole[case.topic]), case.name
        # The cut is the very millisecond of a message, which must be included.
        case.from_ms = min(int(line.stored_at) for line in later)
        case.reference = replay(case)
        wrong = list(differences(case.reference, filter(case.matches, later)))
        assert not wrong, f"Java's own replay is wrong, in the case {case.name}: {wrong[:10]}"
        assert sorted({line.broker for line in case.reference}) == case.brokers, case.name
        for name in case.shows.split():
            assert any(getattr(line, name) for line in case.reference), f"no message has {name}"


def compare(language, cases, folder):
    """Gives each case's problems. They run in turn, since make may have to build the client."""
    command, problems = command_of(language, folder), {}
    for case in cases:
        variables = environment(
            ROCKETMQ_TOPIC=case.topic,
            ROCKETMQ_TAG=case.filter,
            ROCKETMQ_FILTER_EXPRESSION_TYPE=case.language,
            REPLAY_FROM_MS=str(case.from_ms),
        )
        try:
            lines = parse(output_of(*command, env=variables).splitlines())
            found = list(differences(lines, case.reference))
        # A line that is not UTF-8, or has the wrong fields, raises one of the last two.
        except (OSError, subprocess.SubprocessError, TypeError, ValueError) as error:
            found = [str(error)]
        problems[f"{language}, {case.name}"] = found
    return problems


def run_example(topic, count, folder):
    program = compile_c(ROOT / "examples/c/replay.c", folder)
    lines = output_of(program, env=environment(ROCKETMQ_TOPIC=topic)).splitlines()
    is_right = len(lines) == len(set(lines)) == count
    return {"examples/c/replay.c": [] if is_right else [f"{len(lines)} lines for {count} messages"]}


def run(languages, folder):
    name = f"replay-{uuid.uuid4().hex[:12]}"
    with classic_client(name, folder) as classic:
        seeder = Seeder(name, classic)
        seeder.fill("before")
        seeder.fill("after")
        cases = seeder.cases()
        take_references(cases, seeder)
    with ThreadPoolExecutor(len(languages) + 1) as pool:
        runs = [pool.submit(compare, language, cases, folder) for language in languages]
        runs.append(pool.submit(run_example, name, seeder.sent[name], folder))
        return {check: found for each in runs for check, found in each.result().items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        problems = run(["c", "rust", *sys.argv[1:]], folder)
    failed = {check: found for check, found in problems.items() if found}
    for check, found in failed.items():
        print(f"{check}: {len(found)} wrong", *found[:10], sep="\n    ", file=sys.stderr)
    print(f"replay: {len(problems) - len(failed)} passed, {len(failed)} failed")
    sys.exit(bool(failed))
