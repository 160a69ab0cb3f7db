"""Steady requests from a few threads, for tests that change something meanwhile."""

import collections
import contextlib
import ssl
import threading
from collections.abc import Iterator

from harness.client import Client
from harness.wire import Closed


@contextlib.contextmanager
def steady_traffic(
    url: str, target: str = "/", method: str = "POST", tls: ssl.SSLContext | None = None
) -> Iterator[collections.Counter[int | str]]:
    """Yields how often each status or failure was seen. A thread ends when it cannot connect."""
    seen: collections.Counter[int | str] = collections.Counter()
    lock, done = threading.Lock(), threading.Event()

    def count(outcome: int | str) -> None:
        with lock:
            seen[outcome] += 1

    def use(client: Client, requests: int) -> None:
        for _ in range(requests):
            reply = client.start(method, target, body=b"{}" if method == "POST" else None).reply()
            count(reply.status)
            if done.wait(0.005) or reply["Connection"] == "close":
                return

    def run(requests_per_connection: int) -> None:
        while not done.is_set():
            try:
                with contextlib.closing(Client(url, tls)) as client:
                    use(client, requests_per_connection)
            except ConnectionRefusedError:
                return count("refused")
            except (Closed, OSError) as error:
                count(repr(error))

    threads = [threading.Thread(target=run, args=[n]) for n in (20, 10**6, 10**6, 10**6)]
    for thread in threads:
        thread.start()
    try:
        yield seen
    finally:
        done.set()
        for thread in threads:
            thread.join()
