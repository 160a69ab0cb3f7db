"""The gateway under test, with its configuration, its servers and its store."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path

from harness.certificates import Authority
from harness.gateway import ANY_PORT, Gateway, serve_arguments
from harness.limits import Valkey, await_store, limit
from harness.objects import TRUST_LOOPBACK, Object, backend, level, schema, settings
from soak.clients import Listener
from soak.servers import Server
from soak.traffic import MAX_BODY_BYTES, Ledger

THREADS = 3
TIMEOUT = 2  # seconds that the gateway waits for a client or a server
SLOTS = 1000
BOOKS = ["local-books", "global-books"]  # Limits that refuse nothing, and count everything.


class Rig:
    def __init__(self, folder: Path, ledger: Ledger, stack: contextlib.ExitStack) -> None:
        self._folder, self._authority = folder, Authority(folder / "authority")
        secure = self._authority.server
        self.servers = {
            "cluster": [Server(ledger, None, False), Server(ledger, secure(), True)],
            "models": [Server(ledger, secure(), False), Server(ledger, None, True)],
        }
        for server in (*self.servers["cluster"], *self.servers["models"]):
            stack.callback(server.kill)
        self.store = Valkey(folder)
        stack.callback(self.store.kill)

        self._certificate = self._authority.files()
        arguments = serve_arguments(folder, [*self.objects(0), "--threads", str(THREADS)])
        self.gateway = Gateway(folder, arguments)
        stack.callback(self.gateway.process.wait)
        stack.callback(self.gateway.process.kill)
        await_store(self.gateway)
        self._proc = Path(f"/proc/{self.gateway.process.pid}")

    def listeners(self) -> list[Listener]:
        (for_http2 := self._authority.client()).set_alpn_protocols(["h2"])
        plain, secure = self.gateway.urls
        return [Listener(plain, None, None), Listener(secure, self._authority.client(), for_http2)]

    def objects(self, edition: int) -> list[Object]:
        """Each edition differs from the last in its seats, queues, limits and store."""
        timeouts = ["head", "handshake", "stall", "upstreamIdle"]
        gateway = settings(
            listeners=[{"address": ANY_PORT}, {"address": ANY_PORT, "tls": self._certificate}],
            authentication=TRUST_LOOPBACK,
            store=self.store.settings(timeout=f"{300 + edition // 2 % 2}ms"),
            stateDir=str(self._folder / "state"),
            timeouts=dict.fromkeys(timeouts, f"{TIMEOUT}s"),
            bounds={"requestBufferBytes": "256Ki", "replyBufferBytes": "1Mi", "bufferBytes": "2Mi"},
        )
        queuing = {"queues": 4 + edition % 3, "handSize": 1, "queueLengthLimit": 2}
        batch = level("batch", 5, queuing)
        batch["metadata"]["annotations"] = {"fairgate/preemptible": "true"}
        backends = [self._backend("models", 5 + edition % 3), self._backend("cluster", 12)]
        return [gateway, *backends, batch, schema("batch", "batch"), *self._limits(edition)]

    def descriptors(self) -> Counter[str]:
        """The gateway's, by what they are open on."""
        found: Counter[str] = Counter()
        for link in (self._proc / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found[re.sub(r":\[\d+\]", "", os.readlink(link))] += 1
        return found

    def resident_kib(self) -> int:
        return int((self._proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 10

    def _backend(self, name: str, seats: int) -> Object:
        is_cluster = name == "cluster"
        return backend(
            *(server.url for server in self.servers[name]),
            name=name,
            protocol="kubernetes" if is_cluster else "inference",
            match={"pathPrefixes": ["/api" if is_cluster else "/v1"]},
            tls={"caFile": self._authority.file},
            seats=seats,
            maxQueueWait="500ms",
            timeout=f"{TIMEOUT}s",
            maxBodyBytes=MAX_BODY_BYTES,
        )

    @staticmethod
    def _limits(edition: int) -> list[Object]:
        quota = {"tokens": 10**12, "requests": 10**12, "period": "month"}
        tight = {
            "requests": {"limit": 8 + edition % 2, "period": "1s", "burst": 3},
            "tokens": {"limit": 600, "period": "1s", "burst": 1500},
            "concurrency": 2,
            "maxWait": "50ms",
        }
        small = {"tokens": 1400 if edition % 3 else 300, "period": "hour"}
        found = []
        for scope, books in zip(["local", "global"], BOOKS, strict=True):
            found += [
                limit(books, scope=scope, per=["user"], concurrency=SLOTS, quota=quota),
                limit(f"{scope}-tight", scope=scope, match={"groups": [scope]}, **tight),
            ]
        scope = ["local", "global"][edition % 2]
        poor = {"groups": ["poor"]}
        return [
            *found,
            limit(f"poor-{edition}", scope=scope, match=poor, per=["user"], quota=small),
        ]
