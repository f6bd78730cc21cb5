"""Which runs finish under a `spend`: Neyman allocation, which minimises the score's variance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from earlyeval_adapter.protocols import Belief
from earlyeval_adapter.records import Draw, RunRecord
from earlyeval_adapter.schema import task_key
from earlyeval_adapter.text import digest

#: No run is less likely than this to finish, so no outcome weighs more than ten.
_FLOOR = 0.1
_SCALES = np.geomspace(0.01, 10, 25)


def uniform(salt: int, run: RunRecord) -> float:
    """A number from 0 to 1 that is the same whenever this attempt at this task is drawn."""
    return int(digest([salt, task_key(run.task), run.attempt])[:12], 16) / 16**12


class Sampler:
    def __init__(self, spend: float, salt: int, planned: Sequence[str] = ()) -> None:
        self.spend = spend
        self._salt = salt

    def count(self, run: RunRecord, sign: int) -> None:
        """Add a version of a record to the totals, or with -1 take it out."""

    def draw(self, run: RunRecord, step: int, chance: float, belief: Belief) -> Draw:
        tasks = belief.population(step)
        floor = min(_FLOOR, self.spend)
        needs = np.sqrt(tasks.chances * (1 - tasks.chances) / tasks.costs)
        spent = np.outer(_SCALES, needs).clip(floor, 1) @ tasks.costs / tasks.costs.sum()
        scale = np.interp(self.spend, spent, _SCALES)
        need = np.sqrt(chance * (1 - chance) / run.expected_cost)
        finish_chance = float(min(max(scale * need, floor), 1))
        finished = uniform(self._salt, run) < finish_chance
        return Draw(step=step, chance=chance, finish_chance=finish_chance, finished=finished)
