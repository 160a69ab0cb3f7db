"""One scenario's processes and files: starting them, reading their cost, and ending them."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from figures import Row
from harness import parts
from harness.waiting import wait_for

Contender = TypeVar("Contender")
Outcome = TypeVar("Outcome")
Command = Sequence[str | Path]


class Unavailable(Exception):
    """A program that the scenario needs is not installed."""


class BrokenRun(Exception):
    """The set-up did not do what the scenario means to measure."""


def program(name: str) -> str:
    if path := shutil.which(name, path=f"{parts.PATH}:/usr/sbin"):
        return path
    raise Unavailable(f"{name} is not installed.")


@dataclass(frozen=True)
class Settings:
    build: Path
    seconds: float
    rounds: int
    load_core: int
    proxy_core: int


@dataclass(frozen=True)
class Server:
    """A single process that listens on loopback."""

    pid: int
    port: int
    log: Path = Path(os.devnull)
    h2c: bool = False  # It speaks only HTTP/2.
    tls: bool = False

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def url(self) -> str:
        scheme = "https" if self.tls else "h2c" if self.h2c else "http"
        return f"{scheme}://{self.address}"

    def cpu_seconds(self) -> float:
        """User and system time of all its threads, which the scheduler keeps in nanoseconds."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def memory_bytes(self) -> int:
        """Resident memory that no file backs, so without its code. Socket buffers are not in it."""
        _, _, rest = Path(f"/proc/{self.pid}/status").read_text().partition("RssAnon:")
        return int(rest.split()[0]) * 1024

    def listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Rig(contextlib.ExitStack):
    """Everything that it starts or writes ends with it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fairgate-bench")))
        self._numbers = itertools.count()

    def write(self, name: str, text: str) -> Path:
        path = self.folder / f"{next(self._numbers)}-{name}"
        path.write_text(text)
        return path

    def tool(self, subcommand: str, **options: object) -> Command:
        pairs = (f"{name}={value}" for name, value in options.items())
        return [self.settings.build / "test/bench/bench_tool", subcommand, *pairs]

    def serve(
        self,
        command_for_port: Callable[[int], Command],
        *,
        under_test: bool = False,
        tls: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> Server:
        """Starts a server on the proxy's core if it is under test, else on the load's."""
        port = parts.free_ports()
        command, log = command_for_port(port), self.write("output.log", "")
        core = self.settings.proxy_core if under_test else self.settings.load_core
        with log.open("w") as output:
            process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *command],
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env={**os.environ, **(environment or {})},
            )
        self.enter_context(killed_at_exit(process))
        server = Server(process.pid, port, log, tls=tls)
        wait_for(
            lambda: process.poll() is not None or server.listens(),
            str(command[0]),
            parts.START_PATIENCE,
        )
        if process.poll() is not None:
            raise BrokenRun(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
        return server

    def take_turns(
        self,
        contenders: Mapping[str, Contender],
        measure: Callable[[Contender], Outcome],
        rounds: int | None = None,
    ) -> dict[str, list[Outcome]]:
        """Measures each once a round. Every other round runs backwards, which cancels a drift."""
        outcomes: dict[str, list[Outcome]] = {name: [] for name in contenders}
        order = list(contenders)
        for _ in range(rounds or self.settings.rounds):
            for name in order:
                try:
                    outcomes[name].append(measure(contenders[name]))
                except BrokenRun as error:
                    raise BrokenRun(f"{name}: {error}") from error
            order.reverse()
        return outcomes


Scenario = Callable[[Rig], Iterable[Row]]


@contextlib.contextmanager
def killed_at_exit(process: "subprocess.Popen[str] | subprocess.Popen[bytes]") -> Iterator[None]:
    with process:
        try:
            yield
        finally:
            process.kill()
