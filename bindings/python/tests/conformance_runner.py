"""Plays the steps of tests/conformance to the public API."""

import sys

import rmqcore


def as_dict(fields: list[str]) -> dict[str, str]:
    return dict(zip(fields[::2], fields[1::2], strict=True))


class Runner:
    builder: rmqcore.ConfigBuilder
    config: rmqcore.Config
    client: rmqcore.Session | None = None

    def in_force(self) -> rmqcore.Config:
        return self.client.config if self.client else self.config

    def read(self, fields: list[str]) -> str | None:
        match fields:
            case ["get", key]:
                return self.in_force().get(key)
            case ["source", key]:
                return self.in_force().source(key)
        return (self.client.settings() if self.client else self.config.encode_settings()).hex()

    def act(self, fields: list[str]) -> None:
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
            case _:
                sys.exit(f"unknown step {fields}")

    def answer(self, fields: list[str]) -> str:
        try:
            if fields[0] in ("get", "source", "settings"):
                value = self.read(fields)
                return "none" if value is None else f"ok\t{value}"
            self.act(fields)
        except rmqcore.Error as error:
            message = str(error).replace("\n", "\\n")
            return f"error\t{error.code}\t{error.rocketmq_code or 0}\t{message}"
        return "ok"


if __name__ == "__main__":
    runner = Runner()
    for line in sys.stdin.buffer:
        answer = runner.answer(line.decode().removesuffix("\n").split("\t"))
        sys.stdout.buffer.write(f"{answer}\n".encode())
        sys.stdout.buffer.flush()
