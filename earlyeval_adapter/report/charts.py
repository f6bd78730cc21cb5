"""The geometry of the pages' charts. Numbers only: the templates write all markup."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise

from attrs import frozen

Pair = tuple[float, float]

#: The plotting area, in the units of the SVG.
WIDTH, HEIGHT = 420, 230
_RULES = {"model": ("model", "This predictor"), "history": ("history", "History alone")}
_RULES["step_cap"] = ("cap", "Step cap")


@frozen
class Axis:
    title: str
    #: From a value to its place, from 0 to 1.
    place: Callable[[float], float]
    ticks: Sequence[tuple[float, str]]
    end: float


@frozen
class Dot:
    x: float
    y: float
    radius: float
    tip: str


@frozen
class Series:
    #: A class of the style sheet.
    kind: str
    label: str
    path: str = ""
    dots: Sequence[Dot] = ()


@frozen
class Plot:
    x: Axis
    y: Axis
    series: Sequence[Series]


def linear(title: str, most: float, unit: str = "") -> Axis:
    """From zero to a round number that is at least `most`."""
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(power * size for size in (1, 2, 5, 10) if 6 * power * size >= most)
    values = [step * number for number in range(math.ceil(most / step) + 1)]
    ticks = [(value / values[-1], f"{value:g}{unit}") for value in values]
    return Axis(title, lambda value: value / values[-1], ticks, values[-1])


def odds(title: str, least: float) -> Axis:
    """Percentages by their log-odds, which spreads out the ends, where flags are raised."""
    values = (50, 75, 90, 97, 99, 99.9) if least >= 50 else (0.1, 1, 10, 50, 90, 99, 99.9)
    start = _by_odds(values[0])

    def place(value: float) -> float:
        return (_by_odds(value) - start) / (1 - start)

    return Axis(title, place, [(place(value), f"{value}%") for value in values], 100)


def _by_odds(percent: float) -> float:
    """From 0 at 0.1% to 1 at 99.9%."""
    percent = min(max(percent, 0.1), 99.9)
    return 0.5 + math.log(percent / (100 - percent)) / (2 * math.log(999))


def tradeoff(curves: Mapping[str, Iterable[Pair]], own: Pair) -> Plot:
    """Steps saved against wrong per 100: a staircase for each rule, and the policy's point."""
    x = linear("Wrong per 100 runs", max(3, 1.25 * own[0]))
    stairs = {name: _staircase(points, x.end) for name, points in curves.items()}
    y = linear("Steps saved", max(5, own[1], *(points[-1][1] for points in stairs.values())), "%")
    series = [Series(*_RULES[name], _path(x, y, points)) for name, points in stairs.items()]
    tip = f"{own[1]:.1f}% of steps at {own[0]:.2f} wrong per 100"
    return Plot(x, y, [*series, Series("own", "The policy", dots=[Dot(*_at(x, y, own), 6, tip)])])


def _staircase(points: Iterable[Pair], end: float) -> list[Pair]:
    """The best so far. Nothing was measured between two points, so no slope joins them."""
    corners = [(0.0, 0.0)]
    for wrong, saved in sorted(points):
        if wrong <= end and saved > corners[-1][1]:
            corners += [(wrong, corners[-1][1]), (wrong, saved)]
    return [*corners, (end, corners[-1][1])]


def reliability(named: Mapping[str, Sequence[Mapping[str, float]]]) -> Plot:
    """Each head's bins: its score, how often that came true, and the number of runs."""
    heads = {head: [[*each.values()] for each in bins] for head, bins in named.items()}
    least = min((min(said, seen) for bins in heads.values() for said, seen, _ in bins), default=50)
    x, y = odds("The model's score", least), odds("How often it came true", least)
    most = max((runs for bins in heads.values() for *_, runs in bins), default=1)
    series = [Series("ideal", "Perfect", f"M0,{HEIGHT} {WIDTH},0")]
    for head, bins in heads.items():
        dots = [
            Dot(*_at(x, y, (said, seen)), round(2 + 5 * math.sqrt(runs / most), 1), tip)
            for said, seen, runs in bins
            for tip in [f"Said {said:.1f}%, saw {seen:.1f}%, in {runs:,.0f} runs"]
        ]
        path = _path(x, y, [(said, seen) for said, seen, _ in bins])
        series.append(Series(head, head.capitalize(), path, dots))
    return Plot(x, y, series)


def _at(x: Axis, y: Axis, point: Pair) -> Pair:
    return round(WIDTH * x.place(point[0]), 1), round(HEIGHT * (1 - y.place(point[1])), 1)


def _path(x: Axis, y: Axis, points: Sequence[Pair]) -> str:
    return "M" + " ".join("{:g},{:g}".format(*_at(x, y, p)) for p in points) if points else ""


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
