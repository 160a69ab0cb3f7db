"""What many schemas, flows and cores cost."""

import dataclasses
import itertools
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from figures import Figures, Finding, Row, Series, at_most
from harness import parts
from harness.objects import FLOWCONTROL, Object, make
from harness.waiting import wait_for
from limited import limited
from load import CONFIGMAP, KEY, Result, Traffic, connected, request
from measures import cpu_per_request, figures, flood_rounds, send_every_key, sending
from proxies import GROUP, PLAIN_PATH, manifests, reconfigure, tenant, user_of
from rig import BrokenRun, Command, Rig, Server
from scenarios.proxy import SMALL
from upstreams import KIB, MIB, get, upstream

SCHEMAS, FLOWS = 5000, 100_000
# Never reached, and too slow to refill for a user's bucket to be forgotten between two requests.
UNFORGOTTEN: Object = {"per": ["user"], "requests": {"limit": 1, "period": "1m", "burst": 10**6}}
AFTERMATH = 0.5  # seconds in which what a reload replaced is freed, and late replies come
TARGETS = {"kubernetes": CONFIGMAP, "inference": PLAIN_PATH}


def tenant_schema(number: int) -> Object:
    """Even tenants are known by their user. Odd ones share the caller's group, and differ only by
    namespace."""
    name = tenant(number)
    subject = {"kind": "User", "user": {"name": user_of(name)}}
    if number % 2:
        subject = {"kind": "Group", "group": {"name": GROUP}}
    resources = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": [name]}
    spec = {
        "matchingPrecedence": 1000 + number,
        "priorityLevelConfiguration": {"name": "workload-high"},
        "rules": [{"subjects": [subject], "resourceRules": [resources]}],
    }
    return make("FlowSchema", name, spec, FLOWCONTROL)


def from_tenants(count: int, target: str) -> Traffic:
    return Traffic((request(target, caller=tenant(KEY)),), keys=count, reply_bytes=KIB)


def wait_until_idle(server: Server) -> None:
    """A gateway reads its files once more soon after it starts, which is no request's cost."""

    def is_idle() -> bool:
        before = server.cpu_seconds()
        time.sleep(1)
        return server.cpu_seconds() - before < 0.005

    wait_for(is_idle, "the gateway to be idle", timeout=60)


def meet_all(rig: Rig, server: Server, traffic: Traffic) -> None:
    wait_until_idle(server)
    send_every_key(rig, server, traffic)


def schemas(rig: Rig) -> Iterator[Row]:
    """Small requests that match none of 10 or 1,000 schemas, which all come before their own."""
    origin = upstream(rig)
    servers = {
        f"{count:,} schemas": limited(rig, origin, *map(tenant_schema, range(count)))
        for count in (10, 1000)
    }
    for server in servers.values():
        wait_until_idle(server)
    cpu = cpu_per_request(rig, sending(SMALL, servers))
    yield cpu.row("CPU per request", "µs")
    yield cpu.ratio("1,000 schemas", "10 schemas", must=at_most(1.2))


def flows(rig: Rig) -> Iterator[Row]:
    """Small requests from 10 or 100,000 users in turn, each with a token, a flow and a limit."""
    origin = upstream(rig)
    for protocol, target in TARGETS.items():
        contenders = {}
        for count in (10, FLOWS):
            server = limited(rig, origin, protocol=protocol, tenants=count, limit=UNFORGOTTEN)
            contenders[f"{count:,} flows"] = server, from_tenants(count, target)
            meet_all(rig, server, from_tenants(count, target))
        cpu = cpu_per_request(rig, contenders)
        yield cpu.row(f"CPU per request ({protocol})", "µs")
        yield cpu.ratio(f"{FLOWS:,} flows", "10 flows", must=at_most(1.2))


def timed(action: Callable[[], object]) -> float:
    start = time.monotonic()
    action()
    return time.monotonic() - start


def reload_changed(server: Server, file: Path, number: int) -> None:
    reconfigure(server, file, file.read_text() + manifests([tenant_schema(number)]))


def operations(rig: Rig) -> Iterator[Row]:
    """5,000 schemas that have all had requests, and 100,000 users who have all called. A reload
    reads every file and finds one more schema. Meanwhile 2,000 requests a second go on, and all of
    fairgate's threads share its one core."""
    file, port = rig.write("fairgate.yaml", ""), parts.free_ports()
    objects, options = map(tenant_schema, range(SCHEMAS)), {"file": file, "admin_port": port}
    server = limited(rig, upstream(rig), *objects, limit=UNFORGOTTEN, tenants=FLOWS, **options)
    admin = dataclasses.replace(server, port=port)
    everyone = from_tenants(FLOWS, f"/api/v1/namespaces/{tenant(KEY)}/configmaps/settings")
    meet_all(rig, server, everyone)
    page = get(admin, "/metrics").body
    if page.count(b"\napiserver_flowcontrol_dispatched_requests_total{") < SCHEMAS:
        raise BrokenRun("some schemas have had no request")

    numbers = itertools.count(SCHEMAS)
    check: Command = [rig.settings.build / "fairgate", "check", "-f", file]
    actions: dict[str, Callable[[], object]] = {
        "scrape": lambda: get(admin, "/metrics"),
        "reload": lambda: reload_changed(server, file, next(numbers)),
        "neither": lambda: time.sleep(rig.settings.seconds),
    }
    steady = dataclasses.replace(everyone, rate=2000)

    def measure(action: Callable[[], object]) -> tuple[float, Result]:
        with connected(rig, server, steady) as load:
            load.warm_up()
            load.start()
            seconds = timed(action)
            time.sleep(AFTERMATH)
            if not (result := load.interrupt()).completed:
                raise BrokenRun("no request was completed")
            return seconds, result

    turns = rig.take_turns(actions, measure, flood_rounds(rig))
    took = figures({name: turns[name] for name in ("scrape", "reload")}, lambda turn: turn[0])
    took["check"] = Series(
        timed(lambda: subprocess.run(check, check=True, capture_output=True))
        for _ in range(flood_rounds(rig))
    )
    yield took.row("Time", "s")
    yield Finding("A scrape's size", Series([len(page) / MIB]), "MiB")
    yield figures(turns, lambda turn: turn[1].p99 * 1e3).row("Requests' p99 meanwhile", "ms")
    yield figures(turns, lambda turn: turn[1].slowest * 1e3).row("The slowest request", "ms")


def lock_rows(
    rig: Rig, what: str, server: Server, traffic: Traffic, **crowd: object
) -> Iterator[Row]:
    settings = rig.settings

    def micros_held(second_core: int) -> float:
        cores = {"first_core": settings.proxy_core, "second_core": second_core}
        command = rig.tool("lock", seconds=settings.seconds, group=GROUP, **cores, **crowd)
        return float(subprocess.check_output(command)) * 1e6

    cores = {"one core": settings.proxy_core, "changing cores": settings.load_core}
    micros = Figures.of(rig.take_turns(cores, micros_held))
    micros |= cpu_per_request(rig, {"whole request": (server, traffic)})
    yield micros.row(f"Lock held per request ({what})", "µs")
    yield Finding("Cores that fill the lock", micros["whole request"] / micros["changing cores"])


def lock(rig: Rig) -> Iterator[Row]:
    """How long a request holds its backend's lock, to enter and to leave, with 1,000 flows: 128
    requests on 600 seats, or 512 queued for 128. A tool makes those calls alone, on one core, or on
    two in turn so that each finds the memory in the other's cache. The CPU of a whole request over
    that is how many cores would keep the lock always held; waiting for it begins well before."""
    origin, users = upstream(rig), 1000
    loads = {"unqueued": (128, 600), "queued": (512, 128)}
    for (protocol, target), (name, (count, seats)) in itertools.product(
        TARGETS.items(), loads.items()
    ):
        file = rig.write("fairgate.yaml", "")
        server = limited(rig, origin, protocol=protocol, seats=seats, tenants=users, file=file)
        wait_until_idle(server)
        traffic = dataclasses.replace(from_tenants(users, target), connections=count)
        crowd = {"file": file, "target": target, "open": count, "flows": users}
        yield from lock_rows(rig, f"{protocol}, {name}", server, traffic, **crowd)


SCENARIOS = (schemas, flows, operations, lock)
