"""What a RateLimit costs."""

import dataclasses
import re
from collections.abc import Iterator

from figures import Figures, Finding, Row, Series, Target, at_least, at_most
from harness.objects import Object, make
from limited import AMPLE, limit_fields, limited, seen_to_limit
from load import KEY, Traffic, connected, request
from measures import (
    SHORT_TURNS,
    costs,
    cpu_by_reload,
    cpu_per_request,
    figures,
    per_request,
    send_every_key,
    sending,
)
from proxies import PLAIN_PATH, fairgate, manifests, nginx, rate_limit, reconfigure
from rig import BrokenRun, Rig, program
from scenarios.proxy import SMALL
from upstreams import KIB, upstream

TENANT, SAME = "X-Tenant", "X-Common"
STEM = "t" * (31 - len(KEY))  # A key is then as long as a hashed credential's.
MILLION = 1_000_000


def refusal(rig: Rig) -> Iterator[Row]:
    """A spent limit answers 429 on 128 connections. The floor is a server with one fixed reply.
    nginx limits by address. fairgate does that in front of a plain service; in front of Kubernetes
    it limits by user, and so also checks a token and reads the path as an apiserver does."""
    origin, once = upstream(rig), {"limit": 1, "period": "1h"}
    by_address = rate_limit(per=["address"], requests=once)
    by_user = rate_limit(per=["user"], requests=once)
    ours = {
        "fairgate, by address": fairgate(rig, origin, by_address, protocol="inference", keys=False),
        "fairgate, by user": fairgate(rig, origin, by_user),
    }
    servers = {"nginx": nginx(rig, origin, refusing=True), **ours}
    floor = {"fixed reply": (upstream(rig, reply_bytes=200, under_test=True), Traffic())}
    cpu = cpu_per_request(rig, floor | sending(Traffic(statuses=(429,)), servers))
    yield cpu.row("CPU per reply", "µs")
    for name in ours:
        yield cpu.ratio(name, "nginx", must=at_most(1))
        yield cpu.ratio(name, "fixed reply", goal=at_most(1.1))


def added(cpu: Figures, name: str, base: str, must: Target | None = None) -> Finding:
    """For the figures of `cpu_by_reload`."""
    more = (cpu[name] - cpu[base]).in_blocks(SHORT_TURNS)
    return Finding(f"{name}, more than {base}", more, "µs", must)


def local(rig: Rig) -> Iterator[Row]:
    """Small requests under a bucket for each user that is never emptied, and under a full limit,
    which also caps concurrency and excepts a group. Two equal processes differ by about as much as
    that costs, so one gateway is reloaded with each. A round is the median of 80 sets of turns,
    each a sixteenth of the usual length."""
    file = rig.write("fairgate.yaml", "")
    server = fairgate(rig, upstream(rig), file=file)
    texts = {"no limit": file.read_text()}
    full = AMPLE | {"concurrency": 1000, "except": {"groups": ["system:masters"]}}
    for name, spec in (("a bucket", AMPLE), ("a full limit", full)):
        texts[name] = texts["no limit"] + manifests([rate_limit(**spec)])
        reconfigure(server, file, texts[name])
        seen_to_limit(server, request(PLAIN_PATH))
    cpu = cpu_by_reload(rig, server, file, SMALL, texts)
    yield cpu.row("CPU per request", "µs")
    yield added(cpu, "a bucket", "no limit", must=at_most(0.3))
    yield added(cpu, "a full limit", "no limit")


def keys(rig: Rig) -> Iterator[Row]:
    """A limit for each 31-byte value of a header, whose million buckets refill too slowly to be
    forgotten, and an equal one by a header that never changes. One gateway has both, and is
    reloaded as in limits.local, so that each in turn applies to the same requests."""
    origin, burst = upstream(rig), 1_000_000_000
    one = Traffic(
        (request(headers={TENANT: STEM + KEY, SAME: STEM + "0" * len(KEY)}),), reply_bytes=KIB
    )
    many = dataclasses.replace(one, keys=MILLION)
    file = rig.write("fairgate.yaml", "")
    server = fairgate(rig, origin, file=file)
    unlimited = file.read_text()

    def counting_by(header: str) -> str:
        def limit(by: str) -> Object:
            idle = {} if by == header else {"match": {"users": ["nobody"]}}
            rate = {"limit": 1, "period": "24h", "burst": burst}
            return make(
                "RateLimit", by.lower(), {"per": [f"header:{by}"], "requests": rate, **idle}
            )

        return unlimited + manifests(map(limit, (SAME, TENANT)))

    texts = {"one key": counting_by(SAME), "a million keys": counting_by(TENANT)}
    # The baseline is another process, so that a table which is allocated at the start counts too.
    baseline = fairgate(rig, origin)
    with connected(rig, baseline, one) as load:
        load.warm_up()
    reconfigure(server, file, texts["a million keys"])
    send_every_key(rig, server, many)
    grown = server.memory_bytes() - baseline.memory_bytes()
    cpu = cpu_by_reload(rig, server, file, many, texts)

    # A table that a reload had emptied would look cheap.
    reconfigure(server, file, texts["a million keys"])
    probe = request(PLAIN_PATH, headers={TENANT: f"{STEM}{MILLION - 1:0{len(KEY)}}"})
    state = limit_fields(server, probe).get("ratelimit", "")
    left = re.fullmatch(rf'"{TENANT.lower()}";r=(\d+);t=\d+', state)
    if not left or int(left[1]) >= burst - 1:
        raise BrokenRun(f"a key that had been used stands at '{state}'")
    yield cpu.row("CPU per request", "µs")
    yield added(cpu, "a million keys", "one key", must=at_most(0.25))
    yield Finding("Memory per key", Series([grown / MILLION]), "bytes", must=at_most(128))


def shared(rig: Rig) -> Iterator[Row]:
    """A limit with scope: global, on a Valkey that shares its core with the load and the upstream.
    Latency is on one connection. A decision that the store missed would be a 429, and fail the run.
    With 10,000 keys, hardly two requests in a batch share a counter."""
    origin, binary = upstream(rig), program("valkey-server")
    valkey = rig.serve(
        lambda port: [binary, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    )
    store = {"url": f"redis://{valkey.address}", "timeout": "1s", "onFailure": "refuse"}
    servers = {
        "no limit": fairgate(rig, origin),
        "global limit": limited(rig, origin, limit=AMPLE | {"scope": "global"}, store=store),
    }
    slow = {"limit": 1000, "period": "1h"}
    by_tenant = {"scope": "global", "per": [f"header:{TENANT}"], "requests": slow}
    tenants = dataclasses.replace(SMALL, requests=(request(headers={TENANT: KEY}),), keys=10_000)
    spread = limited(rig, origin, limit=by_tenant, store=store), tenants
    busy = costs(rig, sending(SMALL, servers) | {"with 10,000 keys": spread})
    alone = costs(rig, sending(dataclasses.replace(SMALL, connections=1), servers))
    cpu, latency = figures(busy, per_request), figures(alone, lambda cost: cost.result.p50 * 1e6)
    rate = figures(busy, lambda cost: cost.result.completed / cost.result.seconds)
    for what, measured in (("CPU per request", cpu), ("Median latency", latency)):
        yield measured.row(what, "µs")
        yield measured.added("global limit", "no limit", "µs")
    yield rate.row("Requests a second")
    yield Finding("Decisions a second", rate["global limit"], goal=at_least(50_000))


SCENARIOS = (refusal, local, keys, shared)
