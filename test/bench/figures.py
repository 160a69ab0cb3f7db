"""Measurements, comparisons between them, and the targets that they are held to."""

import operator
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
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
class Row:
    label: str
    series: Series
    unit: str = ""
    must: Target | None = None
    goal: Target | None = None


class Figures(dict[str, Series]):
    """One quantity, by contender."""

    @classmethod
    def of(cls, values: Mapping[str, Iterable[float]]) -> "Figures":
        return cls({name: Series(rounds) for name, rounds in values.items()})

    def rows(self, what: str, unit: str = "") -> Iterator[Row]:
        return (Row(f"{what}: {name}", series, unit) for name, series in self.items())

    def ratio(
        self, name: str, peer: str, must: Target | None = None, goal: Target | None = None
    ) -> Row:
        return Row(f"**{name} ÷ {peer}**", self[name] / self[peer], "", must, goal)

    def added(self, name: str, base: str, unit: str, must: Target | None = None) -> Row:
        return Row(f"**{name}, more than {base}**", self[name] - self[base], unit, must)

    def better_peer(self) -> str:
        return min("nginx", "HAProxy", key=lambda name: self[name].median)
