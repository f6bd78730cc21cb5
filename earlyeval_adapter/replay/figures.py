"""Savings and errors of some replayed runs, measured against how they really ended."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from attrs import evolve, frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.models.train import Trace
from earlyeval_adapter.policy.policy import VERDICTS
from earlyeval_adapter.replay.simulate import Played
from earlyeval_adapter.report.bounds import clopper_pearson
from earlyeval_adapter.report.savings import Savings, measured
from earlyeval_adapter.usage import Usage

#: Which flags count as stops: the real ones, or for a shadow all that could have been.
Cut = Callable[[RunRecord], bool]


@frozen
class Rate:
    count: int
    of: int
    percent: float
    #: Clopper-Pearson, one-sided, at 95%.
    upper: float


@frozen
class Coverage:
    stops: int
    #: Of all runs.
    percent: float
    wrong: Rate


@frozen(kw_only=True)
class Figures:
    """Errors and scores are over the runs whose outcome is known."""

    runs: int
    labelled: int
    stops: int
    steps_saved: float
    wrong_per_100: float
    #: By verdict.
    coverage: dict[str, Coverage]
    wrong_of_stops: Rate
    #: Runs stopped as failures, of those that would have passed.
    wrong_of_passes: Rate
    wrong_of_runs: Rate
    savings: Savings
    score: float | None
    with_verdicts: float | None
    #: The second of those less the first, in points.
    drift: float | None


def really_stopped(run: RunRecord) -> bool:
    return run.stopped


def figures(runs: Sequence[tuple[Played, Trace]], cut: Cut) -> Figures:
    labelled = [played for played, _ in runs if played.entry.run.resolved is not None]
    passes = sum(played.entry.run.resolved is True for played in labelled)
    coverage = {}
    for verdict in VERDICTS:
        stops = [p for p, _ in runs if cut(p.record) and _verdict(p) == verdict]
        known = sum(p.entry.run.resolved is not None for p in stops)
        wrong = _rate(sum(p.mistaken for p in stops), known)
        coverage[verdict] = Coverage(len(stops), 100 * len(stops) / len(runs), wrong)
    raised, lowered = coverage["success"].wrong, coverage["failure"].wrong
    of_runs = _rate(raised.count + lowered.count, len(labelled))
    savings = measured(
        (_usage(trace, flag.step if flag and cut(p.record) else trace.steps), _usage(trace))
        for p, trace in runs
        for flag in [p.record.flag]
    )

    def points(count: int) -> float | None:
        return 100 * count / len(labelled) if labelled else None

    return Figures(
        runs=len(runs),
        labelled=len(labelled),
        stops=sum(direction.stops for direction in coverage.values()),
        steps_saved=savings.steps.percent,
        wrong_per_100=of_runs.percent,
        coverage=coverage,
        wrong_of_stops=_rate(of_runs.count, raised.of + lowered.of),
        wrong_of_passes=_rate(lowered.count, passes),
        wrong_of_runs=of_runs,
        savings=savings,
        score=points(passes),
        with_verdicts=points(passes + raised.count - lowered.count),
        drift=points(raised.count - lowered.count),
    )


def graded(played: Sequence[Played]) -> list[RunRecord]:
    """The ledger once every finished run has been graded, whatever the sweep saw as it ran."""
    return [
        p.record if p.record.stopped else evolve(p.record, outcome=p.entry.run.resolved)
        for p in played
        if p.entry.run.resolved is not None
    ]


def _verdict(played: Played) -> str | None:
    return played.record.flag.verdict if played.record.flag else None


def _rate(count: int, of: int) -> Rate:
    return Rate(count, of, 100 * count / max(of, 1), 100 * clopper_pearson(count, of))


def _usage(trace: Trace, steps: int | None = None) -> Usage:
    if not trace.steps:
        return Usage()
    steps = steps or trace.steps
    sent, cached, written, cost = trace.usage[steps - 1].tolist()
    known = None if math.isnan(cost) else cost
    return Usage(steps, int(sent), int(cached), int(written), known, trace.estimated)
