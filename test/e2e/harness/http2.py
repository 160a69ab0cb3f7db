"""Either end of an HTTP/2 connection, frame by frame. It sends anything, and records what comes."""

import contextlib
import itertools
import queue
import select
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Self
from urllib.parse import urlsplit

import hpack
from hyperframe import frame as frames

from harness.upstream import Upstream
from harness.waiting import GLANCE, PATIENCE, wait_for
from harness.wire import Fields, Message, pairs

NO_ERROR, PROTOCOL_ERROR, INTERNAL_ERROR, REFUSED_STREAM, CANCEL, CALM = 0, 1, 2, 7, 8, 11
MAX_STREAMS, INITIAL_WINDOW = 3, 4  # settings
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_BYTES = 16384
FIRST_WINDOW = 65535


class Stream:
    def __init__(self, connection: "Connection", number: int) -> None:
        self.connection, self.id = connection, number
        self.blocks: list[list[hpack.HeaderTuple]] = []
        self.body = bytearray()
        self.ended = False
        self.reset_code: int | None = None
        self.reading = True  # whether data is answered with credit
        self.credit = 0  # beyond the initial window

    def send_head(self, fields: Fields, end: bool = False) -> Self:
        self.connection.send_block(self.id, fields, end)
        return self

    def send(self, data: bytes, end: bool = False) -> Self:
        assert self.send_until_blocked(data, PATIENCE) == len(data)
        if end:
            self.connection.send(frames.DataFrame(self.id, flags=["END_STREAM"]))
        return self

    def send_until_blocked(self, data: bytes, patience: float = 2 * GLANCE) -> int:
        sent = 0
        with contextlib.suppress(AssertionError):
            while sent < len(data):
                room = wait_for(self._room, "credit", patience)
                piece = data[sent : sent + room]
                with self.connection.lock:
                    self.credit -= len(piece)
                    self.connection.credit -= len(piece)
                self.connection.send(frames.DataFrame(self.id, piece))
                sent += len(piece)
        return sent

    def reply(self, status: int = 200, fields: Fields = (), body: bytes = b"ok") -> None:
        self.send_head([(":status", str(status)), *pairs(fields)]).send(body, end=True)

    def reset(self, code: int = CANCEL) -> None:
        self.connection.send(frames.RstStreamFrame(self.id, code))

    def read_on(self) -> None:
        self.reading = True
        self.connection.send(frames.WindowUpdateFrame(self.id, 1 << 20))

    def head(self, index: int = 0) -> Message:
        wait_for(lambda: len(self.blocks) > index or self.reset_code is not None, "a head")
        assert len(self.blocks) > index, f"reset with code {self.reset_code}"
        head = Message("", [(str(name), str(value)) for name, value in self.blocks[index]])
        status = head[":status"]
        head.first_line = f"HTTP/2 {status}" if status else f"{head[':method']} {head[':path']}"
        return head

    def read(self, count: int) -> bytes:
        """The body so far, once it is at least so long."""
        wait_for(lambda: len(self.body) >= count, f"{count} bytes")
        return bytes(self.body)

    def whole(self, index: int = 0) -> Message:
        wait_for(lambda: self.ended or self.reset_code is not None, "the stream's end")
        assert self.ended, f"reset with code {self.reset_code}"
        message = self.head(index)
        message.body = bytes(self.body)
        if len(self.blocks) > index + 1:
            message.trailers = self.head(index + 1).fields
        return message

    def error(self) -> int | None:
        """The code with which the peer resets the stream, now or soon."""
        wait_for(lambda: self.reset_code is not None, "a reset")
        return self.reset_code

    def is_broken(self) -> bool:
        return self.reset_code is not None or self.connection.closed

    def _room(self) -> int:
        window = self.connection.settings.get(INITIAL_WINDOW, FIRST_WINDOW)
        return max(0, min(window + self.credit, self.connection.credit, FRAME_BYTES))


class Connection:
    """A thread reads it, acknowledges SETTINGS and PINGs, and gives credit."""

    def __init__(
        self,
        connected: socket.socket,
        settings: dict[int, int],
        on_request: Callable[[Stream], None] | None = None,
    ) -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connected
        self.lock = threading.RLock()  # A TLS socket serves one thread at a time.
        self.streams: dict[int, Stream] = {}
        self.settings: dict[int, int] = {}
        self.goaways: list[tuple[int, int]] = []  # last stream and code
        self.pings = self.pongs = 0
        self.answers_pings = True
        self.closed = False
        self.given_up = False  # by this end
        self.credit = FIRST_WINDOW
        self._on_request = on_request
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder(1 << 20)
        self._unread, self._block = bytearray(), b""
        self._ends_stream = False
        self._ids = itertools.count(1, 2)
        self.send_bytes(b"" if on_request else PREFACE)
        self.send(frames.SettingsFrame(0, settings), frames.WindowUpdateFrame(0, 1 << 24))
        threading.Thread(target=self._read, daemon=True).start()

    def new_stream(self) -> Stream:
        number = next(self._ids)
        return self.streams.setdefault(number, Stream(self, number))

    def start(
        self, method: str = "GET", target: str = "/", fields: Fields = (), end: bool = True
    ) -> Stream:
        with self.lock:  # Streams must begin in the order of their numbers.
            return self.new_stream().send_head([*request_line(method, target), *pairs(fields)], end)

    def post(self, body: bytes, target: str = "/", fields: Fields = ()) -> Stream:
        return self.start("POST", target, fields, end=False).send(body, end=True)

    def send_block(self, stream: int, fields: Fields, end: bool) -> None:
        with self.lock:
            block = self._encoder.encode(pairs(fields), huffman=False)
            first, *rest = (
                block[at : at + FRAME_BYTES] for at in range(0, len(block), FRAME_BYTES)
            )
            pieces: list[frames.Frame] = [
                frames.HeadersFrame(stream, first, flags=["END_STREAM"] if end else []),
                *(frames.ContinuationFrame(stream, piece) for piece in rest),
            ]
            pieces[-1].flags.add("END_HEADERS")
            self.send(*pieces)

    def send(self, *each: frames.Frame) -> None:
        self.send_bytes(b"".join(frame.serialize() for frame in each))

    def send_bytes(self, data: bytes) -> None:
        with self.lock, contextlib.suppress(ConnectionError, ssl.SSLError):
            self.socket.settimeout(PATIENCE)
            self.socket.sendall(data)

    def go_away(self, last_stream: int) -> None:
        self.send(frames.GoAwayFrame(0, last_stream))

    def round_trip(self) -> None:
        """Returns once the peer has read all that was sent."""
        before = self.pongs
        self.send(frames.PingFrame(0))
        wait_for(lambda: self.pongs > before, "the answer to a PING")

    def wait_until_closed(self) -> None:
        wait_for(lambda: self.closed, "the connection to close")

    def close(self) -> None:
        self.given_up = True
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def _read(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            if self._on_request:
                assert self._take(len(PREFACE)) == PREFACE
            while True:
                frame, length = frames.Frame.parse_frame_header(memoryview(self._take(9)))
                frame.parse_body(memoryview(self._take(length)))
                self._on_stream_frame(frame) if frame.stream_id else self._on_frame(frame)
        self.closed = True

    def _take(self, count: int) -> bytes:
        while len(self._unread) < count:
            waiter = select.poll()
            waiter.register(self.socket, select.POLLIN)
            waiter.poll()
            with self.lock, contextlib.suppress(ssl.SSLWantReadError, BlockingIOError):
                self.socket.setblocking(False)
                if not (data := self.socket.recv(1 << 18)):
                    raise EOFError
                self._unread += data
        data = bytes(self._unread[:count])
        del self._unread[:count]
        return data

    def _on_frame(self, frame: frames.Frame) -> None:
        acknowledges = "ACK" in frame.flags
        if isinstance(frame, frames.SettingsFrame) and not acknowledges:
            self.settings.update(frame.settings)
            self.send(frames.SettingsFrame(0, flags=["ACK"]))
        elif isinstance(frame, frames.PingFrame):
            self.pongs += acknowledges
            self.pings += not acknowledges
            if self.answers_pings and not acknowledges:
                self.send(frames.PingFrame(0, frame.opaque_data, flags=["ACK"]))
        elif isinstance(frame, frames.GoAwayFrame):
            self.goaways.append((frame.last_stream_id, frame.error_code))
        elif isinstance(frame, frames.WindowUpdateFrame):
            with self.lock:
                self.credit += frame.window_increment

    def _on_stream_frame(self, frame: frames.Frame) -> None:
        stream = self.streams.setdefault(frame.stream_id, Stream(self, frame.stream_id))
        if isinstance(frame, frames.HeadersFrame):
            self._block, self._ends_stream = b"", "END_STREAM" in frame.flags
        if isinstance(frame, frames.HeadersFrame | frames.ContinuationFrame):
            self._block += frame.data
            if "END_HEADERS" in frame.flags:
                stream.blocks.append(list(self._decoder.decode(self._block)))
                stream.ended = self._ends_stream
                if self._on_request and len(stream.blocks) == 1:
                    self._on_request(stream)
        elif isinstance(frame, frames.DataFrame):
            stream.body += frame.data
            stream.ended = "END_STREAM" in frame.flags
            if frame.data:
                owed = [0, stream.id] if stream.reading and not stream.ended else [0]
                self.send(*(frames.WindowUpdateFrame(each, len(frame.data)) for each in owed))
        elif isinstance(frame, frames.RstStreamFrame):
            stream.reset_code = frame.error_code
        elif isinstance(frame, frames.WindowUpdateFrame):
            with self.lock:
                stream.credit += frame.window_increment


def request_line(method: str = "GET", target: str = "/") -> list[tuple[str, str]]:
    names = ":method", ":scheme", ":authority", ":path"
    return list(zip(names, [method, "http", "gateway.test", target], strict=True))


def connect(url: str, tls: ssl.SSLContext | None = None) -> Connection:
    address = urlsplit(url)
    connected = socket.create_connection((address.hostname, address.port or 0), PATIENCE)
    if tls:
        connected = tls.wrap_socket(connected, server_hostname=address.hostname)
    return Connection(connected, {})


class Http2Upstream(Upstream):
    """With TLS it prefers HTTP/2, and serves HTTP/1.1 as any Upstream. Without, it is h2c."""

    def __init__(
        self, tls: ssl.SSLContext | None = None, max_streams: int = 100, port: int = 0
    ) -> None:
        self.shared: list[Connection] = []  # less those that carry only probes
        self.stream_handler: Callable[[Stream], None] | None = None  # It must not wait.
        self._context, self._settings = tls, {MAX_STREAMS: max_streams}
        self._all_shared: list[Connection] = []
        self._streams: queue.Queue[Stream] = queue.Queue()
        if tls:
            tls.set_alpn_protocols(["h2", "http/1.1"])
        super().__init__(address=("127.0.0.1", port))
        self.url = self.url.replace("http", "https" if tls else "h2c")

    def take_stream(self) -> Stream:
        wait_for(self._streams.qsize, "a stream to reach the upstream")
        return self._streams.get()

    def stop(self) -> None:
        super().stop()
        for connection in self._all_shared:
            connection.close()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if self._context:
                connection = secured = self._context.wrap_socket(connection, server_side=True)
                if secured.selected_alpn_protocol() != "h2":
                    return super()._serve(connection)
            self._all_shared.append(Connection(connection, self._settings, self._on_request))

    def _on_request(self, stream: Stream) -> None:
        if stream.head()["user-agent"] == "fairgate-probe":
            stream.send_head({":status": "404"}, end=True)
            return
        if stream.connection not in self.shared:
            self.shared.append(stream.connection)
        (self.stream_handler or self._streams.put)(stream)
