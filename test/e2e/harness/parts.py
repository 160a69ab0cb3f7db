"""Real servers and clients, which ./dev installs."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import pytest

from harness.client import Client
from harness.gateway import ROOT
from harness.waiting import wait_for
from harness.wire import Closed

PATH = os.pathsep.join(filter(None, [os.environ.get("FAIRGATE_PARTS"), os.environ["PATH"]]))
START_PATIENCE = 90


def program(name: str) -> str:
    return shutil.which(name, path=PATH) or missing(name)


def missing(name: str) -> NoReturn:
    """Skips the test, or in CI fails it."""
    message = f"{name} is missing: install micromamba and Go, then run ./dev test"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def free_ports(count: int = 1) -> int:
    """The first of a run of free ports, below those that the kernel hands out by itself."""
    while True:
        first = random.SystemRandom().randrange(10000, 30000)
        with contextlib.suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first


@contextlib.contextmanager
def running(command: Sequence[str | Path], log: Path, ready: Callable[[], bool]) -> Iterator[None]:
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env={**os.environ, "PATH": PATH}
        )
    try:
        wait_for(lambda: process.poll() is not None or ready(), str(command[0]), START_PATIENCE)
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def kube_apiserver(folder: Path, *flags: str) -> Iterator[str]:
    """Yields its URL. test/start-apiserver lists the credentials that it leaves in the folder."""
    program("etcd")
    program("kube-apiserver")
    port, log = free_ports(3), folder / "start.log"
    command = [str(ROOT / "test/start-apiserver"), str(folder), str(port), *flags]
    with running(command, log, lambda: "ready:" in log.read_text()):
        yield f"https://127.0.0.1:{port}"


@contextlib.contextmanager
def another_apiserver(folder: Path, first: str, *flags: str) -> Iterator[str]:
    """Yields the URL of one that shares the first's keys and etcd, and stops gracefully."""
    port, etcd_port = free_ports(), int(first.rpartition(":")[2]) + 1
    log = folder / f"start-{port}.log"
    command = ["env", f"ETCD_URL=http://127.0.0.1:{etcd_port}", str(ROOT / "test/start-apiserver")]
    command += [str(folder), str(port), "--shutdown-delay-duration=2s", *flags]
    with running(command, log, lambda: "ready:" in log.read_text()):
        yield f"https://127.0.0.1:{port}"


@contextlib.contextmanager
def llama_server(folder: Path, *more: str) -> Iterator[str]:
    """Yields the URL of a server with two slots for the model "tiny"."""
    from tiny_model import write_model  # numpy is slow to import, and few tests need it

    server, model, port = program("llama-server"), folder / "tiny.gguf", free_ports()
    url = f"http://127.0.0.1:{port}"
    write_model(model)

    def healthy() -> bool:
        with contextlib.suppress(OSError, Closed), contextlib.closing(Client(url)) as client:
            return client.start("GET", "/health").reply().status == 200
        return False

    flags = f"--host 127.0.0.1 --port {port} --alias tiny --parallel 2 --threads 1 --ctx-size 16384"
    with running([server, "--model", model, *flags.split(), *more], folder / "llama.log", healthy):
        yield url
