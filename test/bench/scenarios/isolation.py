"""What one caller's flood does to another caller, and what an idle level gives a burst."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from figures import Finding, Row, Series, at_least, at_most
from harness.waiting import wait_for
from load import Result, Traffic, connected, request
from measures import figures, flood_rounds, quiet_turn, under_flood
from proxies import PLAIN_PATH, QUIET, fairgate, haproxy
from rig import BrokenRun, Rig, Server
from upstreams import occupancy, upstream

SEATS = 16
SERVICE = 0.05


@dataclass(frozen=True)
class Turn:
    quiet: Result
    seats_busy: float


def flood(rig: Rig) -> Iterator[Row]:
    """16 seats and 50 ms of service. One caller keeps 400 requests open, and a quiet one sends one
    at a time. With fewer than 100 requests in a round, a p99 is the slowest of them."""
    origin = upstream(rig, service=SERVICE)
    noisy = Traffic((request(PLAIN_PATH),), connections=400)
    quiet = Traffic((request(PLAIN_PATH, caller=QUIET),), connections=1, pause=SERVICE / 2)

    def turn(server: Server) -> Turn:
        start = occupancy(origin)
        result = quiet_turn(rig, server, quiet)
        end = occupancy(origin)
        seats_busy = (end.busy - start.busy) / (end.clock - start.clock)
        if seats_busy > SEATS * 1.01:
            raise BrokenRun(f"{seats_busy:.1f} requests were in service on {SEATS} seats")
        return Turn(result, seats_busy)

    def measure(contender: tuple[Server, bool]) -> Turn:
        server, flooded = contender
        wait_for(lambda: occupancy(origin).open == 0, "the last flood to end")
        return under_flood(rig, server, noisy, lambda: turn(server))[0] if flooded else turn(server)

    ours = fairgate(rig, origin, protocol="inference", seats=SEATS)
    contenders = {
        "unloaded": (ours, False),
        "HAProxy": (haproxy(rig, origin, seats=SEATS), True),
        "fairgate": (ours, True),
    }
    turns = rig.take_turns(contenders, measure, flood_rounds(rig))
    p99 = figures(turns, lambda turn: turn.quiet.p99 * 1e3)
    busy = figures(turns, lambda turn: 100 * turn.seats_busy / SEATS)
    yield figures(turns, lambda turn: turn.quiet.completed).row("Quiet requests")
    yield p99.row("Quiet caller's p99", "ms")
    yield p99.ratio("HAProxy", "fairgate", must=at_least(10))
    yield p99.ratio("fairgate", "unloaded", goal=at_most(1.1))
    yield busy.row("Seats busy", "%")
    yield Finding("fairgate", busy["fairgate"], "%", must=at_least(90))


def burst(rig: Rig) -> Iterator[Row]:
    """A service account sends 600 slow requests at once to a new gateway with 600 seats, of which
    its level, workload-low, has 245 as its nominal share."""
    origin = upstream(rig, service=60)
    traffic = Traffic(connections=600, statuses=(200, 429))

    def arrivals() -> int:
        wait_for(lambda: occupancy(origin).open == 0, "the last burst to end")
        with connected(rig, fairgate(rig, origin), traffic) as load:
            load.start(requests=traffic.connections)
            time.sleep(0.25)
            arrived = occupancy(origin).open
            load.interrupt()
        return arrived

    arrived = Series(arrivals() for _ in range(flood_rounds(rig)))
    yield Finding("At the upstream after 250 ms", arrived, "requests", must=at_least(245))


SCENARIOS = (flood, burst)
