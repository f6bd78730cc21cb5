"""A sweep's score, and what it would have been had every run finished."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.report.bounds import DELTA, wrong_stops

#: A run that ends with no outcome counts as not passed, as in most hosts. Beyond this share of
#: such runs, the likelier cause is that grading is still to come, and there is no headline.
MOST_UNGRADED = 0.1


@frozen(kw_only=True)
class Score:
    """Percentages of the runs that have ended or been reopened."""

    runs: int
    #: The figure to use, and its name: "full", "verdicts" or "corrected". Or None, and why:
    #: "ungraded" or "reopened".
    headline: float | None
    basis: str
    #: Each stopped run counted as its verdict.
    with_verdicts: float
    #: Each stopped run counted by the host's mark on its half-done work.
    host: float
    #: Stopped runs that the host has not marked here. `host` counts them as not passed.
    unmarked: int
    #: Unbiased, and so not clipped. None without audits, or if some flags had no chance of one.
    corrected: float | None
    #: Exact, at 95%, for the score with every run finished and graded. None without audits.
    interval: tuple[float, float] | None
    #: From every unknown run failing to every one passing. It assumes nothing.
    range: tuple[float, float]


def counts_as_pass(run: RunRecord) -> bool:
    return run.flag.verdict == "success" if run.flag and run.stopped else run.outcome is True


def score(records: Iterable[RunRecord], *, tripped: bool = False) -> Score | None:
    """None until a run has ended. `tripped`: the breaker has found the verdicts wanting."""
    runs = [run for run in records if run.ended or run.awaited]
    if not runs:
        return None
    point = 100 / len(runs)
    passed = sum(run.outcome is True for run in runs)
    unknown = sum(run.outcome is None for run in runs)
    stops = [run for run in runs if run.stopped]
    with_verdicts = sum(map(counts_as_pass, runs))

    corrected = interval = None
    contradicted = False
    draws = _draws(runs)
    if stops and any(run.outcome is not None for drawn in draws.values() for run in drawn):
        low, high = passes_between(runs)
        interval = (low * point, high * point)
        if all(chance for _, chance in draws):
            corrected = (with_verdicts + _correction(draws)) * point
            contradicted = tripped or not low <= with_verdicts <= high

    headline: float | None = with_verdicts * point
    basis = "verdicts" if stops else "full"
    if any(run.awaited for run in runs):  # the others are far from a fair sample
        headline, basis = None, "reopened"
    elif unknown - len(stops) > MOST_UNGRADED * len(runs):
        headline, basis = None, "ungraded"
    elif contradicted and corrected is not None and interval:
        headline, basis = min(max(corrected, interval[0]), interval[1]), "corrected"
    return Score(
        runs=len(runs),
        headline=headline,
        basis=basis,
        with_verdicts=with_verdicts * point,
        host=(passed + sum(run.partial is True for run in stops)) * point,
        unmarked=sum(run.partial is None for run in stops),
        corrected=corrected,
        interval=interval,
        range=(passed * point, (passed + unknown) * point),
    )


def passes_between(runs: Sequence[RunRecord], delta: float = DELTA) -> tuple[int, int]:
    """The fewest and most of these ended runs that would have passed, had all finished."""
    low = sum(map(counts_as_pass, runs))
    high = low + sum(run.outcome is None and not run.stopped for run in runs)
    draws = _draws(runs)
    delta /= max(sum(chance > 0 for _, chance in draws), 1)
    for (verdict, chance), drawn in draws.items():
        stops = sum(run.stopped for run in drawn)
        caught = sum(run.wrong for run in drawn)
        ungraded = sum(run.outcome is None for run in drawn) - stops
        fewest = wrong_stops(caught, stops, chance, delta)[0]
        most = wrong_stops(caught + ungraded, stops, chance, delta)[1]
        if verdict == "failure":
            low, high = low + fewest, high + most
        else:
            low, high = low - most, high - fewest
    return low, high


def _draws(runs: Iterable[RunRecord]) -> dict[tuple[str, float], list[RunRecord]]:
    """Flags that could have been stops, by verdict and chance. Others say nothing of the stops."""
    draws = defaultdict(list)
    for run in runs:
        if run.flag and run.flag.finish_chance < 1:
            draws[run.flag.verdict, run.flag.finish_chance].append(run)
    return draws


def _correction(draws: dict[tuple[str, float], list[RunRecord]]) -> float:
    """Horvitz-Thompson: an audit's error stands for (1 - chance) / chance errors among stops."""
    return sum(
        (counts_as_pass(run) - (verdict == "success")) * (1 - chance) / chance
        for (verdict, chance), drawn in draws.items()
        for run in drawn
        if not run.stopped
    )
