"""A client on one connection. Sending and reading are separate steps, so a test can act between."""

import socket
import ssl
from typing import Self
from urllib.parse import urlsplit

from harness.waiting import PATIENCE
from harness.wire import Fields, Message, Wire, encode, pairs


def request(
    method: str = "GET", target: str = "/", fields: Fields = (), body: bytes | None = None
) -> bytes:
    fields = pairs(fields)
    if not any(name == "Host" for name, _ in fields):
        fields.insert(0, ("Host", "gateway.test"))
    return encode(f"{method} {target} HTTP/1.1", fields, body)


class Client(Wire):
    def __init__(
        self, url: str, tls: ssl.SSLContext | None = None, source: str = "127.0.0.1"
    ) -> None:
        """source may be any address in 127.0.0.0/8, to look like another machine."""
        address = urlsplit(url)
        connection = socket.create_connection(
            (address.hostname, address.port or 0), PATIENCE, (source, 0)
        )
        if tls:
            connection = tls.wrap_socket(connection, server_hostname=address.hostname)
        super().__init__(connection)

    def start(
        self, method: str = "GET", target: str = "/", fields: Fields = (), body: bytes | None = None
    ) -> Self:
        self.send(request(method, target, fields, body))
        return self

    def reply(self) -> Message:
        """The next reply, whole. For the reply to HEAD, use read_head."""
        head = self.read_head()
        return head if head.status < 200 or head.status in (204, 304) else self.read_body(head)
