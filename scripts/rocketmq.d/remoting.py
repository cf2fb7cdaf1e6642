"""A client of RocketMQ's remoting protocol, enough to administer a broker."""

import base64
import hmac
import json
import socket
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

TIMEOUT_SECONDS = 30
# Bits of a stored message's system flag.
COMPRESSED, BORN_HOST_V6, STORE_HOST_V6 = 0x01, 0x10, 0x20


class Request(IntEnum):
    PULL_MESSAGE = 11
    UPDATE_TOPICS = 18
    GET_MAX_OFFSET = 30
    GET_ROUTE = 105
    UPDATE_GROUPS = 225
    GET_TOPIC_CONFIG = 351
    CREATE_USER = 3001
    CREATE_ACL = 3006


class Failure(Exception):
    pass


class TopicNotFound(Failure):
    CODE = 17


@dataclass
class Reply:
    fields: dict[str, str]
    body: bytes


@dataclass
class Node:
    name: str
    port: int
    credentials: tuple[str, str] | None = None

    def call(self, request: Request, document: object = None, **arguments: object) -> Reply:
        body = b"" if document is None else json.dumps(document).encode()
        fields = {key: str(value) for key, value in arguments.items()}
        if self.credentials:
            fields["AccessKey"], secret = self.credentials
            signed = "".join(fields[key] for key in sorted(fields)).encode() + body
            digest = hmac.digest(secret.encode(), signed, "sha1")
            fields["Signature"] = base64.b64encode(digest).decode()
        # Routes are standard JSON only for clients of version 4.9.4 (401) and later.
        header = {"code": request, "language": "PYTHON", "version": 401, "extFields": fields}
        answer, body = self._exchange(json.dumps(header).encode(), body)
        status = json.loads(answer)
        if status["code"]:
            kind = TopicNotFound if status["code"] == TopicNotFound.CODE else Failure
            raise kind(f"{self.name} refused {request.name}: {status.get('remark', status)}")
        return Reply(status.get("extFields", {}), body)

    def _exchange(self, header: bytes, body: bytes) -> tuple[bytes, bytes]:
        lengths = struct.pack(">II", 4 + len(header) + len(body), len(header))
        try:
            with socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS) as connection:
                connection.sendall(lengths + header + body)
                with connection.makefile("rb") as stream:
                    frame_size, header_size = struct.unpack(">II", stream.read(8))
                    frame = stream.read(frame_size - 4)
        except (OSError, struct.error) as error:
            raise Failure(f"{self.name} does not answer: {error}") from error
        return frame[:header_size], frame[header_size:]


def decode(records: bytes) -> Iterator[tuple[int, bytes]]:
    """The queue offset and the body of each commit log record in a pull's reply."""
    while records:
        size, offset, flag = struct.unpack_from(">I16xQ8xI", records)
        at = 84 + 12 * (bool(flag & BORN_HOST_V6) + bool(flag & STORE_HOST_V6))
        (length,) = struct.unpack_from(">I", records, at)
        body = records[at + 4 : at + 4 + length]
        # The extra 32 accepts gzip as well as zlib.
        yield offset, zlib.decompress(body, zlib.MAX_WBITS + 32) if flag & COMPRESSED else body
        records = records[size:]
