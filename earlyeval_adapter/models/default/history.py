"""What past runs say of each task: how likely it is to pass, and what it costs.

    P(pass) = sigmoid(slope of the task * ability of the agent + ease of the task + their fit)

Ease and slope are kept as a whole posterior on a grid, so a task with few results stays uncertain.
The fit of an agent to a task is shared by all its attempts, which is why they agree so often, and
in part by similar agents.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from earlyeval_adapter.models.base import Floats
from earlyeval_adapter.schema import Run, task_key
from earlyeval_adapter.usage import price

Singles = NDArray[np.float32]

# These grids are part of the model format.
ABILITY = np.linspace(-15, 15, 121)
_EASE = np.linspace(-10, 10, 41)
_SLOPE = np.array([0.4, 0.65, 1, 1.5])

#: More attempts than this at one task by one agent say nothing more.
_MOST_ATTEMPTS = 20
#: Rounds of expectation-maximisation, and the most tasks that they look at. More changed nothing.
_ROUNDS, _TASKS = 8, 1000
#: Steps of a typical run, until some are seen.
_STEPS = 30


@frozen(kw_only=True)
class Constants:
    """Stored in each model, so that it keeps its scores. Set by judgement on the corpus."""

    #: An agent's fit to a task has one deviation or, in a share of cases, a far wider one: now and
    #: then a scaffold just cannot do an easy task, or has a knack for one.
    fit: tuple[float, ...] = (1.4, 3.5, 0.15)
    #: A task that at most this share of agents solve is where a better agent would show.
    rarely_solved: float = 0.06
    #: The chance of such a breakthrough, the share of those tasks that it solves, and the chance
    #: below which it is ruled out, which takes failures on four of them.
    breakthrough: tuple[float, ...] = (0.3, 0.3, 0.13)
    #: How often it passes a task that it solves.
    solved: float = 0.8
    #: The share of its runs that an agent does not lose to faults, and the chance given to each.
    reliability: tuple[float, ...] = (1, 0.85, 0.65, 0.03)
    reliable: tuple[float, ...] = (0.85, 0.09, 0.05, 0.01)
    #: The chance, with each outcome, that the agent has become another. Half of those are broken.
    changes: float = 0.001
    #: A sample stays unbiased when it is surprised, so it cuts the odds of a breakthrough to this.
    caution: float = 0.1
    #: History's costs count for as much as a few of the job's runs. If those disagree, they fade.
    cost_trust: float = 3.0
    #: A run that has outlasted its expected length has this share of it still to go.
    overtime: float = 0.25
    #: How many patterns of past agents' fits a new one is compared with, and the deviation of its
    #: likeness to all those agents together.
    patterns: int = 48
    likeness: float = 1.0
    #: The deviation of how far history overrates the gap between easy tasks and hard ones.
    contrast: float = 0.06
    #: Mean and deviation of its likeness to its own series, in which each job counts for this
    #: share of the next.
    series: tuple[float, ...] = (0.6, 0.4, 0.7)


@frozen(eq=False, slots=False)
class Results:
    """Each agent's results on each task."""

    agents: Sequence[str] = ()
    tasks: Sequence[str] = ()
    #: Five layers: passes, attempts, the runs that an attempt stands for, mean cost in the agent's
    #: own unit, and mean steps. Zero where unknown.
    cells: Singles = field(factory=lambda: np.zeros((5, 0, 0), np.float32))

    @cached_property
    def counts(self) -> dict[str, dict[str, tuple[int, int]]]:
        """Agent -> task -> (passes, attempts)."""
        cells = np.rint(self.cells[:2]).astype(int).transpose(1, 2, 0).tolist()
        return {
            agent: {task: (k, n) for task, (k, n) in zip(self.tasks, own, strict=True) if n}
            for agent, own in zip(self.agents, cells, strict=True)
        }

    def plus(self, sweeps: Mapping[str, Sequence[Run]]) -> Results:
        """With these graded runs. A sweep that is already here is not counted twice."""
        keys = (task_key(run.task) for runs in sweeps.values() for run in runs)
        tasks = [*self.tasks, *sorted(set(keys).difference(self.tasks))]
        known = np.pad(self.cells, [(0, 0), (0, 0), (0, len(tasks) - len(self.tasks))])
        rows = {task: row for row, task in enumerate(tasks)}
        agents = dict(zip(self.agents, known.swapaxes(0, 1), strict=True))
        for agent, runs in sweeps.items():
            own = _tally(runs, rows, len(tasks))
            while not np.array_equal(agents.setdefault(agent, own)[:2], own[:2]):
                agent += "'"
        return Results([*agents], tasks, np.stack([*agents.values()], 1)) if agents else self


def _tally(runs: Sequence[Run], rows: Mapping[str, int], size: int) -> Singles:
    prices = [price(r.cost, r.seconds, r.input_tokens, r.output_tokens, r.step_count) for r in runs]
    [(unit, _)] = Counter(found[0] for found in prices if found).most_common(1) or [("", 0)]
    at = np.array([rows[task_key(run.task)] for run in runs], int)
    # Stops may depend on how a run is going, so one that finished stands for those that did not.
    weight = np.array([1 / max(run.finish_chance, 0.01) for run in runs])

    def mean(values: Sequence[float], *, zeros: bool = False) -> Floats:
        counted = np.bincount(at, weight * (zeros | (np.array(values) > 0)), size)
        return np.bincount(at, weight * values, size) / counted.clip(1e-9)

    attempts = np.bincount(at, minlength=size)
    layers = [
        attempts * mean([bool(run.resolved) for run in runs], zeros=True),
        attempts,
        np.bincount(at, weight, size) / attempts.clip(1),
        mean([found[1] if found and found[0] == unit else 0 for found in prices]),
        mean([run.step_count or 0 for run in runs]),
    ]
    return np.array(layers, np.float32)


@frozen(eq=False, kw_only=True)
class Prior:
    """What is expected of a new agent. Arrays by task end in a row for one that is not known."""

    #: Over (slope, ease) cells.
    posterior: Singles
    rare: NDArray[np.bool_]
    #: Log steps of a typical run, and the log of each task's steps and cost over a typical run's.
    pace: Floats
    lengths: Floats
    costs: Floats
    #: Over `ABILITY`.
    abilities: Floats
    #: Ways in which an agent may depart from the posterior, a column each, in log-odds. Their
    #: weights are normal, with a deviation of one, around `lean`.
    patterns: Singles
    lean: Floats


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
def likelihood(passes: int, attempts: int, fit: tuple[float, ...]) -> Floats:
    """Of one agent's results on one task, for each ability and each (slope, ease) cell."""
    fits, odds = np.linspace(-8, 8, 33), np.linspace(-24, 24, 193)
    weights = (1 - fit[2]) * bell(fits, fit[0]) + fit[2] * bell(fits, fit[1])
    chance = sigmoid(odds[:, None] + fits)
    curve = (chance**passes * sigmoid(-odds[:, None] - fits) ** (attempts - passes)) @ weights
    cells = ABILITY[:, None, None] * _SLOPE[:, None] + _EASE
    table: Floats = np.exp(np.interp(cells, odds, np.log(curve)))
    return table.reshape(len(ABILITY), -1)


class History:
    """The model fitted to a table of results, by expectation-maximisation."""

    def __init__(
        self, results: Results, sizes: Mapping[str, Sequence[int]], constants: Constants
    ) -> None:
        """`sizes` are those of the tasks' gold patches, where known."""
        self._results, self._constants = results, constants
        self._cells = np.pad(results.cells, [(0, 0), (0, 0), (0, 1)]).astype(float)
        passes, attempts, weights = self._cells[:3]
        kept = _MOST_ATTEMPTS / attempts.clip(_MOST_ATTEMPTS)
        # Few distinct results occur, so each one's likelihood is computed once.
        self._codes = (100 * np.rint(passes * kept) + np.rint(attempts * kept)).astype(int)
        self._logs = {
            code: np.log(likelihood(*divmod(code, 100), constants.fit))
            for code in np.unique(self._codes[self._codes > 0]).tolist()
        }
        odds = 2 * logit(((passes * weights).sum(1) + 0.5) / ((attempts * weights).sum(1) + 1))
        self._abilities = np.abs(ABILITY[:, None] - odds + odds.sum() / (len(odds) or 1)).argmin(0)
        some = slice(0, len(results.tasks), len(results.tasks) // _TASKS + 1)
        ease = bell(_EASE, 4)
        for _ in range(_ROUNDS):
            posterior = _normalised(self._evidence(ease, some))
            # The spread of ease is learned too: some benchmarks have many tasks beyond any agent.
            seen = posterior.sum(0).reshape(len(_SLOPE), -1).sum(0) + 5 * bell(_EASE, 4)
            ease = np.convolve(seen, bell(np.arange(-4.0, 5), 1), "same")
            fits = np.tile(np.log(bell(ABILITY, 4)), (len(odds), 1))
            for code, logs in self._logs.items():
                fits += ((self._codes[:, some] == code) * weights[:, some]) @ posterior @ logs.T
            self._abilities = fits.argmax(1)
        self._total = self._evidence(ease, slice(None))
        if rows := [row for row, task in enumerate(results.tasks) if task in sizes]:
            known = np.log1p([sizes[results.tasks[row]] for row in rows])
            self._total[rows] += _tilt(self._total[rows], ease, known)

    def prior(self, series: Sequence[str] = (), without: str | None = None) -> Prior:
        """For a new agent, whose `series` is some of these, the latest first.

        Or for one of these, as if its own results were unknown.
        """
        constants, agents = self._constants, self._results.agents
        others = np.array([agent != without for agent in agents], bool)
        posterior = _normalised(self._total - self._evidence(None, slice(None), ~others))
        passes, attempts, _, costs, steps = self._cells[:, others]
        solved, tried = (passes / attempts.clip(1)).sum(0), (attempts > 0).sum(0)
        mean, deviation, fading = constants.series
        own = np.array([fading ** series.index(a) if a in series else 0 for a in agents])[others]

        # An agent's fit to a task, by one Newton step from none.
        chances = likelihood(1, 1, constants.fit)[self._abilities[others]] @ posterior.T
        surprise, certainty = passes - attempts * chances, attempts * chances * (1 - chances)
        doubt = constants.fit[0] ** -2
        fits = surprise / (doubt + certainty)
        directions = np.linalg.eigh(fits @ fits.T)[1][:, -constants.patterns :]
        ease = posterior @ np.tile(_EASE, len(_SLOPE))
        patterns = [
            deviation * (own @ surprise) / (doubt + own @ certainty),
            constants.contrast * (ease - ease.mean()),
            *(directions.T @ fits * constants.likeness / np.sqrt(len(fits) or 1)),
        ]

        # Those who run evaluations mostly run strong agents, or the one that they ran last.
        past = ABILITY[self._abilities[others]]
        rank = ((past.argsort().argsort() + 1) / (len(past) or 1)) ** 2
        near = rank / (rank.sum() or 1) + 2 * own / (own.sum() or 1)
        around = _normalised(-((ABILITY - past[:, None]) ** 2) / 2)
        abilities = near @ around + 0.5 * bell(ABILITY, 5)
        pace, lengths = _relative(steps, 1 + 3 * own)
        return Prior(
            posterior=posterior.astype(np.float32),
            rare=(solved <= constants.rarely_solved * tried) & (tried > 0),
            pace=np.array(pace if steps.any() else np.log(_STEPS)),
            lengths=lengths,
            costs=_relative(costs, 1 + 3 * own)[1],
            abilities=abilities / abilities.sum(),
            patterns=np.array(patterns, np.float32).T.copy(),
            lean=np.eye(len(patterns))[0] * mean / deviation,
        )

    def _evidence(
        self, ease: Floats | None, tasks: slice, agents: NDArray[np.bool_] | slice = slice(None)
    ) -> Floats:
        """Log-likelihoods of each task's cells, with that prior on ease."""
        codes = self._codes[agents, tasks]
        total = np.zeros((codes.shape[1], len(_EASE) * len(_SLOPE)))
        for code, logs in self._logs.items():
            used = np.flatnonzero((codes == code).any(0))
            total[used] += (codes[:, used] == code).T @ logs[self._abilities[agents]]
        return total if ease is None else total + np.log(np.tile(ease, len(_SLOPE)))


def _relative(amounts: Floats, weights: Floats) -> tuple[float, Floats]:
    """The log amount of a typical run, and what each task adds to it, shrunk towards nothing."""
    known = (amounts > 0) * weights[:, None]
    logs, by_task = np.log(np.where(amounts > 0, amounts, 1)), np.zeros(amounts.shape[1])
    for _ in range(3):  # agents may have run different tasks
        by_agent = (known * (logs - by_task)).sum(1) / known.sum(1).clip(1e-9)
        by_task = (known * (logs - by_agent[:, None])).sum(0) / (known.sum(0) + 1)
    return float(by_agent.sum() / (known.any(1).sum() or 1)), by_task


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
