"""What carrying a request costs."""

from collections.abc import Iterator

from figures import Figures, Row, at_least, at_most
from harness.certificates import Authority
from limited import limited
from load import CLOSE, Traffic, h2load, request
from measures import (
    Cost,
    costs,
    cpu_per_request,
    figures,
    per_request,
    sending,
    tls_costs,
)
from proxies import DEFAULT, PLAIN_PATH, Tuning, haproxy, nginx, peers, relay
from rig import BrokenRun, Rig, Server
from upstreams import KIB, MIB, http2_upstream, upstream

SMALL = Traffic(reply_bytes=KIB)
PLAIN = Traffic((request(PLAIN_PATH),), reply_bytes=KIB)


def beside_peers(rig: Rig, origin: Server, traffic: Traffic, tuning: Tuning = DEFAULT) -> Figures:
    servers = {**peers(rig, origin, tuning), "fairgate": limited(rig, origin)}
    return cpu_per_request(rig, sending(traffic, servers))


def over_tls(rig: Rig, origin: Server, *, http2: bool = False) -> dict[str, Server]:
    files = Authority(rig.folder).files()
    return {**peers(rig, origin, Tuning(files, http2)), "fairgate": limited(rig, origin, tls=files)}


def compared(measured: Figures, what: str = "CPU per request", unit: str = "µs") -> Iterator[Row]:
    yield measured.row(what, unit)
    yield measured.ratio("fairgate", measured.better_peer())


def small(rig: Rig) -> Iterator[Row]:
    """1 KiB replies on 128 connections. Throughout this group, fairgate checks a token, classifies,
    counts against a RateLimit for each user and takes a seat; nginx and HAProxy check a rate limit
    and a connection limit, and add two headers. The relay only copies bytes."""
    origin = upstream(rig)
    ours = {
        "fairgate (kubernetes)": (limited(rig, origin), SMALL),
        "fairgate (inference)": (limited(rig, origin, protocol="inference"), PLAIN),
    }
    others = sending(SMALL, {"relay": relay(rig, origin), **peers(rig, origin)})
    cpu = cpu_per_request(rig, others | ours)
    yield cpu.row("CPU per request", "µs")
    for name in ours:
        yield cpu.ratio(name, cpu.better_peer(), must=at_most(1.05))
        yield cpu.ratio(name, "relay", goal=at_most(1.1))


def latency(rig: Rig) -> Iterator[Row]:
    """Small requests at 10,000 a second, evenly spaced over 128 connections. One that a slow reply
    keeps back is timed from when it was due."""
    origin = upstream(rig)
    servers = {"direct": origin, **peers(rig, origin), "fairgate": limited(rig, origin)}
    turns = costs(rig, sending(Traffic(rate=10_000, reply_bytes=KIB), servers))
    p50 = figures(turns, lambda cost: cost.result.p50 * 1e6)
    p99 = figures(turns, lambda cost: cost.result.p99 * 1e6)
    yield from compared(p50, "p50")
    yield from compared(p99, "p99")


def queued(rig: Rig) -> Iterator[Row]:
    """512 connections on 128 seats, so that requests queue, beside 128 connections that need not.
    The upstream takes 1 ms."""
    origin = upstream(rig, service=0.001)
    crowd = Traffic(PLAIN.requests, connections=512, reply_bytes=KIB)
    contenders = {
        "HAProxy, queued": (haproxy(rig, origin, seats=128), crowd),
        "fairgate, unqueued": (limited(rig, origin, protocol="inference"), PLAIN),
        "fairgate, queued": (limited(rig, origin, protocol="inference", seats=128), crowd),
    }
    cpu = cpu_per_request(rig, contenders)
    yield cpu.row("CPU per request", "µs")
    yield cpu.ratio("fairgate, queued", "fairgate, unqueued", at_most(1.3), at_most(1.1))
    yield cpu.ratio("fairgate, queued", "HAProxy, queued")


def access_log(rig: Rig) -> Iterator[Row]:
    """Small requests, each logged to a file. nginx buffers its log."""
    origin = upstream(rig)
    ours, theirs = rig.write("access.log", ""), rig.write("access.log", "")
    servers = {
        "nginx, logging": nginx(rig, origin, access_log=theirs),
        "fairgate": limited(rig, origin),
        "fairgate, logging": limited(rig, origin, flags=["--access-log", str(ours)]),
    }
    cpu = cpu_per_request(rig, sending(SMALL, servers))
    if not (ours.stat().st_size and theirs.stat().st_size):
        raise BrokenRun("an access log is empty")
    yield cpu.row("CPU per request", "µs")
    yield cpu.added("fairgate, logging", "fairgate", "µs")
    yield cpu.ratio("fairgate, logging", "nginx, logging")


def tls(rig: Rig) -> Iterator[Row]:
    """Small requests in HTTP/1.1 over TLS 1.3 from the client, and in the clear to the upstream."""
    flags = "--h1", f"--clients={SMALL.connections}"
    yield from compared(tls_costs(rig, over_tls(rig, upstream(rig)), *flags)[0])


def http2(rig: Rig) -> Iterator[Row]:
    """Small requests in HTTP/2 over TLS 1.3, 16 at a time on each of 8 connections, and in the
    clear to the upstream. The HTTP/2 upstream is nginx, which writes each reply by itself."""
    flags = "--clients=8", "--max-concurrent-streams=16"
    origins = {"HTTP/1.1": (upstream(rig), 1, 1.5), "HTTP/2": (http2_upstream(rig), 1.3, 2)}
    for version, (origin, must, goal) in origins.items():
        cpu, latency = tls_costs(rig, over_tls(rig, origin, http2=True), *flags)
        yield cpu.row(f"CPU per request to {version}", "µs")
        yield cpu.ratio("HAProxy", "fairgate", at_least(must), at_least(goal))
        yield latency.row("Mean latency", "ms")


def downloads(rig: Rig) -> Iterator[Row]:
    """100 MB replies on 2 connections. The peers have 256 KiB buffers."""
    size = 100_000_000
    origin, traffic = upstream(rig, reply_bytes=size), Traffic(connections=2, reply_bytes=size)
    yield from compared(beside_peers(rig, origin, traffic, Tuning(bulk=True)))


def uploads(rig: Rig) -> Iterator[Row]:
    """3 MiB request bodies on 8 connections. The peers have 256 KiB buffers and stream them."""
    traffic = Traffic((request(method="PUT", body="1" * 3 * MIB),), 8, reply_bytes=KIB)
    yield from compared(beside_peers(rig, upstream(rig), traffic, Tuning(bulk=True)))


def connections(rig: Rig) -> Iterator[Row]:
    """Each small request comes on a new connection, 32 at a time."""
    traffic = Traffic((request(headers=CLOSE),), 32, reply_bytes=KIB)
    yield from compared(beside_peers(rig, upstream(rig), traffic))


def handshakes(rig: Rig) -> Iterator[Row]:
    """The same over TLS 1.3, with a full handshake each time and a P-256 certificate. Each proxy
    issues its default number of session tickets, and none is used."""
    # A count, as h2load may never end a timed run while it is connecting.
    count = 32 + round(1000 * rig.settings.seconds)
    flags = "--h1", "--clients=32", f"--requests={count}", "--header=Connection: close"

    def measure(server: Server) -> float:
        before = server.cpu_seconds()
        with h2load(server, *flags) as load:
            completed = load.completed()
        return (server.cpu_seconds() - before) * 1e6 / completed

    yield from compared(Figures.of(rig.take_turns(over_tls(rig, upstream(rig)), measure)))


def tunnels(rig: Rig) -> Iterator[Row]:
    """Upgraded connections to an upstream that echoes: 64-byte messages on 128 of them, then
    256 KiB messages on 4, for which the peers have 256 KiB buffers."""
    origin, upgrade = upstream(rig), {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}
    opening = request("/api/v1/namespaces/default/pods/shell/exec", headers=upgrade)

    def echoes(size: int, count: int, *, bulk: bool) -> dict[str, list[Cost]]:
        tuning = Tuning(bulk=bulk, streaming=not bulk, tunnels=True)
        servers = {"relay": relay(rig, origin), **peers(rig, origin, tuning)}
        # The tunnels open in the warm-up, so any later status means that one did not.
        traffic = Traffic((opening,), count, message_bytes=size, statuses=(), reply_bytes=size)
        return costs(rig, sending(traffic, servers | {"fairgate": limited(rig, origin)}))

    cpu = figures(echoes(64, 128, bulk=False), per_request)
    yield from compared(cpu, "CPU per message and its echo")
    bulk = echoes(256 * KIB, 4, bulk=True)
    cpu = figures(bulk, lambda cost: cost.cpu_micros * 1e6 / (2 * cost.result.body_bytes))
    yield from compared(cpu, "CPU per GB", "ms")


SCENARIOS = (
    small,
    latency,
    queued,
    access_log,
    tls,
    http2,
    downloads,
    uploads,
    connections,
    handshakes,
    tunnels,
)
