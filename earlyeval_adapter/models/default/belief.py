"""The default recipe's view of a sweep: the agent's ability and pace give each run's scores."""

from __future__ import annotations

import math

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from earlyeval_adapter.models.base import Floats
from earlyeval_adapter.models.default.ability import Ability
from earlyeval_adapter.models.default.history import Prior
from earlyeval_adapter.protocols import Forecast, Population
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.schema import task_key

#: A run that has outlasted its expected length is taken to have this share of it still to go.
_OVERTIME = 0.25


@frozen
class Lengths:
    """Log steps of a typical run, and what each row of the prior adds to that."""

    typical: float
    by_task: Floats


class SweepBelief:
    def __init__(self, prior: Prior, lengths: Lengths) -> None:
        self.ability = Ability(prior)
        self._lengths = lengths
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

    def forecast(self, task: str) -> Forecast:
        row = self.ability.row(task_key(task))
        longer = self._lengths.by_task[row]
        steps = math.exp(self._pace + longer)
        return Forecast(
            self.ability.chance(row), math.exp(longer), steps, self.ability.untried(row)
        )

    def population(self, step: int) -> Population:
        chances = self.ability.chances()
        longer = self._lengths.by_task[: len(chances)]
        return Population(chances, np.exp(longer), remaining(np.exp(self._pace + longer), step))


def remaining(length: Floats | float, steps: NDArray[np.int_] | int) -> Floats:
    left: Floats = np.maximum(length - steps, _OVERTIME * length)
    return left
