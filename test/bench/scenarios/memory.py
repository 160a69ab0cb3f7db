"""What an open stream holds. The kernel's socket buffers are not counted."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from figures import Figures, Row, at_most
from harness.certificates import Authority
from harness.waiting import wait_for
from limited import limited, metering
from load import CHAT, chat_body, h2load
from proxies import Tuning, peers
from rig import BrokenRun, Rig, Server
from upstreams import KIB, Engine, occupancy, upstream

FIRST_STREAMS = 200  # They pay for whatever a process sets up only once.
COUNTED_STREAMS = 1000
STREAMS_AT_ONCE = 20


@dataclass(frozen=True)
class Way:
    tls: bool
    http2: bool = False

    def flags(self, streams: int) -> list[str]:
        """Streams open a few at a time, so that no peak of handshakes is taken for their cost."""
        each = STREAMS_AT_ONCE if self.http2 else 1
        return [
            *(f"--requests={streams}", f"--clients={streams // each}"),
            *(f"--rate={STREAMS_AT_ONCE // each}", "--rate-period=25ms"),
            f"--max-concurrent-streams={each}" if self.http2 else "--h1",
        ]


WAYS = {"HTTP/1.1": Way(False), "HTTP/1.1 over TLS": Way(True), "HTTP/2 over TLS": Way(True, True)}


def kib_per_stream(
    origin: Server, way: Way, target: str, flags: Sequence[str], server: Server
) -> float:
    wait_for(lambda: occupancy(origin).open == 0, "the last streams to end")
    with contextlib.ExitStack() as clients:

        def memory_with(more: int) -> int:
            total = occupancy(origin).open + more
            clients.enter_context(h2load(server, *way.flags(more), *flags, target=target))
            wait_for(lambda: occupancy(origin).open == total, f"{total} streams", timeout=30)
            time.sleep(0.6)  # for each stream's first events to pass through
            if occupancy(origin).open != total:
                raise BrokenRun("streams ended that should have stayed open")
            return server.memory_bytes()

        before = memory_with(FIRST_STREAMS)
        return (memory_with(COUNTED_STREAMS) - before) / COUNTED_STREAMS / KIB


def memory_rows(
    rig: Rig, origin: Server, gateway: Callable[..., Server], target: str, *flags: str
) -> Iterator[Row]:
    """One round, on new processes, as a process keeps the memory that it has once needed."""
    files = Authority(rig.folder).files()
    for name, way in WAYS.items():
        tls = files if way.tls else None
        with Rig(rig.settings) as own:
            servers = peers(own, origin, Tuning(tls, way.http2, streaming=True))
            servers["fairgate"] = gateway(own, origin, tls=tls)
            measure = functools.partial(kib_per_stream, origin, way, target, flags)
            memory = Figures.of(own.take_turns(servers, measure, rounds=1))
        yield memory.row(f"Memory per stream in {name}", "KiB")
        must = None if way.http2 else at_most(1)
        yield memory.ratio("fairgate", "HAProxy", must, at_most(0.5))


def watches(rig: Rig) -> Iterator[Row]:
    """What 1,000 more open watches add to resident memory, without the kernel's socket buffers. In
    HTTP/2, 20 share a connection. Each has a plain HTTP/1.1 connection to the upstream."""
    yield from memory_rows(rig, upstream(rig), limited, "/api/v1/pods?watch=true")


def streams(rig: Rig) -> Iterator[Row]:
    """The same for chat streams with 1 KiB prompts, whose tokens fairgate meters."""
    body = rig.write("chat.json", chat_body(KIB, 1000, stream=True))
    flags = f"--data={body}", "--header=Content-Type: application/json"
    yield from memory_rows(rig, upstream(rig, engine=Engine(step=0.25)), metering, CHAT, *flags)


SCENARIOS = (watches, streams)
