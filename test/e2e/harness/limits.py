"""What the tests of limits share: a real Valkey, a movable clock, and ways to ask and to count."""

import contextlib
import signal
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from harness import parts
from harness.gateway import Gateway, write_objects
from harness.objects import Object, caller, make
from harness.waiting import PATIENCE, wait_for


def limit(name: str = "limit", **spec: Any) -> Object:
    return make("RateLimit", name, spec)


def hourly(count: int) -> Object:
    return {"limit": count, "period": "1h"}


def monthly(count: int) -> Object:
    return {"requests": count, "period": "month"}


def statuses(gateway: Gateway, count: int, user: str = "alice", target: str = "/") -> list[int]:
    """Of so many requests in turn."""
    with contextlib.closing(gateway.connect()) as client:
        return [client.start("GET", target, caller(user)).reply().status for _ in range(count)]


def at_once(gateways: Sequence[Gateway], each: int) -> Counter[int]:
    clients = [gateway.connect() for _ in range(each) for gateway in gateways]
    for client in clients:
        client.start("GET", "/", caller("alice"))
    return Counter(client.reply().status for client in clients)


def used(gateway: Gateway, query: str = "") -> dict[str, int]:
    """By key, from /usage."""
    return {row["key"]: row["used"] for row in gateway.admin(f"/usage{query}").json()["limits"]}


def await_used(gateway: Gateway, expected: dict[str, int]) -> None:
    """A global quota is settled after the reply has left, so /usage may not show it at once."""
    wait_for(lambda: used(gateway) == expected, f"/usage to show {expected}")


def reload(gateway: Gateway, *objects: Object) -> None:
    before = gateway.stderr.count("reloaded")
    draft = write_objects(gateway.folder / "draft", objects)
    draft.replace(gateway.folder / "fairgate.yaml")
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: gateway.stderr.count("reloaded") > before, "the reload")


def crash(gateway: Gateway) -> None:
    gateway.process.kill()
    gateway.process.wait()
    gateway.process.returncode = 0  # the fixture checks for a clean exit


class Clock:
    """The wall clock of the gateways that it starts. Their monotonic clock is left alone."""

    def __init__(self, folder: Path, serve: Callable[..., Gateway]) -> None:
        self._file, self._serve = folder / "faketime", serve
        self.set("+0")

    def set(self, time: str) -> None:
        """An offset such as -1h, or a time in UTC such as 2030-01-31 23:59:00."""
        draft = self._file.with_suffix(".new")
        draft.write_text(time)
        draft.replace(self._file)

    def serve(self, *given: Object | str) -> Gateway:
        faketime = [parts.program("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", subprocess.check_output(faketime, text=True).strip())
            patch.setenv("FAKETIME_TIMESTAMP_FILE", str(self._file))
            patch.setenv("FAKETIME_NO_CACHE", "1")
            patch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            patch.setenv("TZ", "UTC")
            return self._serve(*given)


class Valkey:
    """It keeps nothing on disk unless told to SAVE."""

    def __init__(self, folder: Path, *flags: str) -> None:
        """In flags, PORT stands for a second port, which is for TLS."""
        self.port = parts.free_ports(2)
        self._log = folder / "valkey.log"
        self._command = [parts.program("valkey-server"), "--bind", "127.0.0.1", "--save", ""]
        self._command += ["--port", str(self.port), "--dir", str(folder)]
        self._command += [str(self.port + 1) if flag == "PORT" else flag for flag in flags]
        self.start()

    def start(self) -> None:
        with self._log.open("w") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        wait_for(lambda: "Ready to accept" in self._log.read_text(), "Valkey to start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        yield
        self._process.send_signal(signal.SIGCONT)

    def ask(self, *words: str) -> str:
        command = [parts.program("valkey-cli"), "-p", str(self.port), *words]
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    def settings(self, **others: str) -> Object:
        """For Gateway.spec.store, with a timeout that a busy machine does not run into."""
        return {"url": f"redis://127.0.0.1:{self.port}", "timeout": "5s", **others}


def await_store(*gateways: Gateway, up: bool = True) -> None:
    def settled() -> bool:
        return all(gateway.metrics().total("fairgate_store_up") == up for gateway in gateways)

    wait_for(settled, "the store")
