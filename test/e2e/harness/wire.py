"""One end of an HTTP/1.1 connection. It sends any bytes, and is strict about those it reads."""

import contextlib
import json
import re
import socket
import ssl
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.waiting import GLANCE, PATIENCE

Fields = Mapping[str, str] | Iterable[tuple[str, str]]
CHUNKED = {"Transfer-Encoding": "chunked"}
LAST_CHUNK = b"0\r\n\r\n"


class Closed(Exception):
    """The peer closed or reset the connection before the expected bytes came."""


def pairs(fields: Fields) -> list[tuple[str, str]]:
    return list(fields.items() if isinstance(fields, Mapping) else fields)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def encode(first_line: str, fields: Fields, body: bytes | None) -> bytes:
    """With a body, adds its Content-Length; with None, the framing is the caller's business."""
    lines = [first_line, *(f"{name}: {value}" for name, value in pairs(fields))]
    if body is not None:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


@dataclass
class Message:
    """A request or a reply. Field names are looked up in any case."""

    first_line: str
    fields: list[tuple[str, str]]
    body: bytes = field(default=b"", repr=False)
    trailers: list[tuple[str, str]] = field(default_factory=list)

    @property
    def method(self) -> str:
        return self.first_line.split(" ")[0]

    @property
    def target(self) -> str:
        return self.first_line.split(" ")[1]

    @property
    def status(self) -> int:
        return int(self.first_line.split(" ")[1])

    @property
    def refusal(self) -> tuple[int, str | None]:
        """The status, and the gateway's reason if the reply is its own."""
        return self.status, self["X-Fairgate-Rejected"]

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.fields if key.lower() == name.lower()]

    def __getitem__(self, name: str) -> str | None:
        values = self.all(name)
        assert len(values) <= 1, f"{name} is repeated: {values}"
        return values[0] if values else None

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))

    def json(self) -> Any:
        return json.loads(self.body)


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._unread = bytearray()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def send_until_blocked(self, data: bytes) -> int:
        """Returns how much was sent before the peer stopped reading."""
        sent, view = 0, memoryview(data)
        with self._patience(2 * GLANCE), contextlib.suppress(TimeoutError):
            while sent < len(data):
                sent += self.socket.send(view[sent : sent + 65536])
        return sent

    def read(self, count: int) -> bytes:
        while len(self._unread) < count:
            self._fill()
        data = bytes(self._unread[:count])
        del self._unread[:count]
        return data

    def read_head(self) -> Message:
        return Message(self._read_line(), self._read_fields())

    def read_chunk(self) -> bytes:
        """Empty at the last chunk, whose trailers are left unread."""
        size = self._read_line()
        assert re.fullmatch("[0-9a-fA-F]+", size), f"not a plain chunk size: {size!r}"
        data = self.read(int(size, 16))
        assert not data or self._read_line() == ""
        return data

    def read_chunked(self, count: int) -> bytes:
        """The next count bytes of a chunked body, however they were cut."""
        data = b""
        while len(data) < count and (piece := self.read_chunk()):
            data += piece
        return data

    def read_body(self, message: Message) -> Message:
        """Reads what is left of the message's body into it."""
        if "Transfer-Encoding" in message:
            assert message["Transfer-Encoding"] == "chunked"
            assert "Content-Length" not in message
            message.body = b"".join(iter(self.read_chunk, b""))
            message.trailers = self._read_fields()
        elif length := message["Content-Length"]:
            message.body = self.read(int(length))
        elif message.first_line.startswith("HTTP/"):
            message.body = self.read_to_close()
        return message

    def read_to_close(self) -> bytes:
        """Fails unless the peer closes the connection."""
        with contextlib.suppress(Closed):
            while True:
                self._fill()
        return self.read(len(self._unread))

    def is_silent(self, seconds: float = GLANCE) -> bool:
        """Whether the peer neither sends nor closes for a while."""
        with self._patience(seconds):
            try:
                self._fill()
            except TimeoutError:
                return not self._unread
            except Closed:
                pass
        return False

    def shut_sending(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def send_close_notify(self) -> None:
        assert isinstance(self.socket, ssl.SSLSocket)
        with contextlib.suppress(OSError):  # the peer need not answer in kind
            self.socket.unwrap()

    def close(self) -> None:
        """Over TLS this sends no close_notify."""
        self.socket.close()

    def reset(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    @contextlib.contextmanager
    def _patience(self, seconds: float) -> Iterator[None]:
        self.socket.settimeout(seconds)
        try:
            yield
        finally:
            self.socket.settimeout(PATIENCE)

    def _fill(self) -> None:
        try:
            data = self.socket.recv(1 << 18)
        except (ConnectionError, ssl.SSLError) as error:
            raise Closed(error) from error
        if not data:
            raise Closed(f"with {bytes(self._unread[:200])!r} unread")
        self._unread += data

    def _read_line(self) -> str:
        while (end := self._unread.find(b"\r\n")) < 0:
            self._fill()
        line = self.read(end + 2)[:-2].decode(errors="surrogateescape")
        assert not re.search("[\r\n\0]", line), f"a control character in {line!r}"
        return line

    def _read_fields(self) -> list[tuple[str, str]]:
        fields = []
        for line in iter(self._read_line, ""):
            name, colon, value = line.partition(":")
            assert colon, f"not a field: {line!r}"
            assert re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name), f"not a field name: {name!r}"
            fields.append((name, value.strip(" \t")))
        return fields
