"""The config files in the release's examples and manual mean to this rmqctl what they did."""

import json
import re
import textwrap

from support import NEW, case, old_rmqctl, release, run

PRODUCER, CONSUMERS = ["producer"], ["simple-consumer", "push-consumer"]
# The defaults that CHANGELOG.md says have changed.
NEW_DEFAULTS = {"max-attempts": None, "settings-sync-interval": "25s"}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def deployments(folder):
    """Yields each one's name, the kinds of client that it is for, and rmqctl's flags."""
    yield "examples/config", PRODUCER + CONSUMERS, ["--config-dir", release() / "examples/config"]

    manifest = (release() / "examples/kubernetes/order-service.yaml").read_text()
    for name, text in re.findall(r"^  (\S+): \|\n((?:    .*\n)+)", manifest, re.MULTILINE):
        write(folder / "pod/config" / name, textwrap.dedent(text))
    for name, text in re.findall(r"^  (\w+-key): (.*)", manifest, re.MULTILINE):
        write(folder / "pod/credentials" / name, text)
    yield "examples/kubernetes", PRODUCER, ["--config-dir", folder / "pod/config"]

    # Each block begins with its file's name, and is only part of a client's configuration.
    write(folder / "secrets/rocketmq", "not-a-real-key\n")
    write(folder / "rest.properties", "endpoints=127.0.0.1:8081\ngroup=rest\n")
    for page in [release() / "README.md", *sorted(release().glob("docs/*.md"))]:
        for text in re.findall(r"```(?:properties|yaml)\n(.*?)```", page.read_text(), re.DOTALL):
            name = text.splitlines()[0].removeprefix("# ")
            write(folder / name, text)
            flags = ["--file", folder / "rest.properties", "--file", folder / name]
            yield f"{page.name}'s {name}", PRODUCER + CONSUMERS, flags
            if "on-profile: prod" in text:
                yield f"{page.name}'s {name} in prod", PRODUCER, [*flags, "--profile=prod"]


def show(rmqctl, kind, flags):
    """Each key's value and source, and the warnings."""
    command = [rmqctl, "config", "show", "--json", "--type", kind, *flags]
    shown = json.loads(run(command, {"POD_NAME": "pod-1"}))
    entries = (shown["options"] | shown["sources"]).items()
    return {key: (entry["value"], entry["source"]) for key, entry in entries}, shown["warnings"]


def compare(old, new):
    for key in old.keys() | new.keys():
        # An option that is new, or had no default, may have one now.
        if key not in old and new[key][1] == "default":
            continue
        expected = old.get(key)
        if key in NEW_DEFAULTS and expected and expected[1] == "default":
            expected = NEW_DEFAULTS[key] and (NEW_DEFAULTS[key], "default")
        assert new.get(key) == expected, f"{key} was {old.get(key)}, and is {new.get(key)}"


def check(folder):
    rmqctl = old_rmqctl()
    for name, kinds, flags in deployments(folder):
        with case(f"config: {name}"):
            for kind in kinds:
                old, old_warnings = show(rmqctl, kind, flags)
                new, new_warnings = show(NEW, kind, flags)
                compare(old, new)
                assert len(new_warnings) <= len(old_warnings), new_warnings
