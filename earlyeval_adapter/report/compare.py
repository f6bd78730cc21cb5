"""Two sweeps on the tasks that they share, allowing both for chance and for the stops."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from attrs import frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.report.bounds import DELTA
from earlyeval_adapter.report.score import counts_as_pass, passes_between, score
from earlyeval_adapter.schema import task_key


@frozen(kw_only=True)
class Comparison:
    #: "first" or "second" is better; "tie": within chance, whatever the unknown runs would do;
    #: "undecided": it depends on them; "ungraded"; or "disjoint": under two tasks in common.
    result: str
    #: Runs are paired by task and attempt.
    pairs: int
    tasks: int
    #: The second's score less the first's, in points, with stopped runs counted as their verdicts.
    difference: float | None = None
    #: At 95%, if every verdict is right.
    paired_interval: tuple[float, float] | None = None
    #: The same, widened by as many wrong stops as the audits allow.
    interval: tuple[float, float] | None = None
    #: The runs with no outcome that the result hangs on, the likeliest to surprise first.
    finish: Sequence[RunRecord] = ()


def compare(first: Sequence[RunRecord], second: Sequence[RunRecord]) -> Comparison:
    ones, others = (
        {(task_key(run.task), run.attempt): run for run in runs if run.ended or run.awaited}
        for runs in (first, second)
    )
    a, b = ([runs[key] for key in ones if key in others] for runs in (ones, others))
    gains = defaultdict(list)
    for old, new in zip(a, b, strict=True):
        gains[old.task].append(counts_as_pass(new) - counts_as_pass(old))
    if len(gains) < 2:
        return Comparison(result="disjoint", pairs=len(a), tasks=len(gains))
    if any((found := score(runs)) and found.headline is None for runs in (a, b)):
        return Comparison(result="ungraded", pairs=len(a), tasks=len(gains))

    gain, noise = sum(map(sum, gains.values())), _noise(list(gains.values()))
    (a_low, a_high), (b_low, b_high) = (passes_between(runs, DELTA / 2) for runs in (a, b))
    least, most = b_low - a_high, b_high - a_low
    finish: list[RunRecord] = []
    if least > noise or most < -noise:
        result = "second" if least > noise else "first"
    else:
        # A lead hangs on the verdicts that support it. With none, on those that could hide one.
        if gain > noise or (gain >= -noise and least < -noise):
            finish += _unknown(a, passing=False) + _unknown(b, passing=True)
        if gain < -noise or (gain <= noise and most > noise):
            finish += _unknown(a, passing=True) + _unknown(b, passing=False)
        result = "undecided" if finish else "tie"

    def points(low: float, high: float) -> tuple[float, float]:
        return max(100 * (low - noise) / len(a), -100), min(100 * (high + noise) / len(a), 100)

    return Comparison(
        result=result,
        pairs=len(a),
        tasks=len(gains),
        difference=100 * gain / len(a),
        paired_interval=points(gain, gain),
        interval=points(least, most),
        finish=sorted(finish, key=lambda run: -run.flag.risk if run.flag and run.stopped else -1),
    )


def _unknown(runs: Sequence[RunRecord], *, passing: bool) -> list[RunRecord]:
    return [run for run in runs if run.outcome is None and counts_as_pass(run) == passing]


def _noise(gains: Sequence[Sequence[int]]) -> float:
    """Half the width of a t interval on the total gain. A task's attempts count as one draw."""
    from scipy.special import stdtrit

    tasks, pairs = len(gains), sum(map(len, gains))
    mean = sum(map(sum, gains)) / pairs
    spread = sum((sum(task) - mean * len(task)) ** 2 for task in gains) * tasks / (tasks - 1)
    # One imagined win and one loss, so that a few tasks that all agree do not make it certain.
    spread += 2 * (pairs / tasks) ** 2
    return float(stdtrit(tasks - 1, 1 - DELTA / 2)) * math.sqrt(spread)
