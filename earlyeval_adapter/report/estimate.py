"""The one estimator of the score that a job would have had with every run finished.

A run with a predicted chance p of passing and a chance q of finishing is credited with
p + finished * (outcome - p) / q. That is unbiased for its outcome, whatever p is.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from attrs import frozen

from earlyeval_adapter.records import RunRecord

#: The normal quantile of a two-sided 95% interval.
Z = 1.96


@frozen
class Credit:
    run: RunRecord
    value: float
    #: Its part in the score's denominator. An error that the host leaves out has 1 - 1 / q, since
    #: it also stands for the stopped runs that would have been errors.
    weight: float = 1.0
    #: The variance that its draw adds: as predicted, and as its outcome shows.
    planned: float = 0.0
    realised: float = 0.0
    #: No outcome and no draw supports the value, so the truth may be 0 or 1.
    guessed: bool = False


@frozen
class Estimate:
    """Shares from 0 to 1."""

    #: Unbiased, and so not always a possible score.
    mean: float
    #: Of the mean, from the draws.
    variance: float
    #: From every run with no outcome failing, to every one passing.
    possible: tuple[float, float]
    #: How far the guessed credits could move the mean, down and up.
    slack: tuple[float, float]

    @property
    def score(self) -> float:
        return self._clipped(self.mean)

    @property
    def interval(self) -> tuple[float, float]:
        reach, (down, up) = Z * math.sqrt(self.variance), self.slack
        return self._clipped(self.score - reach - down), self._clipped(self.score + reach + up)

    def _clipped(self, share: float) -> float:
        return min(max(share, self.possible[0]), self.possible[1])


def left_out(run: RunRecord) -> bool:
    """It is an error that the host leaves out of its score."""
    return run.error and run.outcome is None and not run.stopped


def credit_runs(records: Iterable[RunRecord]) -> list[Credit]:
    """The credit of each run that counts towards the score, in the order given."""
    runs = list(records)
    sampled = any(run.stopped for run in runs)
    # Stopped runs are over at once. Leaving out those still in flight would favour them.
    runs = [run for run in runs if sampled or run.over or run.awaited or run.outcome is not None]
    graded = [(run.outcome, *_chances(run, sampled)) for run in runs if run.outcome is not None]
    total = sum(1 / q for _, _, q in graded) or 1
    rate = sum(passed / q for passed, _, q in graded) / total
    surprise = sum((passed - p) / q for passed, p, q in graded) / total
    return [_credit(run, *_chances(run, sampled), rate, surprise) for run in runs]


def estimate(credited: Sequence[Credit]) -> Estimate | None:
    """None if no run counts."""
    counted = [credit.run for credit in credited if not left_out(credit.run)]
    if not counted:
        return None
    passed = sum(run.outcome is True for run in counted)
    unknown = sum(run.outcome is None for run in counted)
    size = max(sum(credit.weight for credit in credited), len(counted) - unknown, 1)
    guesses = [credit.value for credit in credited if credit.guessed]
    return Estimate(
        mean=sum(credit.value for credit in credited) / size,
        variance=draw_variance(credited) / size**2,
        possible=(passed / len(counted), (passed + unknown) / len(counted)),
        slack=(sum(guesses) / size, (len(guesses) - sum(guesses)) / size),
    )


def draw_variance(credited: Sequence[Credit]) -> float:
    """Of the sum. The planned one is too low for a wrong model, the realised for a lucky draw."""
    return max(sum(c.planned for c in credited), sum(c.realised for c in credited))


def _chances(run: RunRecord, sampled: bool) -> tuple[float, float]:
    if run.draw:
        return run.draw.chance, run.draw.finish_chance if sampled else 1.0
    return 0.5 if run.chance is None else run.chance, 1.0


def _credit(run: RunRecord, p: float, q: float, rate: float, surprise: float) -> Credit:
    """`rate` is the mean outcome of the graded runs, and `surprise` its excess over predictions."""
    if run.draw and not q:
        return Credit(run, float(run.draw.verdict == "success"), guessed=True)
    planned, amplified = p * (1 - p) * (1 / q - 1), (1 - q) / q**2
    if run.stopped:
        return Credit(run, p, planned=planned)
    if left_out(run):
        return Credit(run, p - p / q, 1 - 1 / q, planned, (rate - p) ** 2 * amplified)
    if run.outcome is None:
        guess = min(max(p + surprise, 0), 1)
        return Credit(run, guess, 1, planned, guess * (1 - guess) * amplified, guessed=True)
    value = run.outcome + (run.outcome - p) * (1 / q - 1)  # exactly the outcome where q is 1
    return Credit(run, value, 1, planned, (run.outcome - p) ** 2 * amplified)
