"""What carrying a request costs."""

from collections.abc import Iterator

from figures import Figures, Row, at_most
from harness.certificates import Authority
from harness.objects import FLOWCONTROL, Object, make
from limited import metering
from load import CLOSE, Traffic, chat, request
from measures import cpu_per_request, cpu_per_tls_request, memory_per_stream, sending
from proxies import (
    DEFAULT,
    PLAIN_PATH,
    Tuning,
    fairgate,
    haproxy,
    nginx,
    peers,
    relay,
)
from rig import BrokenRun, Rig, Server
from upstreams import KIB, MIB, Engine, http2_upstream, upstream

SMALL = Traffic(reply_bytes=KIB)
PLAIN = Traffic((request(PLAIN_PATH),), reply_bytes=KIB)
CIPHER = "--tls13-ciphers=TLS_AES_128_GCM_SHA256"


def beside_peers(rig: Rig, origin: Server, traffic: Traffic, tuning: Tuning = DEFAULT) -> Figures:
    servers = {**peers(rig, origin, tuning), "fairgate": fairgate(rig, origin)}
    return cpu_per_request(rig, sending(traffic, servers))


def cpu_rows(cpu: Figures) -> Iterator[Row]:
    yield from cpu.rows("CPU per request", "µs")
    yield cpu.ratio("fairgate", cpu.better_peer())


def small(rig: Rig) -> Iterator[Row]:
    """1 KiB replies on 128 connections. fairgate checks a token, classifies and takes a seat."""
    origin = upstream(rig)
    ours = {
        "fairgate (kubernetes)": (fairgate(rig, origin), SMALL),
        "fairgate (inference)": (fairgate(rig, origin, protocol="inference"), PLAIN),
    }
    others = sending(SMALL, {"relay": relay(rig, origin), **peers(rig, origin)})
    cpu = cpu_per_request(rig, others | ours)
    yield from cpu.rows("CPU per request", "µs")
    for name in ours:
        yield cpu.ratio(name, cpu.better_peer(), must=at_most(1.1))
        yield cpu.ratio(name, "relay", goal=at_most(1.1))


def queued(rig: Rig) -> Iterator[Row]:
    """512 connections on 128 seats, so that requests queue, beside 128 connections that need not.
    The upstream takes 1 ms."""
    origin = upstream(rig, service=0.001)
    crowd = Traffic(PLAIN.requests, connections=512, reply_bytes=KIB)
    contenders = {
        "HAProxy, queued": (haproxy(rig, origin, seats=128), crowd),
        "fairgate, unqueued": (fairgate(rig, origin, protocol="inference"), PLAIN),
        "fairgate, queued": (fairgate(rig, origin, protocol="inference", seats=128), crowd),
    }
    cpu = cpu_per_request(rig, contenders)
    yield from cpu.rows("CPU per request", "µs")
    yield cpu.ratio("fairgate, queued", "fairgate, unqueued", at_most(1.3), at_most(1.1))
    yield cpu.ratio("fairgate, queued", "HAProxy, queued")


def access_log(rig: Rig) -> Iterator[Row]:
    """Small requests, each logged to a file. nginx buffers its log."""
    origin = upstream(rig)
    ours, theirs = rig.write("access.log", ""), rig.write("access.log", "")
    servers = {
        "nginx, logging": nginx(rig, origin, access_log=theirs),
        "fairgate": fairgate(rig, origin),
        "fairgate, logging": fairgate(rig, origin, flags=["--access-log", str(ours)]),
    }
    cpu = cpu_per_request(rig, sending(SMALL, servers))
    if not (ours.stat().st_size and theirs.stat().st_size):
        raise BrokenRun("an access log is empty")
    yield from cpu.rows("CPU per request", "µs")
    yield cpu.added("fairgate, logging", "fairgate", "µs")
    yield cpu.ratio("fairgate, logging", "nginx, logging")


def tls(rig: Rig) -> Iterator[Row]:
    """Small requests in HTTP/1.1 over TLS 1.3 from the client, and in the clear to the upstream."""
    origin, files = upstream(rig), Authority(rig.folder).files()
    servers = {
        **peers(rig, origin, Tuning(tls=files)),
        "fairgate": fairgate(rig, origin, tls=files),
    }
    yield from cpu_rows(cpu_per_tls_request(rig, servers, "--h1", CIPHER))


def http2(rig: Rig) -> Iterator[Row]:
    """Small requests in HTTP/2 over TLS 1.3, 16 at a time on each of 8 connections, and in the
    clear to the upstream."""
    files = Authority(rig.folder).files()
    flags = CIPHER, "--clients=8", "--max-concurrent-streams=16"
    origins = {"HTTP/1.1": (upstream(rig), None), "HTTP/2": (http2_upstream(rig), at_most(0.5))}
    for version, (origin, goal) in origins.items():
        servers = {
            **peers(rig, origin, Tuning(tls=files, http2=True)),
            "fairgate": fairgate(rig, origin, tls=files),
        }
        cpu = cpu_per_tls_request(rig, servers, *flags)
        yield from cpu.rows(f"CPU per request to {version}", "µs")
        yield cpu.ratio("fairgate", "HAProxy", at_most(1), goal)


def downloads(rig: Rig) -> Iterator[Row]:
    """100 MB replies on 2 connections. The peers have 256 KiB buffers."""
    size = 100_000_000
    origin, traffic = upstream(rig, reply_bytes=size), Traffic(connections=2, reply_bytes=size)
    yield from cpu_rows(beside_peers(rig, origin, traffic, Tuning(bulk=True)))


def uploads(rig: Rig) -> Iterator[Row]:
    """3 MiB request bodies on 8 connections. The peers have 256 KiB buffers and stream them."""
    traffic = Traffic((request(method="PUT", body="1" * 3 * MIB),), 8, reply_bytes=KIB)
    yield from cpu_rows(beside_peers(rig, upstream(rig), traffic, Tuning(bulk=True)))


def connections(rig: Rig) -> Iterator[Row]:
    """Each small request comes on a new connection, 32 at a time."""
    traffic = Traffic((request(headers=CLOSE),), 32, reply_bytes=KIB)
    yield from cpu_rows(beside_peers(rig, upstream(rig), traffic))


def tenant_schema(number: int) -> Object:
    """Even tenants are known by their user. Odd ones share the caller's group, and differ only by
    namespace."""
    name = f"tenant-{number}"
    subject = {"kind": "User", "user": {"name": name}}
    if number % 2:
        subject = {"kind": "Group", "group": {"name": "system:serviceaccounts"}}
    resources = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": [name]}
    spec = {
        "matchingPrecedence": 1000 + number,
        "priorityLevelConfiguration": {"name": "workload-high"},
        "rules": [{"subjects": [subject], "resourceRules": [resources]}],
    }
    return make("FlowSchema", name, spec, FLOWCONTROL)


def schemas(rig: Rig) -> Iterator[Row]:
    """Small requests that match none of 10 or 1,000 schemas, which all come before their own."""
    origin = upstream(rig)
    servers = {
        f"{count:,} schemas": fairgate(rig, origin, *map(tenant_schema, range(count)))
        for count in (10, 1000)
    }
    cpu = cpu_per_request(rig, sending(SMALL, servers))
    yield from cpu.rows("CPU per request", "µs")
    yield cpu.ratio("1,000 schemas", "10 schemas", must=at_most(1.2))


def memory_rows(rig: Rig, origin: Server, ours: Server, opening: str) -> Iterator[Row]:
    servers = {**peers(rig, origin, Tuning(streaming=True)), "fairgate": ours}
    memory = memory_per_stream(rig, origin, servers, opening)
    yield from memory.rows("Memory per stream", "KiB")
    yield memory.ratio("fairgate", "HAProxy", at_most(1), at_most(0.5))


def watches(rig: Rig) -> Iterator[Row]:
    """2,000 open watches. The kernel's socket buffers are not counted."""
    origin = upstream(rig)
    ours = fairgate(rig, origin, seats=10_000)
    yield from memory_rows(rig, origin, ours, request("/api/v1/pods?watch=true"))


def streams(rig: Rig) -> Iterator[Row]:
    """2,000 open chat streams, which fairgate meters. Socket buffers are not counted."""
    origin = upstream(rig, engine=Engine(step=0.25))
    yield from memory_rows(rig, origin, metering(rig, origin), chat(KIB, 1000, stream=True))


SCENARIOS = (
    small,
    queued,
    access_log,
    tls,
    http2,
    downloads,
    uploads,
    connections,
    schemas,
    watches,
    streams,
)
