"""What a RateLimit costs."""

import dataclasses
from collections.abc import Iterator

from figures import Figures, Finding, Row, Series, at_least, at_most
from limited import AMPLE, limited
from load import KEY, Traffic, connected, request
from measures import cost_of, costs, cpu_per_request, figures, per_request, send_every_key, sending
from proxies import fairgate, manifests, nginx, rate_limit, reconfigure
from rig import BrokenRun, Rig, program
from scenarios.proxy import SMALL
from upstreams import KIB, upstream

TENANT = "X-Tenant"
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


def local(rig: Rig) -> Iterator[Row]:
    """Small requests under a limit for each user that is never reached. Two equal processes differ
    by about as much as it costs, so one gateway is reloaded with and without it, in forty times the
    rounds of an eighth of the length."""
    file = rig.write("fairgate.yaml", "")
    server = limited(rig, upstream(rig), file=file)
    with_limit = file.read_text()
    texts = {
        "no limit": with_limit.removesuffix(manifests([rate_limit(**AMPLE)])),
        "local limit": with_limit,
    }
    if len(set(texts.values())) == 1:
        raise BrokenRun("the limit is not at the end of the file")

    with connected(rig, server, SMALL) as load:

        def measure(text: str) -> float:
            if text != file.read_text():
                reconfigure(server, file, text)
            load.run(rig.settings.seconds / 40)
            return per_request(cost_of(server, load, rig.settings.seconds / 8))

        cpu = Figures.of(rig.take_turns(texts, measure, 40 * rig.settings.rounds))
    yield cpu.row("CPU per request", "µs")
    yield cpu.added("local limit", "no limit", "µs", must=at_most(0.3))


def keys(rig: Rig) -> Iterator[Row]:
    """A limit for each value of a header. The million buckets refill too slowly to be forgotten.
    Both gateways get the same requests, and one of them counts by a header that never changes."""
    origin, daily = upstream(rig), {"limit": 100, "period": "24h"}
    one = Traffic((request(headers={TENANT: KEY, "X-Same": "000000000000"}),), reply_bytes=KIB)
    many = dataclasses.replace(one, keys=MILLION)
    few_keys = limited(rig, origin, limit=AMPLE | {"per": ["header:X-Same"]})
    many_keys = limited(rig, origin, limit={"per": [f"header:{TENANT}"], "requests": daily})
    # The baseline is another process, so that a table which is allocated at the start counts too.
    baseline = fairgate(rig, origin)
    with connected(rig, baseline, one) as load:
        load.warm_up()
    send_every_key(rig, many_keys, many)
    grown = many_keys.memory_bytes() - baseline.memory_bytes()
    cpu = cpu_per_request(rig, {"one key": (few_keys, many), "a million keys": (many_keys, many)})
    yield cpu.row("CPU per request", "µs")
    yield cpu.added("a million keys", "one key", "µs", must=at_most(0.25))
    yield Finding("Memory per key", Series([grown / MILLION]), "bytes", must=at_most(128))


def shared(rig: Rig) -> Iterator[Row]:
    """A limit with scope: global, on a Valkey that shares its core with the load and the upstream.
    Latency is on one connection. A decision that the store missed would be a 429, and fail the run.
    """
    origin, binary = upstream(rig), program("valkey-server")
    valkey = rig.serve(
        lambda port: [binary, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    )
    store = {"url": f"redis://{valkey.address}", "timeout": "1s", "onFailure": "refuse"}
    servers = {
        "no limit": fairgate(rig, origin),
        "global limit": limited(rig, origin, limit=AMPLE | {"scope": "global"}, store=store),
    }
    busy = costs(rig, sending(SMALL, servers))
    alone = costs(rig, sending(dataclasses.replace(SMALL, connections=1), servers))
    cpu, latency = figures(busy, per_request), figures(alone, lambda cost: cost.result.p50 * 1e6)
    rate = figures(busy, lambda cost: cost.result.completed / cost.result.seconds)
    for what, measured in (("CPU per request", cpu), ("Median latency", latency)):
        yield measured.row(what, "µs")
        yield measured.added("global limit", "no limit", "µs")
    yield rate.row("Requests a second")
    yield Finding("Decisions a second", rate["global limit"], goal=at_least(50_000))


SCENARIOS = (refusal, local, keys, shared)
