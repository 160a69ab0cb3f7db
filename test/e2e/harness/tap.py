"""A TCP relay on loopback that can hold back what a server answers to some of its clients."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator


class Tap:
    def __init__(self, server_port: int) -> None:
        self._server = ("127.0.0.1", server_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._connections: list[tuple[bytearray, threading.Event]] = []  # what it sent, its valve
        threading.Thread(target=self._accept, daemon=True).start()

    @contextlib.contextmanager
    def holding_replies_to(self, sent: bytes) -> Iterator[None]:
        """Of the connections that have sent these bytes so far."""
        valves = [valve for said, valve in self._connections if sent in said]
        assert valves
        for valve in valves:
            valve.clear()
        yield
        for valve in valves:
            valve.set()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._join(self._listener.accept()[0], socket.create_connection(self._server))

    def _join(self, client: socket.socket, server: socket.socket) -> None:
        said, valve = bytearray(), threading.Event()
        valve.set()
        self._connections.append((said, valve))
        for way in [(client, server, said.extend), (server, client, lambda _: valve.wait())]:
            threading.Thread(target=copy, args=way, daemon=True).start()


def copy(source: socket.socket, sink: socket.socket, first: Callable[[bytes], object]) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            first(data)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
