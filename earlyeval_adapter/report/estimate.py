"""The one estimator of the score that a job would have had with every run finished.

A run with a predicted chance p of passing and a chance q of finishing is credited with
p + finished * (outcome - p) / q. That is unbiased for its outcome, whatever p is.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from attrs import frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.schema import task_key

#: The normal quantile of a two-sided 95% interval.
Z = 1.96
#: Chances are calibrated again only from this many outcomes, and only by what exceeds this
#: chi-square, of two degrees of freedom. Both are by judgement.
_FEWEST_OUTCOMES, _NOISE = 20, 3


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
    #: The chance of a pass that the value rests on.
    chance: float = 0.5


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
    chances = _calibrated(runs)
    drawn = [
        (run, p, run.draw.finish_chance if run.draw and sampled else 1.0)
        for run, p in zip(runs, chances, strict=True)
    ]
    graded = [(run.outcome, p, q) for run, p, q in drawn if run.outcome is not None]
    total = sum(1 / q for _, _, q in graded) or 1
    rate = sum(passed / q for passed, _, q in graded) / total
    surprise = sum((passed - p) / q for passed, p, q in graded) / total
    lost = sum(1 / q for run, _, q in drawn if run.error and run.outcome is False) / total
    return [_credit(run, p, q, rate, surprise, lost) for run, p, q in drawn]


def estimate(credited: Sequence[Credit]) -> Estimate | None:
    """None if no run counts."""
    counted = [credit.run for credit in credited if not left_out(credit.run)]
    if not counted:
        return None
    passed = sum(run.outcome is True for run in counted)
    unknown = sum(run.outcome is None for run in counted)
    # Errors can seem to stand for more runs than there are. Those go back in at the pass rate.
    weight, graded = sum(credit.weight for credit in credited), len(counted) - unknown
    size = max(weight, graded, 1)
    restored = (size - weight) * passed / (graded or 1)
    guesses = [min(max(credit.value, 0), 1) for credit in credited if credit.guessed]
    return Estimate(
        mean=(sum(credit.value for credit in credited) + restored) / size,
        variance=draw_variance(credited) / size**2,
        possible=(passed / len(counted), (passed + unknown) / len(counted)),
        slack=(sum(guesses) / size, (len(guesses) - sum(guesses)) / size),
    )


def draw_variance(credited: Sequence[Credit]) -> float:
    """Of the sum. The planned one is too low for a wrong model, the realised for a lucky draw."""
    tasks = defaultdict(list)
    for credit in credited:
        if (draw := credit.run.draw) and not draw.head and credit.planned:
            tasks[task_key(credit.run.task)].append((credit, draw.finish_chance))
    # Attempts at a task surprise alike, and balancing their draws removes most of that share.
    repeated = [own for own in tasks.values() if len(own) > 1]
    pairs = squares = 0.0
    for own in repeated:
        seen = [c.run.outcome - c.chance for c, _ in own if c.run.outcome is not None]
        pairs += sum(seen) ** 2 - math.hypot(*seen) ** 2
        squares += (len(seen) - 1) * math.hypot(*seen) ** 2
    planned, realised = sum(c.planned for c in credited), sum(c.realised for c in credited)
    for own in repeated:
        removed = max(pairs, 0) / (squares + 1) * (1 - _imbalance([q for _, q in own]))
        planned -= removed * sum(credit.planned for credit, _ in own)
        realised -= removed * sum(credit.realised for credit, _ in own)
    return max(planned, realised)


def _imbalance(chances: Sequence[float]) -> float:
    """The variance of a task's sum of `finished / q`, as a share of that of independent draws."""
    odd, mean = sum(chances) % 1, sum(chances) / len(chances)
    uneven = sum(q * (1 - q) * (1 / q - 1 / mean) ** 2 for q in chances)
    return min((odd * (1 - odd) / mean**2 + uneven) / sum(1 / q - 1 for q in chances), 1)


def _calibrated(runs: Sequence[RunRecord]) -> list[float]:
    """Each run's chance of a pass. A sample's are fitted to the outcomes of its other tasks.

    That matters where outcomes came too late to inform the draws. A run's own task is left out, so
    that its chance still does not depend on its draw.
    """
    chances = np.array([run.draw.chance if run.draw else run.chance or 0.5 for run in runs])
    sample = [(at, run, run.draw) for at, run in enumerate(runs) if run.draw and not run.draw.head]
    seen = np.array([run.outcome is not None for _, run, _ in sample])
    if seen.sum() >= _FEWEST_OUTCOMES and any(run.stopped for _, run, _ in sample):
        rows = [at for at, _, _ in sample]
        tasks = np.unique([task_key(run.task) for _, run, _ in sample], return_inverse=True)[1]
        passed = np.array([bool(run.outcome) for _, run, _ in sample])
        # With no history, a chance was only the job's pass rate so far, which is now better known.
        new = np.array([run.task_status == "unseen" for _, run, _ in sample])
        weight = seen * new / np.array([draw.finish_chance for _, _, draw in sample]).clip(0.01)
        won, of = (w.sum() - np.bincount(tasks, w)[tasks] for w in (weight * passed, weight))
        chances[rows] = np.where(new, (won + 2 * chances[rows]) / (of + 2), chances[rows])

        odds = 2 * np.arctanh(2 * chances[rows].clip(1e-6, 1 - 1e-6) - 1)
        terms, line, ridge = np.column_stack([odds**0, odds]), np.zeros(2), np.diag([0.25, 4])
        for _ in range(12):  # Newton's method, in short steps so that it cannot run away
            fitted = (1 + np.tanh((odds + terms @ line) / 2)) / 2
            pulls = terms * (seen * (passed - fitted))[:, None]
            curvature = (terms.T * seen * fitted * (1 - fitted)) @ terms + ridge
            line += np.linalg.solve(curvature, pulls.sum(0) - ridge @ line).clip(-1, 1)
        own = np.array([np.bincount(tasks, pull) for pull in pulls.T])
        lines = (line - np.linalg.solve(curvature, own).T)[tasks]
        trust = 1 - _NOISE / (lines @ curvature * lines).sum(1).clip(_NOISE)
        shifted = (1 + np.tanh((odds + trust * (terms * lines).sum(1)) / 2)) / 2
        chances[rows] = np.where(trust > 0, shifted, chances[rows])
    return [*map(float, chances)]


def _credit(
    run: RunRecord, p: float, q: float, rate: float, surprise: float, lost: float
) -> Credit:
    """Of the graded runs: the pass `rate`, its `surprise` over predictions, the errors `lost`."""
    if run.draw and not q:
        return Credit(run, float(run.draw.verdict == "success"), guessed=True)
    # An error fails the surest run too, and those are so seldom finished that none may show it.
    planned, amplified = ((1 - lost) * p * (1 - p) + lost * p**2) * (1 / q - 1), (1 - q) / q**2
    if run.stopped:
        return Credit(run, p, planned=planned, chance=p)
    if left_out(run):
        return Credit(run, p - p / q, 1 - 1 / q, planned, (rate - p) ** 2 * amplified, chance=p)
    if run.outcome is None:
        guess = min(max(p + surprise, 0), 1)
        realised = guess * (1 - guess) * amplified
        return Credit(run, p + (guess - p) / q, 1, planned, realised, guessed=True, chance=p)
    value = run.outcome + (run.outcome - p) * (1 / q - 1)  # exactly the outcome where q is 1
    return Credit(run, value, 1, planned, (run.outcome - p) ** 2 * amplified, chance=p)
