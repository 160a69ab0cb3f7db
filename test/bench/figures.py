"""Measurements, comparisons between them, and the targets that they are held to."""

import operator
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass


class Series:
    """One value for each round. Arithmetic pairs the rounds, which cancels the noise they share."""

    def __init__(self, values: Iterable[float]) -> None:
        self.values = list(values)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __truediv__(self, other: "Series") -> "Series":
        return self._paired(operator.truediv, other)

    def __sub__(self, other: "Series") -> "Series":
        return self._paired(operator.sub, other)

    def in_blocks(self, size: int) -> "Series":
        """The median of each `size` consecutive values."""
        starts = range(0, len(self.values), size)
        return Series(statistics.median(self.values[at : at + size]) for at in starts)

    def _paired(self, combine: Callable[[float, float], float], other: "Series") -> "Series":
        return Series(combine(*pair) for pair in zip(self.values, other.values, strict=True))


@dataclass(frozen=True)
class Target:
    sign: str
    bound: float

    def met_by(self, value: float) -> bool:
        return value <= self.bound if self.sign == "≤" else value >= self.bound


def at_most(bound: float) -> Target:
    return Target("≤", bound)


def at_least(bound: float) -> Target:
    return Target("≥", bound)


@dataclass(frozen=True)
class Finding:
    """One figure, usually a comparison, and what it is held to."""

    label: str
    series: Series
    unit: str = ""
    must: Target | None = None
    goal: Target | None = None


@dataclass(frozen=True)
class Reading:
    """What each contender showed."""

    what: str
    unit: str
    figures: Mapping[str, Series]


Row = Reading | Finding


class Figures(dict[str, Series]):
    """One quantity, by contender."""

    @classmethod
    def of(cls, values: Mapping[str, Iterable[float]]) -> "Figures":
        return cls({name: Series(rounds) for name, rounds in values.items()})

    def row(self, what: str, unit: str = "") -> Reading:
        return Reading(what, unit, self)

    def ratio(
        self, name: str, peer: str, must: Target | None = None, goal: Target | None = None
    ) -> Finding:
        return Finding(f"{name} ÷ {peer}", self[name] / self[peer], "", must, goal)

    def added(self, name: str, base: str, unit: str, must: Target | None = None) -> Finding:
        return Finding(f"{name}, more than {base}", self[name] - self[base], unit, must)

    def better_peer(self) -> str:
        return min("nginx", "HAProxy", key=lambda name: self[name].median)
