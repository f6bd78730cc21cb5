"""What a sweep's own outcomes say of its agent, updated as each arrives.

History describes other agents, so the belief keeps room for two ways in which this one may differ:
it may solve tasks that were beyond them, and it may change or break in the middle of the sweep.
"""

from __future__ import annotations

import numpy as np

from earlyeval_adapter.models.base import Floats
from earlyeval_adapter.models.default.history import ABILITY, Prior, bell, capped, likelihood

#: The share of rarely solved tasks that a breakthrough solves, and the chance given to one.
_BREAKTHROUGH_SOLVES = 0.3
_BREAKTHROUGH = 0.5
#: The chance, with each outcome, that the agent has become another one, and that it has broken.
_CHANGES = 0.001
_BREAKS = 0.001
_BROKEN_PASSES = 0.03

# The states: each ability without a breakthrough, each with one, and last a broken agent.
_START = np.concatenate(
    [bell(ABILITY, 4) * (1 - _BREAKTHROUGH), bell(ABILITY, 4) * _BREAKTHROUGH, [0.0]]
)
_JUMP = _CHANGES * _START
_JUMP[-1] = _BREAKS


class Ability:
    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._weights = _START
        self._results: dict[int, tuple[int, int]] = {}
        #: Each task's chance of a pass at the next attempt, in each state.
        self._curves = self._next(slice(None), 0, 0)

    def row(self, task: str) -> int:
        return self._prior.rows.get(task, len(self._prior.rows))

    def chance(self, row: int) -> float:
        return float(self._curves[row] @ self._weights)

    def chances(self) -> Floats:
        """Of every known task."""
        return self._curves[:-1] @ self._weights

    @property
    def mean(self) -> float:
        return float(np.average(np.tile(ABILITY, 2), weights=self._weights[:-1]))

    def observe(self, row: int, passed: bool) -> None:
        weights = self._weights * (self._curves[row] if passed else 1 - self._curves[row])
        self._weights = weights * ((1 - _CHANGES - _BREAKS) / weights.sum()) + _JUMP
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
        broken = np.full((len(posterior), 1), _BROKEN_PASSES)
        return np.concatenate([and_pass / so_far, better, broken], axis=1)
