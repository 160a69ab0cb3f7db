"""The fairgate binary: run to its end, or kept running as a gateway."""

import contextlib
import json
import os
import re
import ssl
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.client import Client
from harness.metrics import Metrics
from harness.objects import Object
from harness.waiting import PATIENCE, wait_for
from harness.wire import Fields, Message

ROOT = Path(__file__).parents[3]
BINARY = Path(os.environ.get("FAIRGATE", ROOT / "build/release/fairgate")).resolve()
ANY_PORT = "127.0.0.1:0"


def assert_no_sanitizer_spoke(output: str) -> None:
    assert not re.search(r"Sanitizer|runtime error:", output), output


def fairgate(*arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        [BINARY, *arguments], input=stdin, capture_output=True, text=True, timeout=3 * PATIENCE
    )
    assert_no_sanitizer_spoke(result.stderr)
    return result


def write_objects(path: Path, objects: Sequence[Object]) -> Path:
    path.write_text(yaml.safe_dump_all(json.loads(json.dumps(objects))))  # JSON drops aliases
    return path


def serve_arguments(folder: Path, given: Sequence[Object | str | Path]) -> list[str]:
    """Objects go to a file, the rest are flags. Adds free ports, one thread and an access log."""
    objects = [each for each in given if isinstance(each, dict)]
    flags = [str(each) for each in given if not isinstance(each, dict)]
    spec: Object = next((each["spec"] for each in objects if each["kind"] == "Gateway"), {})
    defaults = {"--threads": "1", "--access-log": str(folder / "access.log")}
    if "listeners" not in spec:
        defaults["--listen"] = ANY_PORT
    if "admin" not in spec:
        defaults["--admin"] = ANY_PORT
    if objects:
        flags += ["-f", str(write_objects(folder / "fairgate.yaml", objects))]
    return ["serve", *flags, *(f"{k}={v}" for k, v in defaults.items() if k not in flags)]


class Gateway:
    def __init__(self, folder: Path, arguments: Sequence[str]) -> None:
        self.folder = folder
        self._clients: list[Client] = []
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            self.process = subprocess.Popen(
                [BINARY, *arguments], stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
        try:
            self.admin_url = wait_for(self._announced_admin, "the gateway to start")
        except AssertionError:
            self.process.kill()
            raise
        self.urls: list[str] = re.findall(r"listening on (https?://[\d.:]+)", self.stderr)
        self.url = self.urls[0]

    @property
    def stdout(self) -> str:
        return (self.folder / "stdout").read_text()

    @property
    def stderr(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def is_sanitized(self) -> bool:
        return bool(re.search("lib[at]san", Path(f"/proc/{self.process.pid}/maps").read_text()))

    def connect(self, tls: ssl.SSLContext | None = None, source: str = "127.0.0.1") -> Client:
        self._clients.append(client := Client(self.url, tls, source))
        return client

    def start(
        self, method: str = "GET", target: str = "/", fields: Fields = (), body: bytes | None = None
    ) -> Client:
        """Sends a request on a new connection."""
        return self.connect().start(method, target, fields, body)

    def get(self, target: str = "/", fields: Fields = ()) -> Message:
        return self.start("GET", target, fields).reply()

    def admin(self, target: str) -> Message:
        with contextlib.closing(Client(self.admin_url)) as client:
            return client.start("GET", target, {"Host": "localhost"}).reply()

    def metrics(self) -> Metrics:
        reply = self.admin("/metrics")
        assert reply.status == 200
        return Metrics(reply.body.decode())

    def wait_until(self, *, seats: int, waiting: int = 0) -> None:
        """Waits until exactly so many seats are held and so many requests are queued."""
        seen: list[float] = []

        def reached() -> bool:
            metrics = self.metrics()
            seen[:] = map(metrics.apf, ["current_executing_seats", "current_inqueue_requests"])
            return seen == [seats, waiting]

        try:
            wait_for(reached, f"{seats} seats held and {waiting} waiting")
        except AssertionError as error:
            error.add_note(f"last seen: {seen}")
            raise

    def access_log(self, count: int = 1) -> list[dict[str, Any]]:
        """Every entry, once there are at least so many, and one for each reply so far."""
        if self.process.poll() is None:
            metrics = self.metrics()
            replies = "fairgate_upstream_replies_total", "fairgate_rejected_requests_total"
            count = max(count, int(sum(map(metrics.total, replies))))
        path = self.folder / "access.log"
        wait_for(lambda: path.read_bytes().count(b"\n") >= count, f"{count} access log entries")
        return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]

    def stop(self) -> None:
        """Drops every client, then checks that nothing is left behind and the exit is clean."""
        try:
            for client in self._clients:
                client.reset()
            if self.process.poll() is None:
                self.wait_until(seats=0)
                self.process.terminate()
            assert self.process.wait(PATIENCE) == 0
            assert_no_sanitizer_spoke(self.stderr)
        finally:
            self.process.kill()
            self.process.wait()
            print(self.stderr)  # pytest shows it if the test failed

    def _announced_admin(self) -> str | None:
        assert self.process.poll() is None, self.stderr
        found = re.search(r"admin on (https?://[\d.:]+).*\n", self.stderr)
        return found[1] if found else None
