"""What goes wrong around the gateway, one thing after another."""

import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from harness.limits import reload
from harness.waiting import wait_for
from soak.rig import THREADS, Rig
from soak.servers import Server

OUTAGE = 0.7  # seconds, which is longer than the store's timeout


class Faults:
    def __init__(self, rig: Rig, pause: float, done: threading.Event) -> None:
        self.counts: Counter[str] = Counter()
        self.rounds = 0
        self.outages: dict[str, list[tuple[float, float]]] = {name: [] for name in rig.servers}
        self._rig, self._pause, self._done = rig, pause, done

    def inflict(self, chance: random.Random) -> None:
        """Each round has every fault, in a new order. Nothing is left broken at the end."""
        faults: list[tuple[str, Callable[[], object]]] = [
            *[("reloads", self._reload)] * 3,
            ("invalid reloads", self._reload_invalid),
            ("store killed", self._kill_store),
            ("store frozen", self._freeze_store),
            ("store flushed", self._flush_store),
            ("store hung up", partial(self._rig.store.ask, "CLIENT", "KILL", "TYPE", "normal")),
        ]
        for backend, servers in self._rig.servers.items():
            faults += [("server killed", partial(self._kill, backend, [each])) for each in servers]
            faults.append(("backend killed", partial(self._kill, backend, servers)))
        while True:
            for name, fault in chance.sample(faults, len(faults)):
                if self._done.wait(2 * self._pause * chance.random()):
                    return
                self.counts[name] += 1
                fault()
            self.rounds += 1

    def _reload(self) -> None:
        reload(self._rig.gateway, *self._rig.objects(self.counts["reloads"]))

    def _reload_invalid(self) -> None:
        gateway = self._rig.gateway
        (gateway.folder / "fairgate.yaml").write_text("kind: [")
        gateway.process.send_signal(signal.SIGHUP)
        in_force = "fairgate_config_last_reload_successful"
        wait_for(lambda: not gateway.metrics().total(in_force), "the reload to fail")
        self._reload()

    def _await_links(self) -> None:
        """Only the store knows what became of a batch whose answer was lost. If it loses its data
        before it has been asked, no count can be exact."""
        ask = self._rig.store.ask
        wait_for(lambda: ask("CLIENT", "LIST").count("cmd=evalsha") >= THREADS, "every thread")

    def _flush_store(self) -> None:
        self._await_links()
        self._rig.store.ask("FLUSHALL")

    def _kill_store(self) -> None:
        self._await_links()
        self._rig.store.kill()
        time.sleep(OUTAGE)
        self._rig.store.start()

    def _freeze_store(self) -> None:
        with self._rig.store.frozen():
            time.sleep(OUTAGE)

    def _kill(self, backend: str, servers: list[Server]) -> None:
        began = time.monotonic()
        for server in servers:
            server.kill()
        time.sleep(OUTAGE)
        for server in servers:
            server.start()
        self.outages[backend].append((began, time.monotonic()))
