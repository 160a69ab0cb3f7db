"""The kinds of measurement that scenarios share: CPU, and life under a flood."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from figures import Figures
from load import Load, Result, Traffic, connected, h2load
from proxies import reconfigure
from rig import Rig, Server

Outcome = TypeVar("Outcome")
Contenders = Mapping[str, tuple[Server, Traffic]]

SHORT_TURNS = 80  # for each ordinary round
FLOOD_TURNS = 6  # A flood lasts this many ordinary turns, and has fewer rounds to make up for it.
FLOOD_SETTLING = 0.5  # seconds for the queue to form before the quiet caller starts


def sending(traffic: Traffic, servers: Mapping[str, Server]) -> dict[str, tuple[Server, Traffic]]:
    return {name: (server, traffic) for name, server in servers.items()}


def figures(outcomes: Mapping[str, list[Outcome]], value: Callable[[Outcome], float]) -> Figures:
    return Figures.of({name: map(value, rounds) for name, rounds in outcomes.items()})


@dataclass(frozen=True)
class Cost:
    cpu_micros: float
    result: Result


def cost_of(server: Server, load: Load, seconds: float) -> Cost:
    """The server is idle at both readings of its CPU time, and its connections are already open."""
    before = server.cpu_seconds()
    result = load.run(seconds)
    return Cost((server.cpu_seconds() - before) * 1e6, result)


def costs(rig: Rig, contenders: Contenders) -> dict[str, list[Cost]]:
    def measure(contender: tuple[Server, Traffic]) -> Cost:
        server, traffic = contender
        with connected(rig, server, traffic) as load:
            load.warm_up()
            return cost_of(server, load, rig.settings.seconds)

    return rig.take_turns(contenders, measure)


def per_request(cost: Cost) -> float:
    return cost.cpu_micros / cost.result.completed


def cpu_per_request(rig: Rig, contenders: Contenders) -> Figures:
    """In microseconds."""
    return figures(costs(rig, contenders), per_request)


def cpu_by_reload(
    rig: Rig, server: Server, file: Path, traffic: Traffic, texts: Mapping[str, str]
) -> Figures:
    """Microseconds for a request, with each text as the gateway's file.

    Two equal processes differ by some tenths of a microsecond, and so does one from second to
    second. A smaller difference shows only in one process, over many short turns.
    """
    with connected(rig, server, traffic) as load:

        def measure(text: str) -> float:
            if text != file.read_text():
                reconfigure(server, file, text)
            load.run(rig.settings.seconds / 80)
            return per_request(cost_of(server, load, rig.settings.seconds / 16))

        return Figures.of(rig.take_turns(texts, measure, SHORT_TURNS * rig.settings.rounds))


def tls_costs(rig: Rig, servers: Mapping[str, Server], *flags: str) -> tuple[Figures, Figures]:
    """Microseconds of CPU for a request, and its mean milliseconds. Handshakes are left out."""
    timing = "--warm-up-time=500ms", f"--duration={rig.settings.seconds * 1000:.0f}ms"

    def measure(server: Server) -> tuple[float, float]:
        with h2load(server, *timing, *flags) as load:
            load.wait_until("Main benchmark duration is started")
            before = server.cpu_seconds()
            load.wait_until("Main benchmark duration is over")
            return (server.cpu_seconds() - before) * 1e6 / load.completed(), load.mean_millis()

    turns = rig.take_turns(servers, measure)
    return figures(turns, lambda turn: turn[0]), figures(turns, lambda turn: turn[1])


def send_every_key(rig: Rig, server: Server, traffic: Traffic) -> None:
    with connected(rig, server, traffic) as load:
        unsent = traffic.keys
        while unsent:
            unsent -= load.run(requests=unsent).completed


def flood_rounds(rig: Rig) -> int:
    return math.ceil(rig.settings.rounds / 3)


def quiet_turn(rig: Rig, server: Server, quiet: Traffic, stretch: int = 1) -> Result:
    with connected(rig, server, quiet) as load:
        return load.run(stretch * FLOOD_TURNS * rig.settings.seconds)


def under_flood(
    rig: Rig, server: Server, flood: Traffic, turn: Callable[[], Outcome]
) -> tuple[Outcome, Result]:
    """What `turn` found while the flood ran, and what the flood got."""
    with connected(rig, server, flood) as load:
        load.start()
        time.sleep(FLOOD_SETTLING)
        return turn(), load.interrupt()
