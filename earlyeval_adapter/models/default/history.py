"""What past outcomes say of each task.

    P(pass) = sigmoid(slope of the task * ability of the agent + ease of the task + their fit)

Ease and slope are kept as a whole posterior on a grid, so a task with few results stays uncertain.
The fit of an agent to a task is shared by all its attempts, which is why they agree so often.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from earlyeval_adapter.models.base import Floats

#: Agent -> task -> (passes, attempts).
Results = Mapping[str, Mapping[str, tuple[int, int]]]

# These grids are part of the model format.
ABILITY = np.linspace(-15, 15, 121)
_EASE = np.linspace(-10, 10, 41)
_SLOPE = np.array([0.4, 0.65, 1, 1.5])

#: More attempts than this at one task by one agent say nothing more.
_MOST_ATTEMPTS = 20
#: A task that at most this share of agents solve is where a better agent would show.
_RARELY_SOLVED = 0.06
_ROUNDS = 8


def bell(grid: Floats, deviation: float) -> Floats:
    weights: Floats = np.exp(-((grid / deviation) ** 2) / 2)
    return weights / weights.sum()


def logit(chance: Floats) -> Floats:
    return np.log(chance / (1 - chance))


def sigmoid(odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-odds))


def capped(passes: int, attempts: int) -> tuple[int, int]:
    if attempts <= _MOST_ATTEMPTS:
        return passes, attempts
    return round(passes * _MOST_ATTEMPTS / attempts), _MOST_ATTEMPTS


@cache
def likelihood(passes: int, attempts: int) -> Floats:
    """Of one agent's results on one task, for each ability and each (slope, ease) cell."""
    fits, odds = np.linspace(-8, 8, 33), np.linspace(-24, 24, 193)
    # Heavy tails: now and then a scaffold just cannot do an easy task, or has a knack for one.
    weights = 0.85 * bell(fits, 1.4) + 0.15 * bell(fits, 3.5)
    chance = sigmoid(odds[:, None] + fits)
    curve = (chance**passes * sigmoid(-odds[:, None] - fits) ** (attempts - passes)) @ weights
    cells = ABILITY[:, None, None] * _SLOPE[:, None] + _EASE
    table: Floats = np.exp(np.interp(cells, odds, np.log(curve)))
    return table.reshape(len(ABILITY), -1)


@frozen(eq=False)
class Prior:
    #: Each task's row. The row after the last is for a task that is not known.
    rows: Mapping[str, int]
    #: Over (slope, ease) cells.
    posterior: NDArray[np.float32]
    rare: NDArray[np.bool_]
    #: A new agent's ability is normal with this deviation, and within this far of zero. It is wide:
    #: an agent that passes 2% of Terminal-Bench is about 10 below the leaderboard's middle.
    spread: tuple[float, float] = (5, 15)

    @property
    def abilities(self) -> Floats:
        deviation, reach = self.spread
        weights: Floats = bell(ABILITY, deviation) * (np.abs(ABILITY) <= reach)
        return weights / weights.sum()


class History:
    """The model fitted to a table of results, by expectation-maximisation."""

    def __init__(self, results: Results, sizes: Mapping[str, Sequence[int]]) -> None:
        """`sizes` are those of the tasks' gold patches, where known."""
        self._agents = {agent: row for row, agent in enumerate(results)}
        tasks = sorted({task for row in results.values() for task in row})
        self._tasks = {task: row for row, task in enumerate(tasks)}
        counts = np.zeros((len(results), len(tasks) + 1, 2), int)
        for row, own in enumerate(results.values()):
            counts[row, [self._tasks[task] for task in own]] = [capped(*c) for c in own.values()]
        self._passes, self._attempts = counts[..., 0], counts[..., 1]
        # Few distinct results occur, so each one's likelihood is computed once.
        codes, kinds = np.unique(self._passes * 100 + self._attempts, return_inverse=True)
        self._kinds = kinds.reshape(self._passes.shape)
        self._logs = np.log([likelihood(*divmod(code, 100)) for code in codes.tolist()])

        odds = 2 * logit((self._passes.sum(1) + 0.5) / (self._attempts.sum(1) + 1))
        self._abilities = np.abs(ABILITY[:, None] - odds + odds.mean()).argmin(0)
        self._total = self._evidence(bell(_EASE, 4))
        for _ in range(_ROUNDS):
            posterior = _normalised(self._total)
            # The spread of ease is learned too: some benchmarks have many tasks beyond any agent.
            seen = posterior[:-1].sum(0).reshape(len(_SLOPE), -1).sum(0) + 5 * bell(_EASE, 4)
            ease = np.convolve(seen, bell(np.arange(-4.0, 5), 1), "same")
            fits = (self._logs @ posterior.T)[self._kinds, :, np.arange(len(posterior))].sum(1)
            self._abilities = (fits + np.log(bell(ABILITY, 4))).argmax(1)
            self._total = self._evidence(ease)
        if rows := [self._tasks[task] for task in sizes if task in self._tasks]:
            known = np.log1p([sizes[tasks[row]] for row in rows])
            self._total[rows] += _tilt(self._total[rows], ease, known)

    def prior(self, without: str | None = None) -> Prior:
        """For a new agent, or for one of these as if its own results were unknown."""
        total, others = self._total, np.ones(len(self._agents), bool)
        if without is not None:
            others[self._agents[without]] = False
            total = total - self._from_agent(self._agents[without])
        passes, attempts = self._passes[others], self._attempts[others]
        solved, tried = (passes / attempts.clip(1)).sum(0), (attempts > 0).sum(0)
        rare = (solved <= _RARELY_SOLVED * tried) & (tried > 0)
        return Prior(self._tasks, _normalised(total).astype(np.float32), rare)

    def _evidence(self, ease: Floats) -> Floats:
        total: Floats = np.log(np.tile(ease, len(_SLOPE)))
        return sum(map(self._from_agent, range(len(self._agents))), total)

    def _from_agent(self, agent: int) -> Floats:
        logs: Floats = self._logs[self._kinds[agent], self._abilities[agent]]
        return logs


def _tilt(total: Floats, ease: Floats, traits: Floats) -> Floats:
    """Shift each task's prior on ease by a ridge regression on its traits: big patches are hard."""
    traits = (traits - traits.mean(0)) / traits.std(0).clip(1e-6)
    cells, logs = np.tile(_EASE, len(_SLOPE)), np.log(np.tile(ease, len(_SLOPE)))
    effects, ridge = np.zeros(traits.shape[1]), 400 * np.eye(traits.shape[1])
    for _ in range(3 * _ROUNDS):
        tilt: Floats = np.outer(traits @ effects, cells)
        before, after = _normalised(logs + tilt), _normalised(total + tilt)
        spread = before @ cells**2 - (before @ cells) ** 2
        gradient = traits.T @ ((after - before) @ cells) - ridge @ effects
        effects += np.linalg.solve((traits.T * spread) @ traits + ridge, gradient)
    return tilt


def _normalised(logs: Floats) -> Floats:
    weights: Floats = np.exp(logs - logs.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
