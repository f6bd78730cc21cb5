"""The default recipe's view of a sweep: the agent's ability and pace give each run's scores."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from earlyeval_adapter.ledger.records import RunRecord
from earlyeval_adapter.models.base import Floats, Outlook
from earlyeval_adapter.models.default.ability import Ability
from earlyeval_adapter.models.default.history import Prior, sigmoid
from earlyeval_adapter.policy.rules import Scores
from earlyeval_adapter.schema import task_key

#: A run that has outlasted its expected length is taken to have this share of it still to go.
_OVERTIME = 0.25
_USUAL_STOP = 3


@frozen
class Lengths:
    """Log steps of a typical run, and what each row of the prior adds to that."""

    typical: float
    by_task: Floats


class SweepBelief:
    def __init__(self, prior: Prior, lengths: Lengths, trust: float) -> None:
        """`trust` is what the head's log-odds are multiplied by."""
        self.ability = Ability(prior)
        self._lengths = lengths
        self._trust = trust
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
        odds = math.log(chance / (1 - chance))
        length = math.exp(self._pace + self._lengths.by_task[row])
        untried = self.ability.untried(row)

        def score(readings: Floats, before: int) -> Scores:
            success = sigmoid(odds + self._trust * readings[:, 0])
            steps = np.arange(before + 1, before + len(readings) + 1)
            return Scores(success, 1 - success, _remaining(length, steps), odds, untried)

        return score

    def price(self, budget: float, heads: Sequence[str]) -> float:
        """Buy the tasks with the least risk for each step saved first, until the budget is gone."""
        passes = self.ability.chances()
        risks = np.minimum(
            1 - passes if "success" in heads else 1, passes if "failure" in heads else 1
        )
        prices = risks / _remaining(np.exp(self._pace + self._lengths.by_task[:-1]), _USUAL_STOP)
        order = prices.argsort()
        return float(np.interp(budget / 100 * len(risks), risks[order].cumsum(), prices[order]))


def _remaining(length: Floats | float, steps: NDArray[np.int_] | int) -> Floats:
    remaining: Floats = np.maximum(length - steps, _OVERTIME * length)
    return remaining
