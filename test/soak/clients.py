"""Callers of either HTTP version, which play each request's manner and write down what came."""

import contextlib
import itertools
import random
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness import http2
from harness.client import Client
from harness.client import request as encode_request
from harness.waiting import PATIENCE, wait_for
from harness.wire import Closed, Message
from soak.traffic import Ending, Kind, Ledger, Manner, Request

PAUSE = 0.1  # the longest between two requests of a caller


@dataclass(frozen=True)
class Listener:
    url: str
    tls: ssl.SSLContext | None
    tls_for_http2: ssl.SSLContext | None


class Http1Line:
    """A caller's own connection, which carries one request after another."""

    def __init__(self, listener: Listener) -> None:
        self.name = "https/1.1" if listener.tls else "http/1.1"
        self._listener = listener
        self._client: Client | None = None

    def send(self, request: Request, body: bytes) -> None:
        if self._client and not self._client.is_silent(0.001):
            self.close()
        self._client = self._wire = self._client or Client(self._listener.url, self._listener.tls)
        fields = [*request.fields(), ("Content-Length", str(len(request.body())))]
        with contextlib.suppress(ConnectionError, ssl.SSLError):  # A refusal may have come.
            self._wire.send(encode_request(request.method, request.target, fields) + body)

    def head(self) -> Message:
        self._head = self._wire.read_head()
        if self._head.status == 101:
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                self._wire.send(b"!")
        return self._head

    def body(self, stall: float) -> Iterator[bytes]:
        time.sleep(stall)
        if self._head.status == 101:
            yield self._wire.read(1)
            yield self._wire.read_to_close()
        elif "Transfer-Encoding" in self._head:
            yield from iter(self._wire.read_chunk, b"")
            self._wire.read(2)
        else:
            yield self._wire.read_body(self._head).body
        if self._head.status == 101 or self._head["Connection"] == "close":
            self.close()

    def leave(self, chance: random.Random) -> None:
        if self._client and chance.random() < 0.5:
            self._client.reset()
        self.close()

    def was_closed_by_another(self) -> bool:
        return False

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None


class SharedConnection:
    """One HTTP/2 connection for several callers, opened again whenever it has ended."""

    def __init__(self, listener: Listener) -> None:
        self.name = "https/2" if listener.tls else "http/2"
        self._listener, self._lock = listener, threading.Lock()
        self._connection: http2.Connection | None = None

    def get(self) -> http2.Connection:
        with self._lock:
            last = self._connection
            if not last or last.closed or last.given_up or last.goaways:
                last = http2.connect(self._listener.url, self._listener.tls_for_http2)
            self._connection = last
            return last

    def close(self) -> None:
        if self._connection:
            self._connection.close()


class Http2Line:
    def __init__(self, shared: SharedConnection) -> None:
        self.name, self._shared = shared.name, shared
        self._is_begun = False

    def send(self, request: Request, body: bytes) -> None:
        self._is_begun = False
        fields = [(name.lower(), value) for name, value in request.fields()]
        connection, is_whole = self._shared.get(), body == request.body()
        with connection.lock:
            stream = connection.start(request.method, request.target, fields, end=not body)
            stream.reading = request.manner is not Manner.STALLS_IN_REPLY
        self._stream, self._is_begun = stream, True
        deadline = time.monotonic() + PATIENCE
        while body and not stream.is_broken():
            if time.monotonic() > deadline:
                raise TimeoutError
            if not (body := body[stream.send_until_blocked(body) :]) and is_whole:
                stream.send(b"", end=True)

    def head(self) -> Message:
        stream = self._stream
        self._await(lambda: bool(stream.blocks))
        return stream.head()

    def body(self, stall: float) -> Iterator[bytes]:
        stream = self._stream
        if stall:
            time.sleep(stall)
            stream.read_on()
        taken = 0

        def has_news() -> bool:
            return len(stream.body) > taken or stream.ended

        while not stream.ended or len(stream.body) > taken:
            self._await(has_news)
            data = bytes(stream.body[taken:])
            taken += len(data)
            yield data

    def leave(self, chance: random.Random) -> None:
        if self._is_begun and chance.random() < 0.1:
            self._stream.connection.close()
        elif self._is_begun:
            self._stream.reset()

    def was_closed_by_another(self) -> bool:
        return self._is_begun and self._stream.connection.given_up

    def _await(self, condition: Callable[[], bool]) -> None:
        stream = self._stream
        try:
            wait_for(lambda: condition() or stream.is_broken(), "the gateway")
        except AssertionError:
            raise TimeoutError from None
        if not condition():
            raise Closed


Line = Http1Line | Http2Line


def converse(request: Request, line: Line, stall: float, chance: random.Random) -> Ending:
    body, manner = request.body(), request.manner
    in_body = manner in (Manner.LEAVES_IN_BODY, Manner.STALLS_IN_BODY)
    line.send(request, body[: len(body) // 2] if in_body else body)
    if manner in (Manner.LEAVES_IN_BODY, Manner.LEAVES_WAITING):
        time.sleep(chance.choice([0, 0.001, 0.01, 0.05]) * chance.random())
        return Ending.LEFT

    head = line.head()
    request.status, request.reason = head.refusal
    received = bytearray()
    try:
        for data in line.body(stall if manner is Manner.STALLS_IN_REPLY else 0):
            received += data
            if manner is Manner.LEAVES_IN_REPLY:
                return Ending.LEFT
    finally:
        examine(request, bytes(received))
    return Ending.WHOLE


def examine(request: Request, body: bytes) -> None:
    """A good reply may stop anywhere, and a stream may then have an error event."""
    request.received = len(body)
    if request.status in (101, 200):
        pieces, served = request.pieces(), body.partition(b'data: {"error"')[0]
        request.intact = b"".join(pieces).startswith(served)
        ends = itertools.accumulate(map(len, pieces))
        request.pieces_received = sum(end <= len(served) for end in ends)


def perform(request: Request, line: Line, stall: float, chance: random.Random) -> None:
    request.route, request.began = line.name, time.monotonic()
    try:
        request.ending = converse(request, line, stall, chance)
    except TimeoutError:
        request.ending = Ending.HUNG
    except (Closed, OSError):
        request.ending = Ending.LEFT if line.was_closed_by_another() else Ending.CUT
    request.ended = time.monotonic()
    if request.ending is not Ending.WHOLE or request.manner is Manner.STALLS_IN_BODY:
        line.leave(chance)


class Callers:
    """Each method is one caller, for a thread of its own, and returns once `done` is set."""

    def __init__(
        self, listeners: list[Listener], ledger: Ledger, stall: float, done: threading.Event
    ) -> None:
        self.loiterers = 0
        self._listeners, self._ledger, self._stall, self._done = listeners, ledger, stall, done
        self._shared = [SharedConnection(each) for each in listeners]
        self._numbers = itertools.count(1)

    def call(self, chance: random.Random) -> None:
        own = [Http1Line(each) for each in self._listeners]
        lines: list[Line] = [*own, *map(Http2Line, self._shared)]
        while not self._done.wait(PAUSE * chance.random()):
            request = Request.drawn(next(self._numbers), chance)
            self._ledger[request.id] = request
            line = chance.choice(own if request.kind is Kind.TUNNEL else lines)
            perform(request, line, self._stall, chance)
        for line in own:
            line.close()

    def loiter(self, chance: random.Random) -> None:
        """Stops short of a handshake or a head, and waits to be dropped."""
        while not self._done.wait(PAUSE):
            self.loiterers += 1
            with contextlib.closing(Client(chance.choice(self._listeners).url)) as client:
                client.send(chance.choice([b"", b"\x16\x03\x01", b"GET / HT", b"\0\r\n\r\n"]))
                client.read_to_close()

    def close(self) -> None:
        for shared in self._shared:
            shared.close()
