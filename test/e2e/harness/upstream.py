"""An upstream server that does exactly what its test says, byte for byte.

A test takes each request with take() and answers it itself, or sets a handler that answers all.
Each connection has a thread that reads a head, then leaves the socket alone until the call is done.
The gateway's own probes are kept apart: they are answered from `pages`, and listed in `probes`.
"""

import contextlib
import queue
import socket
import ssl
import threading
from collections.abc import Callable
from http import HTTPStatus

from harness.waiting import GLANCE, PATIENCE
from harness.wire import CHUNKED, LAST_CHUNK, Closed, Fields, Message, Wire, chunk, encode, pairs


class Call:
    """One request at the upstream. Its body is unread until body() or reply()."""

    def __init__(self, wire: Wire, request: Message, hung_up: threading.Event) -> None:
        self.wire = wire
        self.request = request
        self.done = threading.Event()
        self._hung_up = hung_up
        self._has_body = False

    def body(self) -> bytes:
        if not self._has_body:
            self.wire.read_body(self.request)
            self._has_body = True
        return self.request.body

    def reply(self, status: int = 200, fields: Fields = (), body: bytes | None = b"ok") -> None:
        self.body()
        self.finish(encode(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", fields, body))

    def start_stream(self, fields: Fields = ()) -> None:
        self.body()
        self.wire.send(encode("HTTP/1.1 200 OK", [*pairs(fields), *CHUNKED.items()], None))

    def send_chunk(self, data: bytes) -> None:
        self.wire.send(chunk(data))

    def finish(self, data: bytes = LAST_CHUNK) -> None:
        """Sends the last bytes of the reply, and lets the connection take another request."""
        self.wire.send(data)
        self.done.set()

    def is_hung_up(self) -> bool:
        """Whether the gateway closes this call's connection, now or soon."""
        if self.done.is_set():
            return self._hung_up.wait(PATIENCE)
        with contextlib.suppress(TimeoutError):
            self.wire.read_to_close()
            return True
        return False


class Upstream:
    def __init__(
        self, tls: ssl.SSLContext | None = None, address: tuple[str, int] = ("127.0.0.1", 0)
    ) -> None:
        self.handler: Callable[[Call], None] | None = None
        self.calls: list[Call] = []
        self.connections: list[Wire] = []  # less those that carry probes
        self.pages: dict[str, tuple[int, bytes]] = {}  # status and body, by path
        self.probes: list[Message] = []
        self._wires: list[Wire] = []
        self._tls = tls
        self._untaken: queue.Queue[Call] = queue.Queue()
        self._listener = socket.create_server(address, backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{address[0]}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def answer_all(self, body: bytes = b"ok") -> None:
        """From now on answers 200, to the calls that nobody has taken too."""
        self.handler = lambda call: call.reply(body=body)
        while not self._untaken.empty():
            self.handler(self._untaken.get())

    def take(self) -> Call:
        try:
            return self._untaken.get(timeout=PATIENCE)
        except queue.Empty:
            raise AssertionError("no request reached the upstream") from None

    def is_quiet(self) -> bool:
        """Whether no further request comes for a while."""
        with contextlib.suppress(queue.Empty):
            self._untaken.put(self._untaken.get(timeout=GLANCE))
            return False
        return True

    def stop(self) -> None:
        # Shutting down, unlike closing, wakes the threads that are blocked on these sockets.
        for each in [self._listener, *(wire.socket for wire in self._wires)]:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._listener.close()
        for call in self.calls:
            call.done.set()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        hung_up = threading.Event()
        with contextlib.suppress(Closed, OSError):
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            wire = Wire(connection)
            self._wires.append(wire)
            while True:
                connection.settimeout(None)
                call = Call(wire, wire.read_head(), hung_up)
                connection.settimeout(PATIENCE)
                if call.request.all("User-Agent") == ["fairgate-probe"]:
                    self.probes.append(call.request)
                    status, body = self.pages.get(call.request.target, (404, b""))
                    call.reply(status, body=body)
                    continue
                if wire not in self.connections:
                    self.connections.append(wire)
                self.calls.append(call)
                (self.handler or self._untaken.put)(call)
                if connection.fileno() < 0:
                    break
                call.done.wait()
        connection.close()
        hung_up.set()
