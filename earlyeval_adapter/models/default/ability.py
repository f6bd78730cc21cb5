"""What a sweep's own outcomes say of its agent, updated as each arrives.

History describes other agents, so the belief keeps room for three ways in which this one may
differ. It may lose runs whatever the task, to crashes or a broken tool. It may solve tasks that
were beyond the others. And it may change in the middle of the sweep.
"""

from __future__ import annotations

import numpy as np

from earlyeval_adapter.models.base import Floats
from earlyeval_adapter.models.default.history import ABILITY, Prior, capped, likelihood

#: The share of its runs that an agent does not lose to faults, and the chance given to each.
_RELIABILITY = np.array([1, 0.85, 0.65, 0.03])
_RELIABLE = np.array([0.85, 0.09, 0.05, 0.01])
#: The share of rarely solved tasks that a breakthrough solves, and the chance given to one.
_BREAKTHROUGH_SOLVES = 0.3
_BREAKTHROUGH = 0.3
#: Below this chance a breakthrough is ruled out, which takes failures on four such tasks.
_RULED_OUT = 0.13
#: The chance, with each outcome, that the agent has become another one. Half of those are broken.
_CHANGES = 0.001
_CHANGED = _CHANGES * (_RELIABLE + np.array([0, 0, 0, 1])) / 2


class Ability:
    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        # Rows are reliabilities. Columns are abilities, without and then with a breakthrough.
        skills = np.outer([1 - _BREAKTHROUGH, _BREAKTHROUGH], prior.abilities).ravel()
        self._weights, self._changed = np.outer(_RELIABLE, skills), np.outer(_CHANGED, skills)
        self._results: dict[int, tuple[int, int]] = {}
        #: Each task's chance of a pass at the next attempt, for each column of the states.
        self._curves = self._next(slice(None), 0, 0)

    def row(self, task: str) -> int:
        return self._prior.rows.get(task, len(self._prior.rows))

    def chance(self, row: int) -> float:
        return float(_RELIABILITY @ self._weights @ self._curves[row])

    def chances(self) -> Floats:
        """Of every known task, or if there is none, of an unknown one."""
        chances: Floats = self._curves[: max(len(self._prior.rows), 1)] @ (
            _RELIABILITY @ self._weights
        )
        return chances

    def untried(self, row: int) -> bool:
        """A rarely solved task on which this agent may be better, and has not been graded."""
        if not self._prior.rare[row] or row in self._results:
            return False
        return bool(self._weights[:, len(ABILITY) :].sum() > _RULED_OUT)

    def observe(self, row: int, passed: bool) -> None:
        chance = _RELIABILITY[:, None] * self._curves[row]
        weights = self._weights * (chance if passed else 1 - chance)
        self._weights = weights * ((1 - _CHANGES) / weights.sum()) + self._changed
        if row < len(self._prior.rows):
            passes, attempts = self._results.get(row, (0, 0))
            self._results[row] = passes + passed, attempts + 1
            self._curves[row] = self._next(slice(row, row + 1), *capped(*self._results[row]))

    def _next(self, rows: slice, passes: int, attempts: int) -> Floats:
        posterior = self._prior.posterior[rows]
        share = _BREAKTHROUGH_SOLVES * self._prior.rare[rows, None]
        so_far = posterior @ likelihood(passes, attempts).T
        and_pass = posterior @ likelihood(passes + 1, attempts + 1).T
        # A task that a breakthrough solves passes four times in five.
        solved = share * 0.8**passes * 0.2 ** (attempts - passes)
        better = ((1 - share) * and_pass + 0.8 * solved) / ((1 - share) * so_far + solved)
        return np.concatenate([and_pass / so_far, better], axis=1)
