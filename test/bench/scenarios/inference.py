"""What metering tokens costs, and how a model server is shared under a flood."""

import dataclasses
from collections.abc import Iterator, Sequence

from figures import Finding, Row, Series, at_least, at_most
from harness.waiting import wait_for
from limited import metering
from load import CLOSE, Result, Traffic, chat, connected
from measures import costs, cpu_per_request, figures, flood_rounds, quiet_turn, sending, under_flood
from proxies import QUIET, Tuning, fairgate, haproxy, litellm, peers
from rig import Rig, Server
from upstreams import KIB, MIB, Engine, llama_server, requests_in_engine, upstream

SLOTS = 16
FLOOD_CONNECTIONS = 128
AUTO = "fairgate, seats: auto"
# The slowest of a few dozen requests differs by up to half between two equal gateways. To tell a
# tenth, a turn has to be long enough for a p99.
CLOSE_LOOK = 5


def metered(rig: Rig) -> Iterator[Row]:
    """Chat completions. fairgate counts their tokens against a budget, LiteLLM has no budget, and
    nginx and HAProxy parse no body. LiteLLM has a sixteenth of the connections, to finish in time.
    Streams have 100 tokens, 2 ms apart, and an event's figure includes its part of the request."""
    origin = upstream(rig)
    ours, slow = metering(rig, origin), litellm(rig, origin)

    def contenders(traffic: Traffic, tuning: Tuning) -> dict[str, tuple[Server, Traffic]]:
        gentle = dataclasses.replace(traffic, connections=max(1, traffic.connections // 16))
        fast = sending(traffic, {**peers(rig, origin, tuning), "fairgate": ours})
        return fast | {"LiteLLM": (slow, gentle)}

    cpu = cpu_per_request(rig, contenders(Traffic((chat(KIB, 64),)), Tuning()))
    yield cpu.row("CPU per 1 KiB prompt", "µs")
    yield cpu.ratio("fairgate", "nginx", must=at_most(1.25))
    yield cpu.ratio("LiteLLM", "fairgate", must=at_least(50))

    for label, size, connections in (("100 KiB", 100 * KIB, 32), ("4 MiB", 4 * MIB, 4)):
        traffic = Traffic((chat(size, 64),), connections)
        cpu = cpu_per_request(rig, contenders(traffic, Tuning(bulk=True)))
        speed = Series(size / micros / 1e3 for micros in cpu["fairgate"].values)
        yield cpu.row(f"CPU per {label} prompt", "µs")
        yield cpu.ratio("fairgate", cpu.better_peer())
        yield Finding("fairgate carries, per second of CPU", speed, "GB", must=at_least(1))

    traffic = Traffic((chat(KIB, 100, stream=True),), connections=64, reply_events=100)
    streamed = costs(rig, contenders(traffic, Tuning(streaming=True)))
    cpu = figures(streamed, lambda cost: cost.cpu_micros / cost.result.events)
    yield cpu.row("CPU per streamed event", "µs")
    yield cpu.ratio("fairgate", "HAProxy", at_most(1.15), at_most(1))
    yield cpu.ratio("LiteLLM", "fairgate")


def quiet_wait(turn: tuple[Result, Result]) -> float:
    return turn[0].first_byte_p99 * 1e3


def event_rate(turn: tuple[Result, Result]) -> float:
    return (turn[0].events + turn[1].events) / turn[1].seconds


def sharing(rig: Rig, engine: Server, fixed_seats: Sequence[int]) -> Iterator[Row]:
    # llama-server closes a connection after a stream without saying so. The load and HAProxy would
    # lose a request sent on it, so neither reuses one.
    lengths = (19, 29, 37, 43)  # Unequal, so that the batch does not end all at once.
    noisy = Traffic(
        tuple(chat(32, tokens, stream=True, headers=CLOSE) for tokens in lengths),
        FLOOD_CONNECTIONS,
        reply_events=min(lengths),
    )
    quiet = Traffic((chat(32, 4, stream=True, caller=QUIET),), 1, pause=0.02, reply_events=4)
    fixed = {
        f"fairgate, seats: {seats}": fairgate(rig, engine, protocol="inference", seats=seats)
        for seats in fixed_seats
    }
    servers = {
        "direct": engine,
        "HAProxy": haproxy(rig, engine, Tuning(streaming=True), seats=SLOTS, reuse=False),
        **fixed,
        AUTO: fairgate(rig, engine, protocol="inference", seats="auto"),
    }

    def measure(server: Server, stretch: int = 1) -> tuple[Result, Result]:
        wait_for(lambda: requests_in_engine(engine) == 0, "the last flood to end", timeout=60)
        return under_flood(rig, server, noisy, lambda: quiet_turn(rig, server, quiet, stretch))

    with connected(rig, servers[AUTO], noisy) as load:
        load.run(seconds=4)  # It has to see the engine full, twice, to learn its size.
    turns = rig.take_turns(servers, measure, flood_rounds(rig))
    wait, rate = figures(turns, quiet_wait), figures(turns, event_rate)
    # The best is the quickest that keeps the engine busy, or failing that the busiest.
    enough = min(0.9 * rate["direct"].median, max(rate[name].median for name in fixed))
    best = min((n for n in fixed if rate[n].median >= enough), key=lambda n: wait[n].median)

    yield figures(turns, lambda turn: turn[0].completed).row("Quiet requests")
    yield wait.row("Quiet caller's p99 to first token", "ms")
    yield wait.ratio("direct", AUTO, must=at_least(10))
    yield wait.ratio("HAProxy", AUTO, must=at_least(10))
    yield rate.row("Events a second, both callers")
    yield rate.ratio(AUTO, "direct", must=at_least(0.9))
    yield rate.ratio(AUTO, "HAProxy")

    pair = {name: servers[name] for name in (best, AUTO)}
    turns = rig.take_turns(pair, lambda server: measure(server, CLOSE_LOOK))
    wait, rate = figures(turns, quiet_wait), figures(turns, event_rate)
    yield figures(turns, lambda turn: turn[0].completed).row("Quiet requests in a long turn")
    yield wait.row("Their p99 to first token", "ms")
    yield wait.ratio(AUTO, best, must=at_most(1.1))
    yield rate.row("Events a second meanwhile")
    yield rate.ratio(AUTO, best, must=at_least(0.9))


def simulated(rig: Rig) -> Iterator[Row]:
    """A simulated engine with 16 slots, whose step takes 4 ms and 0.25 ms more for each stream. One
    caller keeps 128 streams open, and a quiet one sends one at a time. HAProxy has maxconn 16. With
    fewer than 100 requests in a round, a p99 is the slowest of them, so auto then meets the best
    fixed seats in turns five times as long."""
    engine = upstream(rig, engine=Engine(SLOTS, step=0.004, step_per_sequence=0.00025))
    yield from sharing(rig, engine, fixed_seats=(8, 16, 24))


def llama(rig: Rig) -> Iterator[Row]:
    """The same on llama-server with 16 slots, one thread and a small model of random weights."""
    engine = llama_server(rig, SLOTS, connections=FLOOD_CONNECTIONS + 16)
    yield from sharing(rig, engine, fixed_seats=(8, 16))


SCENARIOS = (metered, simulated, llama)
