"""Requests, and the programs that send them. No result leaves here with a wrong reply in it."""

import contextlib
import functools
import json
import re
import select
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from proxies import NOISY
from rig import BrokenRun, Rig, Server, killed_at_exit, program
from upstreams import MODEL

CONFIGMAP = "/api/v1/namespaces/default/configmaps/settings"
CHAT = "/v1/chat/completions"
KEY = "########"  # The load tool overwrites this with the next of `Traffic.keys` numbers.
CLOSE = {"Connection": "close"}
LONGEST_PHASE = 120  # seconds
MOST_REQUESTS = 100_000_000
WARM_UP = 0.1  # seconds
CIPHER = "TLS_AES_128_GCM_SHA256"


def request(
    target: str = CONFIGMAP,
    *,
    method: str = "GET",
    caller: str = NOISY,
    body: str = "",
    headers: Mapping[str, str] | None = None,
) -> str:
    fields = {
        "Host": "127.0.0.1",
        "User-Agent": "bench",
        "Accept": "application/json",
        "Authorization": f"Bearer {caller}",
        **({"Content-Type": "application/json", "Content-Length": str(len(body))} if body else {}),
        **(headers or {}),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n{body}"


def chat_body(prompt_bytes: int, tokens: int, *, stream: bool) -> str:
    """The prompt is prose with line breaks, so that its JSON has escapes to read."""
    line = "A quiet caller should not have to wait for a noisy one, nor a seat stand idle.\n"
    prompt = (line * (prompt_bytes // len(line) + 1))[:prompt_bytes]
    messages = [{"role": "user", "content": prompt}]
    return json.dumps(
        {"model": MODEL, "messages": messages, "max_tokens": tokens, "stream": stream}
    )


def chat(prompt_bytes: int, tokens: int, *, stream: bool = False, **options: Any) -> str:
    body = chat_body(prompt_bytes, tokens, stream=stream)
    return request(CHAT, method="POST", body=body, **options)


@dataclass(frozen=True)
class Traffic:
    """Each connection repeats one of the requests, with a random pause of up to `pause` between."""

    requests: tuple[str, ...] = (request(),)
    connections: int = 128
    pause: float = 0
    rate: int = 0  # requests a second from all connections, in place of pauses
    keys: int = 1
    message_bytes: int = 0  # what is sent in place of the request, once that has opened a tunnel
    statuses: tuple[int, ...] = (200,)
    reply_bytes: int = 1  # the least that a reply's body may hold
    reply_events: int = 0  # the fewest server-sent events that it may hold


@dataclass(frozen=True)
class Result:
    seconds: float
    completed: int
    broken: int
    body_bytes: int
    events: int
    p50: float
    p99: float
    slowest: float
    first_byte_p99: float
    statuses: dict[str, int]


class Load:
    """The load tool, which keeps its connections from one phase to the next."""

    def __init__(self, process: "subprocess.Popen[str]", traffic: Traffic) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._traffic = traffic

    def start(self, seconds: float = LONGEST_PHASE, requests: int = MOST_REQUESTS) -> None:
        print(seconds, requests, file=self._input, flush=True)

    def run(self, seconds: float = LONGEST_PHASE, requests: int = MOST_REQUESTS) -> Result:
        """Sends until either bound is reached, and waits for the replies."""
        self.start(seconds, requests)
        result = self._result()
        if not result.completed:
            raise BrokenRun("no request was completed")
        return result

    def warm_up(self) -> None:
        """Checks nothing, since a limit that is to refuse everything has an allowance to use up."""
        self.start(WARM_UP)
        self._line()

    def interrupt(self) -> Result:
        """Ends the last phase without waiting for its replies."""
        self._process.send_signal(signal.SIGINT)
        return self._result()

    def _line(self) -> str:
        ready, _, _ = select.select([self._output], [], [], LONGEST_PHASE + 10)
        if not (line := ready and self._output.readline()):
            raise BrokenRun("the load tool ended, or is still waiting for a reply")
        return line

    def _result(self) -> Result:
        result, wanted = Result(**json.loads(self._line())), self._traffic
        if result.broken or not set(map(int, result.statuses)) <= set(wanted.statuses):
            raise BrokenRun(f"wanted only status {wanted.statuses} and none broken, got {result}")
        if (
            result.body_bytes < result.completed * wanted.reply_bytes
            or result.events < result.completed * wanted.reply_events
        ):
            raise BrokenRun(f"replies were too short: {result}")
        return result


@contextlib.contextmanager
def connected(rig: Rig, server: Server, traffic: Traffic) -> Iterator[Load]:
    command = rig.tool(
        "load",
        port=server.port,
        requests=rig.write("requests", "\0".join(traffic.requests)),
        connections=traffic.connections,
        pause=traffic.pause,
        interval=traffic.connections / traffic.rate if traffic.rate else 0,
        keys=traffic.keys,
        message_bytes=traffic.message_bytes,
    )
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with killed_at_exit(process):
        yield Load(process, traffic)


@contextlib.contextmanager
def h2load(server: Server, *flags: str, target: str = CONFIGMAP) -> Iterator["H2load"]:
    """For TLS and HTTP/2, which the load tool does not speak."""
    command = [program("h2load"), f"--header=Authorization: Bearer {NOISY}"]
    command += [f"--tls13-ciphers={CIPHER}", *flags, server.url + target]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    watchdog = threading.Timer(LONGEST_PHASE, process.kill)
    with killed_at_exit(process), contextlib.ExitStack() as stack:
        watchdog.start()
        stack.callback(watchdog.cancel)
        yield H2load(process)


class H2load:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout
        self._output = process.stdout

    @functools.cached_property
    def _summary(self) -> str:
        return self._output.read()

    def mean_millis(self) -> float:
        times = re.search(r"time for request: +\S+ +\S+ +([\d.]+)(us|ms|s) ", self._summary)
        if not times:
            raise BrokenRun(f"h2load gave no times:\n{self._summary}")
        return float(times[1]) * {"us": 1e-3, "ms": 1, "s": 1e3}[times[2]]

    def wait_until(self, words: str) -> None:
        if not any(words in line for line in self._output):
            raise BrokenRun(f"h2load never said '{words}'")

    def completed(self) -> int:
        counts = re.search(
            r" ([1-9]\d*) succeeded, 0 failed, 0 errored, 0 timeout\n.* 0 3xx, 0 4xx, 0 5xx",
            self._summary,
        )
        if not counts:
            raise BrokenRun(f"wanted only status 2xx, got:\n{self._summary}")
        return int(counts[1])
