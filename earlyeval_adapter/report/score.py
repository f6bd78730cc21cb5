"""A job's score: our estimate of the full sweep's, beside the other ways of counting it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from attrs import frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.report.estimate import credit_runs, estimate, left_out

Basis = Literal["full", "verdicts", "corrected", "ungraded", "reopened"]
#: If more than this share of the finished runs have no outcome, grading is probably still to come.
_MOST_UNGRADED = 0.1


@frozen(kw_only=True)
class Score:
    """In percent."""

    runs: int
    #: The figure to use. None if the basis is "ungraded" or "reopened".
    headline: float | None
    #: "full": nothing was stopped. "verdicts": no stop had a chance of finishing.
    basis: Basis
    #: At 95%, for the score with every run finished and graded.
    interval: tuple[float, float]
    #: From every run with no outcome failing, to every one passing.
    range: tuple[float, float]
    #: The headline before it is clipped to that range. None unless stops were drawn at random.
    corrected: float | None
    #: Each stopped run counted as its verdict.
    with_verdicts: float
    #: As the host sees it: a skip has not passed, and a stop is marked on its half-done work.
    host: float
    #: Runs stopped in mid-run whose mark we do not know. `host` counts them as not passed.
    unmarked: int


def score(records: Iterable[RunRecord]) -> Score | None:
    """None until a run that counts is over."""
    credited = credit_runs(records)
    if (found := estimate(credited)) is None:
        return None
    runs = [credit.run for credit in credited if not left_out(credit.run)]
    stops = [run.draw for run in runs if run.draw and run.stopped]
    drawn = any(draw.finish_chance for draw in stops)
    finishing = [run for run in runs if not run.stopped]
    if not finishing and len(runs) < len(credited):
        return None  # every run that started was lost, and skips alone say nothing of the agent
    graded = sum(run.outcome is not None for run in finishing)
    ungraded = sum(run.ended and run.outcome is None for run in finishing)

    basis: Basis = "corrected" if drawn else "verdicts" if stops else "full"
    if any(run.awaited for run in runs):
        basis = "reopened"
    elif ungraded > _MOST_UNGRADED * (graded + ungraded) or (finishing and not graded):
        basis = "ungraded"
    passed, point = sum(run.outcome is True for run in runs), 100 / len(runs)
    return Score(
        runs=len(runs),
        headline=None if basis in ("reopened", "ungraded") else 100 * found.score,
        basis=basis,
        interval=(100 * found.interval[0], 100 * found.interval[1]),
        range=(100 * found.possible[0], 100 * found.possible[1]),
        corrected=100 * found.mean if drawn else None,
        with_verdicts=(passed + sum(draw.verdict == "success" for draw in stops)) * point,
        host=(passed + sum(run.partial is True for run in runs)) * point,
        unmarked=sum(run.stopped and not run.skipped and run.partial is None for run in runs),
    )
