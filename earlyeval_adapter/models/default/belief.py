"""One sweep as the default recipe sees it: the agent's ability and pace, and so each run's scores."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from attrs import frozen

from earlyeval_adapter.ledger.records import RunRecord
from earlyeval_adapter.models.base import Floats, Outlook
from earlyeval_adapter.models.default.ability import Ability
from earlyeval_adapter.models.default.history import Prior, logit, sigmoid
from earlyeval_adapter.policy.rules import Scores
from earlyeval_adapter.runs.schema import task_key

#: A run that has outlasted its expected length is taken to have this share of it still to go.
_OVERTIME = 0.25


@frozen
class Lengths:
    """Log steps of a typical run, and what each row of the prior adds to that."""

    typical: float
    by_task: Floats


@frozen
class Calibration:
    """What the log-odds of history and of the head are multiplied by."""

    prior: float = 1.0
    head: float = 0.0


class SweepBelief:
    def __init__(self, prior: Prior, lengths: Lengths, calibration: Calibration) -> None:
        self.ability = Ability(prior)
        self._lengths = lengths
        self._calibration = calibration
        self._timed: set[int] = set()
        self._pace = lengths.typical

    def observe(self, run: RunRecord) -> None:
        row = self.ability.row(task_key(run.task))
        if run.outcome is not None:
            self.ability.observe(row, run.outcome)
        if not run.stopped and run.usage.steps and run.id not in self._timed:
            self._timed.add(run.id)
            pace = math.log(run.usage.steps) - self._lengths.by_task[row]
            self._pace += (pace - self._pace) / (len(self._timed) + 1)

    def outlook(self, task: str) -> Outlook:
        row = self.ability.row(task_key(task))
        chance = self.ability.chance(row)
        odds = self._calibration.prior * math.log(chance / (1 - chance))
        length = math.exp(self._pace + self._lengths.by_task[row])

        def score(readings: Floats, before: int) -> Scores:
            success = sigmoid(odds + self._calibration.head * readings[:, 0])
            steps = np.arange(before + 1, before + len(readings) + 1)
            remaining = np.maximum(length - steps, _OVERTIME * length)
            return Scores(success, 1 - success, remaining, odds)

        return score

    def price(self, budget: float, heads: Sequence[str]) -> float:
        """Buy the tasks with the least risk for each step saved first, until the budget is gone."""
        passes = sigmoid(self._calibration.prior * logit(self.ability.chances()))
        risks = np.minimum(
            1 - passes if "success" in heads else 1, passes if "failure" in heads else 1
        )
        prices = risks / np.exp(self._pace + self._lengths.by_task[:-1])
        order = prices.argsort()
        return float(np.interp(budget / 100 * len(risks), risks[order].cumsum(), prices[order]))
