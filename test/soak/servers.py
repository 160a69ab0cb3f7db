"""Stand-ins for apiservers and inference engines, which follow each request's script."""

import contextlib
import json
import ssl
import threading
import time
from http import HTTPStatus

from harness import http2, parts
from harness.cluster import JSON, REVIEWS
from harness.upstream import Call, Upstream
from harness.waiting import wait_for
from harness.wire import Closed, Message
from soak.traffic import ID, Kind, Ledger, Request, Script

PACE = 0.02  # seconds of work on a request, and between the parts of a watch or a stream
PARTS = 6


class Http1Reply:
    def __init__(self, call: Call) -> None:
        self._call, self._wire = call, call.wire
        self._is_tunnel = "Upgrade" in call.request

    def request_body(self) -> bytes:
        return self._call.body()

    def whole(self, status: int, body: bytes) -> None:
        self._call.reply(status, JSON, body)

    def begin(self, content_type: str) -> None:
        if not self._is_tunnel:
            return self._call.start_stream({"Content-Type": content_type})
        self._wire.send(b"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        self._wire.read(1)

    def send(self, data: bytes) -> None:
        (self._wire.send if self._is_tunnel else self._call.send_chunk)(data)

    def end(self) -> None:
        self._wire.close() if self._is_tunnel else self._call.finish()

    def hang(self) -> None:
        self._wire.read_to_close()

    def die(self) -> None:
        self._wire.reset()


class Http2Reply:
    def __init__(self, stream: http2.Stream) -> None:
        self._stream = stream

    def request_body(self) -> bytes:
        wait_for(lambda: self._stream.ended or self._stream.is_broken(), "a body")
        if not self._stream.ended:
            raise Closed
        return bytes(self._stream.body)

    def whole(self, status: int, body: bytes) -> None:
        self._stream.send_head({":status": str(status), "content-type": JSON["Content-Type"]})
        self.send(body)
        self.end()

    def begin(self, content_type: str) -> None:
        self._stream.send_head({":status": "200", "content-type": content_type})

    def send(self, data: bytes) -> None:
        while data:
            if self._stream.is_broken():
                raise Closed
            data = data[self._stream.send_until_blocked(data) :]

    def end(self) -> None:
        self._stream.send(b"", end=True)

    def hang(self) -> None:
        wait_for(self._stream.is_broken, "the gateway to give up")

    def die(self) -> None:
        self._stream.reset(http2.INTERNAL_ERROR)


Reply = Http1Reply | Http2Reply


def review_of(head: Message) -> bytes:
    user, group = str(head["Authorization"]).removeprefix("Bearer ").split(".")
    known = {"username": user, "groups": [group, "system:authenticated"]}
    return json.dumps({"kind": "SelfSubjectReview", "status": {"userInfo": known}}).encode()


def perform(request: Request, reply: Reply) -> None:
    if request.script is Script.REFUSES:
        return reply.whole(HTTPStatus.CONFLICT, b"{}")
    if request.script is Script.HANGS:
        reply.hang()
    if request.script in (Script.HANGS, Script.DIES_AT_ONCE):
        raise Closed

    time.sleep(PACE)
    pieces = request.pieces()
    if request.kind is Kind.STREAM:
        pieces[-1] = request.usage_event() + pieces[-1]
    if len(pieces) == 1 and request.kind not in (Kind.WATCH, Kind.TUNNEL):
        if request.script is Script.ANSWERS:
            request.pieces_sent = 1
            return reply.whole(HTTPStatus.OK, pieces[0])
        pieces[0] = pieces[0][: len(pieces[0]) // 2]

    reply.begin("text/event-stream" if request.kind is Kind.STREAM else JSON["Content-Type"])
    step = -(-len(pieces) // PARTS)
    for first in range(0, len(pieces), step):
        request.pieces_sent = max(request.pieces_sent, min(first + step, len(pieces)))
        reply.send(b"".join(pieces[first : first + step]))
        time.sleep(PACE)
        if request.script is Script.DIES_IN_REPLY:
            raise Closed
    reply.end()


class Server:
    """It keeps its port when it is killed and started again."""

    def __init__(self, ledger: Ledger, tls: ssl.SSLContext | None, speaks_http2: bool) -> None:
        self._ledger, self._tls, self._speaks_http2 = ledger, tls, speaks_http2
        self._port = parts.free_ports()
        self.start()
        self.url = self._upstream.url

    def start(self) -> None:
        upstream: Upstream
        if self._speaks_http2:
            upstream = http2.Http2Upstream(self._tls, max_streams=8, port=self._port)
            upstream.stream_handler = self._on_stream
        else:
            upstream = Upstream(self._tls, ("127.0.0.1", self._port))
        upstream.pages = {"/readyz": (200, b"ok"), "/health": (200, b"ok")}
        upstream.handler = lambda call: self._answer(call.request, Http1Reply(call))
        self._upstream = upstream

    def kill(self) -> None:
        self._upstream.stop()

    def _on_stream(self, stream: http2.Stream) -> None:
        reply = Http2Reply(stream)
        threading.Thread(target=self._answer, args=[stream.head(), reply], daemon=True).start()

    def _answer(self, head: Message, reply: Reply) -> None:
        try:
            body = reply.request_body()
            if head.target.startswith(REVIEWS):
                return reply.whole(HTTPStatus.CREATED, review_of(head))
            request = self._ledger[int(str(head[ID]))]
            request.attempts += 1
            if request.kind is Kind.WRITE and body != request.body():
                request.upload_intact = False
            perform(request, reply)
        except (Closed, OSError):
            with contextlib.suppress(OSError):
                reply.die()
