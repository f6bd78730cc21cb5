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
        self._bold = np.repeat([1, constants.caution], len(ABILITY))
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
        self._timed: set[int] = set()
        self._pace = float(prior.pace)

    def observe(self, run: RunRecord) -> None:
        row = self._rows.get(task_key(run.task), self._unknown)
        if run.outcome is not None:
            self._learn(row, run.outcome)
        if run.usage.steps and run.id not in self._timed:
            self._timed.add(run.id)
            pace = math.log(run.usage.steps) - self._prior.lengths[row]
            self._pace += (pace - self._pace) / (len(self._timed) + 1)

    def forecast(self, task: str) -> Forecast:
        prior, row = self._prior, self._rows.get(task_key(task), self._unknown)
        odds, fresh = self._odds(row, fresh=False), self._odds(row, fresh=True)
        untried = prior.rare[row] and row not in self._results
        ruled_out = self._constants.breakthrough[2]
        return Forecast(
            chance=odds / (1 + odds),
            cost=math.exp(prior.costs[row]),
            steps=math.exp(self._pace + prior.lengths[row]),
            untried=bool(untried and self._weights[:, len(ABILITY) :].sum() > ruled_out),
            fresh_odds=fresh / odds,
        )

    def population(self, step: int, tasks: Sequence[str] = ()) -> Population:
        prior = self._prior
        rows: slice | NDArray[np.int_]
        if tasks:
            rows = np.array([self._rows.get(task, self._unknown) for task in tasks])
            chances = self._fresh[rows] @ self._mixes[True]
        else:
            stride = self._unknown // POPULATION + 1
            rows = slice(0, self._unknown or 1, stride)
            for row in [row for row in self._outdated if not row % stride]:
                self._curve(row)
            chances = self._curves[rows] @ self._mixes[False]
        chances = sigmoid(logit(chances) + prior.patterns[rows] @ self._lean)
        left = remaining(np.exp(self._pace + prior.lengths[rows]), step, self._constants)
        return Population(chances, np.exp(prior.costs[rows]), left)

    def _learn(self, row: int, passed: bool) -> None:
        passes, attempts = self._results.get(row, (0, 0))
        # One step of an extended Kalman filter. A task's attempts are alike, so each counts less.
        odds, pattern = self._odds(row, fresh=True), self._prior.patterns[row]
        expected, gain = odds / (1 + odds), self._doubt @ pattern
        certainty = expected * (1 - expected)
        shrunk = gain / (1 + attempts + certainty * float(pattern @ gain))
        self._lean += shrunk * (passed - expected)
        self._doubt -= shrunk[:, None] * (certainty * gain)

        chance = self._reliability[:, None] * self._curve(row)
        weights = self._weights * (chance if passed else 1 - chance)
        self._weigh(weights * ((1 - self._constants.changes) / weights.sum()) + self._changed)
        if row != self._unknown:
            self._results[row] = passes + passed, attempts + 1
            self._outdated.add(row)

    def _weigh(self, weights: Floats) -> None:
        self._weights, mix = weights, self._reliability @ weights
        #: What a curve is multiplied by to give a chance, and a fresh chance.
        self._mixes = mix, mix * self._bold / (weights @ self._bold).sum()

    def _odds(self, row: int, *, fresh: bool) -> float:
        chance = float((self._fresh[row] if fresh else self._curve(row)) @ self._mixes[fresh])
        return chance / (1 - chance) * math.exp(self._prior.patterns[row] @ self._lean)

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
        # A task that a breakthrough solves passes four times in five.
        solved = share * 0.8**passes * 0.2 ** (attempts - passes)
        better = ((1 - share) * and_pass + 0.8 * solved) / ((1 - share) * so_far + solved)
        return np.concatenate([and_pass / so_far, better], axis=1)


def remaining(length: Floats | float, done: NDArray[np.int_] | int, constants: Constants) -> Floats:
    left: Floats = np.maximum(length - done, constants.overtime * length)
    return left
