"""An apiserver with one pod, as far as kubectl's exec, cp, logs and port-forward need one.

The pod's commands run on this machine, and its ports echo.
"""

import base64
import hashlib
import json
import struct
import subprocess
import zlib
from urllib.parse import parse_qs, urlsplit

from harness.upstream import Call
from harness.wire import Wire, encode

PATH = "/api/v1/namespaces/default/pods/pod"
LOG = b"first line\nsecond line\n"
PODS = {"name": "pods", "singularName": "pod", "namespaced": True, "kind": "Pod", "verbs": ["get"]}
PAGES = {
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "groups": []},
    "/api/v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": [PODS]},
    PATH: {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "pod", "namespace": "default"},
        "spec": {"containers": [{"name": "main"}]},
        "status": {"phase": "Running"},
    },
}
SUCCESS, FAILURE = b'{"status":"Success"}', b'{"status":"Failure"}'


class WebSocket:
    """RFC 6455, in binary messages."""

    def __init__(self, wire: Wire) -> None:
        self._wire, self._unread = wire, b""

    def receive(self) -> bytes:
        message = b""
        while True:
            first, size = self._wire.read(2)
            size &= 127
            if size >= 126:
                size = int.from_bytes(self._wire.read(2 if size == 126 else 8))
            mask = int.from_bytes((self._wire.read(4) * (size // 4 + 1))[:size])
            payload = (int.from_bytes(self._wire.read(size)) ^ mask).to_bytes(size)
            if first & 8 == 0:  # not a control frame
                message += payload
                if first & 128:
                    return message

    def read(self, count: int) -> bytes:
        while len(self._unread) < count:
            self._unread += self.receive()
        data, self._unread = self._unread[:count], self._unread[count:]
        return data

    def send(self, data: bytes) -> None:
        self._wire.send(struct.pack("!BBQ", 0x82, 127, len(data)) + data)

    def close(self) -> None:
        self._wire.send(struct.pack("!BBH", 0x88, 2, 1000))


class Spdy:
    """SPDY/3.1. It reads no header blocks: kubectl opens its streams in a known order."""

    def __init__(self, link: Wire | WebSocket) -> None:
        self._streams: list[int] = []
        self._link = link
        self._compressor = zlib.compressobj()

    def accept(self, count: int) -> list[int]:
        while len(self._streams) < count:
            self._read_frame()
        return self._streams

    def receive(self) -> tuple[int, bytes, bool]:
        """The next data frame's stream, its bytes, and whether it is the stream's last."""
        while not (frame := self._read_frame()):
            pass
        return frame

    def _read_frame(self) -> tuple[int, bytes, bool] | None:
        first, second = struct.unpack("!II", self._link.read(8))
        payload = self._link.read(second & 0xFFFFFF)
        if first >> 31 == 0:
            return first, payload, bool(second >> 24 & 1)
        if first & 0xFFFF == 1:  # SYN_STREAM
            self._streams.append(int.from_bytes(payload[:4]))
            empty = self._compressor.compress(bytes(4)) + self._compressor.flush(zlib.Z_SYNC_FLUSH)
            self._link.send(struct.pack("!II", 0x80030002, 4 + len(empty)) + payload[:4] + empty)
        return None

    def send(self, stream: int, data: bytes, last: bool = False) -> None:
        self._link.send(struct.pack("!II", stream, last << 24 | len(data)) + data)


def switch(call: Call) -> Wire | WebSocket:
    """Accepts the upgrade, and the first protocol that is offered inside it."""
    request = call.request
    fields = {"Connection": "Upgrade", "Upgrade": request["Upgrade"] or ""}
    if key := request["Sec-WebSocket-Key"]:
        digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        fields["Sec-WebSocket-Accept"] = base64.b64encode(digest).decode()
    offer = "Sec-WebSocket-Protocol" if key else "X-Stream-Protocol-Version"
    fields[offer] = request.all(offer)[0].split(",")[0]
    call.wire.send(encode("HTTP/1.1 101 Switching Protocols", fields, None))
    return WebSocket(call.wire) if key else call.wire


def execute(link: Wire | WebSocket, query: dict[str, list[str]]) -> None:
    """Runs the command once its input has ended."""
    stdin, ended = b"", "stdin" not in query

    def run() -> tuple[bytes, bytes]:
        result = subprocess.run(query["command"], input=stdin, capture_output=True)
        return result.stdout, FAILURE if result.returncode else SUCCESS

    if isinstance(link, WebSocket):
        while not ended and (message := link.receive()) != b"\xff\0":
            stdin += message[1:]
        for channel, data in zip([b"\1", b"\3"], run(), strict=True):
            link.send(channel + data)
        link.close()
        return

    spdy = Spdy(link)
    names = ["status", *(name for name in ["stdin", "stdout", "stderr"] if name in query)]
    streams = dict(zip(names, spdy.accept(len(names)), strict=True))
    while not ended:
        _, data, ended = spdy.receive()
        stdin += data
    output = dict(zip(["stdout", "status"], run(), strict=True))
    for name, stream in reversed(streams.items()):
        spdy.send(stream, output.get(name, b""))
        spdy.send(stream, b"", last=True)


def echo_ports(spdy: Spdy) -> None:
    while True:
        spdy.send(*spdy.receive())


def serve(call: Call) -> None:
    url = urlsplit(call.request.target)
    if url.path == f"{PATH}/exec":
        execute(switch(call), parse_qs(url.query))
        call.wire.read_to_close()
        call.wire.close()
    elif url.path == f"{PATH}/portforward":
        echo_ports(Spdy(switch(call)))
    elif url.path == f"{PATH}/log":
        call.start_stream()
        call.send_chunk(LOG)
        call.finish()
    else:
        page = json.dumps(PAGES.get(url.path, {})).encode()
        call.reply(200 if url.path in PAGES else 404, {"Content-Type": "application/json"}, page)
