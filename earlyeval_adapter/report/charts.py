"""The geometry of the pages' charts. Numbers only: the templates write all markup."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise

from attrs import frozen

Pair = tuple[float, float]
_RULES = {"model": "This predictor", "history": "History alone", "step_cap": "Step cap"}


@frozen
class Axis:
    title: str
    ticks: Sequence[float]
    unit: str = "%"
    scale: Callable[[float], float] = float

    def place(self, value: float, length: int) -> float:
        start, end = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        return round(length * (self.scale(value) - start) / (end - start), 1)


@frozen
class Series:
    #: A class of the style sheet.
    kind: str
    label: str
    line: Sequence[Pair] = ()
    #: Each with its radius.
    dots: Sequence[tuple[float, float, float]] = ()


Plot = tuple[Axis, Axis, list[Series]]


def _round_ticks(most: float) -> list[float]:
    """From zero to a round number that is at least `most`."""
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(power * size for size in (1, 2, 5, 10) if 6 * power * size >= most)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def _by_odds(percent: float) -> float:
    """From 0 at 0.1% to 1 at 99.9%."""
    percent = min(max(percent, 0.1), 99.9)
    return 0.5 + math.log(percent / (100 - percent)) / (2 * math.log(999))


def tradeoff(curves: Mapping[str, Iterable[Pair]], own: Pair) -> Plot:
    """Steps saved against wrong per 100: a staircase for each rule, and the policy's point."""
    x = Axis("Wrong per 100 runs", _round_ticks(max(3, 1.25 * own[0])), "")
    series = [Series(key, _RULES[key], _staircase(curves[key], x.ticks[-1])) for key in curves]
    y = Axis("Steps saved", _round_ticks(max(5, own[1], *(rule.line[-1][1] for rule in series))))
    return x, y, [*series, Series("own", "The policy", dots=[(*own, 6)])]


def _staircase(points: Iterable[Pair], end: float) -> list[Pair]:
    """The best so far. Nothing was measured between two points, so no slope joins them."""
    corners = [(0.0, 0.0)]
    for wrong, saved in sorted(points):
        if wrong <= end and saved > corners[-1][1]:
            corners += [(wrong, corners[-1][1]), (wrong, saved)]
    return [*corners, (end, corners[-1][1])]


def reliability(heads: Mapping[str, Sequence[Mapping[str, float]]]) -> Plot:
    """Each head's bins, by log-odds, which spreads out the end where flags are raised."""
    every = [each for bins in heads.values() for each in bins]
    most, least = max(each["runs"] for each in every), min(each["observed"] for each in every)
    ticks = (50, 75, 90, 97, 99, 99.9) if least >= 50 else (0.1, 1, 10, 50, 90, 99, 99.9)
    series = [Series("ideal", "Perfect", [(tick, tick) for tick in ticks])]
    for head, bins in heads.items():
        dots = [(b["predicted"], b["observed"], 2 + 5 * math.sqrt(b["runs"] / most)) for b in bins]
        series.append(Series(head, head.capitalize(), [dot[:2] for dot in dots], dots))
    x, y = (Axis(title, ticks, scale=_by_odds) for title in ("Predicted", "Came true"))
    return x, y, series


def trace(scores: Iterable[float]) -> str:
    """A run's scores, a unit across for each step and 100 from top to bottom.

    A page holds thousands, so moves are relative, whole, and joined where they are alike.
    """
    heights = [round(100 * (1 - _by_odds(100 * score))) for score in scores]
    if not heights:
        return ""
    rises = (after - before for before, after in pairwise([heights[0], *heights]))
    moves = ((len(list(alike)), rise) for rise, alike in groupby(rises))
    return f"M0 {heights[0]}l" + " ".join(f"{n} {n * rise}" for n, rise in moves).replace(" -", "-")
