"""What a job's own runs say of its agent, updated as each arrives.

History describes other agents, so the belief keeps room for ways in which this one may differ. It
may lose runs whatever the task, to crashes or a broken tool. It may solve tasks that were beyond
the others. It may be more like some of them than others. And it may change in mid-job.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from earlyeval_adapter.models.base import Floats
from earlyeval_adapter.models.default.history import (
    ABILITY,
    Constants,
    Prior,
    capped,
    likelihood,
    logit,
    sigmoid,
)
from earlyeval_adapter.protocols import POPULATION, Forecast, Population
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.schema import task_key


class JobBelief:
    def __init__(self, prior: Prior, rows: Mapping[str, int], constants: Constants) -> None:
        self._prior, self._rows, self._constants = prior, rows, constants
        self._unknown = len(prior.rare) - 1
        # Rows are reliabilities. Columns are abilities, without and then with a breakthrough.
        breakthrough, reliable = constants.breakthrough[0], np.array(constants.reliable)
        skills = np.outer([1 - breakthrough, breakthrough], prior.abilities).ravel()
        self._reliability = np.array(constants.reliability)
        self._weigh(np.outer(reliable, skills))
        reliable[-1] += 1
        self._changed = np.outer(constants.changes * reliable / 2, skills)
        #: For each task and column, the chance of a pass: at a first attempt, and at the next.
        self._fresh = self._next(slice(None), 0, 0)
        self._curves = self._fresh.copy()
        self._results: dict[int, tuple[int, int]] = {}
        self._outdated: set[int] = set()
        #: The mean and covariance of the patterns' weights.
        self._lean, self._doubt = prior.lean.copy(), np.eye(len(prior.lean))
        #: What each task's outcomes added to that filter, and to the log-odds of a breakthrough.
        self._own: dict[int, tuple[float, float, float]] = {}
        self._ended: set[int] = set()
        self._pace, self._timed = float(prior.pace), 0
        #: Sums for a regression of log cost on history's: of 1, x, y, xx and xy.
        self._sums = [0.0] * 5
        self._cost_slope = 1.0

    def observe(self, run: RunRecord) -> None:
        prior, row = self._prior, self._rows.get(task_key(run.task), self._unknown)
        if run.outcome is not None:
            self._learn(row, run.outcome)
        if run.id in self._ended:
            return
        self._ended.add(run.id)
        if run.usage.steps:
            self._timed += 1
            pace = math.log(run.usage.steps) - prior.lengths[row]
            self._pace += (pace - self._pace) / (self._timed + 1)
        if price := run.usage.price:
            x, y, trust = float(prior.costs[row]), math.log(price[1]), self._constants.cost_trust
            self._sums = [a + b for a, b in zip(self._sums, (1, x, y, x * x, x * y), strict=True)]
            n, x, y, xx, xy = self._sums
            self._cost_slope = min(max((trust + xy - x * y / n) / (trust + xx - x * x / n), 0), 1)

    def forecast(self, task: str) -> Forecast:
        prior, row = self._prior, self._rows.get(task_key(task), self._unknown)
        pattern = prior.patterns[row]
        shift = fresh_shift = float(pattern @ self._lean)
        caution = self._constants.caution
        if own := self._own.get(row):
            doubt = float(pattern @ self._doubt @ pattern)
            fresh_shift = (shift - doubt * own[0]) / (1 - doubt * own[1])
            caution /= math.exp(own[2])
        odds = self._odds(self._curve(row), 1, shift)
        untried = prior.rare[row] and not own and self._leap > self._constants.breakthrough[2]
        return Forecast(
            chance=odds / (1 + odds),
            cost=math.exp(self._cost_slope * prior.costs[row]),
            steps=math.exp(self._pace + prior.lengths[row]),
            untried=bool(untried),
            fresh_odds=self._odds(self._fresh[row], caution, fresh_shift) / odds,
        )

    def population(self, step: int, tasks: Sequence[str] = ()) -> Population:
        prior = self._prior
        rows: slice | NDArray[np.int_]
        if tasks:
            rows = np.array([self._rows.get(task, self._unknown) for task in tasks])
            chances = self._chances(self._fresh[rows], self._constants.caution)
        else:
            stride = self._unknown // POPULATION + 1
            rows = slice(0, self._unknown or 1, stride)
            for row in [row for row in self._outdated if not row % stride]:
                self._curve(row)
            chances = self._chances(self._curves[rows], 1)
        return Population(
            sigmoid(logit(chances) + prior.patterns[rows] @ self._lean),
            np.exp(self._cost_slope * prior.costs[rows]),
            remaining(np.exp(self._pace + prior.lengths[rows]), step, self._constants),
        )

    def _learn(self, row: int, passed: bool) -> None:
        passes, attempts = self._results.get(row, (0, 0))
        # One step of an extended Kalman filter. A task's attempts are alike, so each counts less.
        pattern = self._prior.patterns[row]
        shift, gain = float(pattern @ self._lean), self._doubt @ pattern
        odds = self._odds(self._fresh[row], self._constants.caution, shift)
        surprise = (passed - odds / (1 + odds)) / (1 + attempts)
        certainty = odds / (1 + odds) ** 2 / (1 + attempts)
        shrunk = gain / (1 + certainty * float(pattern @ gain))
        self._lean += shrunk * surprise
        self._doubt -= shrunk[:, None] * (certainty * gain)

        chance, before = self._reliability[:, None] * self._curve(row), self._leap
        weights = self._weights * (chance if passed else 1 - chance)
        self._weigh(weights * ((1 - self._constants.changes) / weights.sum()) + self._changed)
        if row != self._unknown:
            self._results[row] = passes + passed, attempts + 1
            self._outdated.add(row)
            a, b, c = self._own.get(row, (0, 0, 0))
            leap = math.log(self._leap / (1 - self._leap) * (1 - before) / before)
            self._own[row] = a + surprise + certainty * shift, b + certainty, c + leap

    def _weigh(self, weights: Floats) -> None:
        self._weights, self._mix = weights, self._reliability @ weights
        #: The chance of a breakthrough.
        self._leap = float(weights[:, len(ABILITY) :].sum())

    def _chances(self, curves: Floats, caution: float) -> Floats:
        """With the odds of a breakthrough multiplied by `caution`."""
        half = len(ABILITY)
        usual, leap = curves[..., :half] @ self._mix[:half], curves[..., half:] @ self._mix[half:]
        chances: Floats = (usual + caution * leap) / (1 + (caution - 1) * self._leap)
        return chances

    def _odds(self, curve: Floats, caution: float, shift: float) -> float:
        chance = float(self._chances(curve, caution))
        return chance / (1 - chance) * math.exp(shift)

    def _curve(self, row: int) -> Floats:
        if row in self._outdated:
            self._outdated.remove(row)
            self._curves[row] = self._next(slice(row, row + 1), *capped(*self._results[row]))
        curve: Floats = self._curves[row]
        return curve

    def _next(self, rows: slice, passes: int, attempts: int) -> Floats:
        posterior, fit = self._prior.posterior[rows].astype(float), self._constants.fit
        share = self._constants.breakthrough[1] * self._prior.rare[rows, None]
        so_far = posterior @ likelihood(passes, attempts, fit).T if attempts else 1
        and_pass = posterior @ likelihood(passes + 1, attempts + 1, fit).T
        rate = self._constants.solved
        solved = share * rate**passes * (1 - rate) ** (attempts - passes)
        better = ((1 - share) * and_pass + rate * solved) / ((1 - share) * so_far + solved)
        return np.concatenate([and_pass / so_far, better], axis=1)


def remaining(length: Floats | float, done: NDArray[np.int_] | int, constants: Constants) -> Floats:
    left: Floats = np.maximum(length - done, constants.overtime * length)
    return left
