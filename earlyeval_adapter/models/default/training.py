"""Rows for the head as a live run would have met them, and its trial on unseen sweeps."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from earlyeval_adapter.features.relative import Block, Profile, Relative
from earlyeval_adapter.models.base import Example, Floats
from earlyeval_adapter.models.default.ability import Ability
from earlyeval_adapter.models.default.head import Head
from earlyeval_adapter.models.default.history import History, logit
from earlyeval_adapter.models.default.profiles import Profiler
from earlyeval_adapter.schema import task_key

_FOLDS = 4
#: With fewer graded runs than this, or one sweep, history alone does the judging.
_FEWEST_RUNS = 100


def fit_head(
    examples: Sequence[Example[Block]], history: History
) -> tuple[Head | None, dict[str, Profile], float]:
    """The head, each task's profile, and how far the head is to be trusted."""
    if not (examples := _enough(examples)):
        return None, {}, 0.0
    sizes = Counter(example.run.sweep for example in examples)
    sweeps = [sweep for sweep, _ in sizes.most_common()]

    profiler, profiles = Profiler(examples), {}
    ordered: list[Example[Block]] = []
    tables = []
    for task, runs in profiler.tasks.items():
        for sweep, profile in profiler.profiles(task):
            if sweep is None:
                profiles[task] = profile
                continue
            for example in (example for example in runs if example.run.sweep == sweep):
                ordered.append(example)
                tables.append(Relative(profile).rows(example.block)[_sample(example.steps)])

    owner = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    rows = np.concatenate(tables)
    passed = np.array([example.run.resolved for example in ordered], float)[owner]
    weight = np.array([example.weight for example in ordered])[owner]
    fold = np.array([sweeps.index(example.run.sweep) % _FOLDS for example in ordered])[owner]
    prior = _live_priors(ordered, history)[owner]

    # Given few sweeps, trees learn to tell those apart. Small sweeps count for less than one.
    variety = len(examples) ** 2 / sum(size**2 for size in sizes.values())
    tree_share = min(max(variety - 2, 0) / 12, 0.5)

    def fit(used: NDArray[np.bool_]) -> Head:
        return Head.fit(rows[used], passed[used], weight[used], prior[used], tree_share)

    unseen = np.zeros(len(rows))
    for held in np.unique(fold):
        unseen[fold == held] = fit(fold != held).read(rows[fold == held])
    per_run = weight / np.bincount(owner)[owner]
    return fit(fold >= 0), profiles, _trust(prior, unseen, passed, per_run)


def fit_profiles(examples: Sequence[Example[Block]]) -> dict[str, Profile]:
    """For a head that is already trained."""
    if not (examples := _enough(examples)):
        return {}
    profiler = Profiler(examples)
    return {task: next(profiler.profiles(task))[1] for task in profiler.tasks}


def _enough(examples: Sequence[Example[Block]]) -> list[Example[Block]]:
    """The runs that had a step to judge, or none if they are too few to learn from."""
    kept = [example for example in examples if example.steps > 1]
    sweeps = {example.run.sweep for example in kept}
    return kept if len(sweeps) >= 2 and len(kept) >= _FEWEST_RUNS else []


def _sample(steps: int) -> NDArray[np.bool_]:
    """Neighbouring steps are alike, and most stops come early. The last step is never judged."""
    step = np.arange(1, steps + 1)
    every = np.where(step <= 8, 1, np.where(step <= 24, 2, 5))
    kept: NDArray[np.bool_] = (step < steps) & (step % every == 0)
    return kept


def _live_priors(examples: Sequence[Example[Block]], history: History) -> Floats:
    """Each run's log-odds from the other sweeps and its own sweep's earlier runs, as live."""
    sweeps = defaultdict(list)
    for index, example in enumerate(examples):
        sweeps[example.run.sweep].append(index)
    chances = np.empty(len(examples))
    for sweep, indices in sweeps.items():
        ability = Ability(history.prior(without=sweep))
        random.Random(0).shuffle(indices)
        for index in indices:
            run = examples[index].run
            row = ability.row(task_key(run.task))
            chances[index] = ability.chance(row)
            ability.observe(row, bool(run.resolved))
    return logit(chances)


def _trust(prior: Floats, head: Floats, passed: Floats, weight: Floats) -> float:
    """The multiple of the head, from 0 to 1, that predicts best. Little evidence gives a half."""

    def loss(trust: float) -> float:
        odds = prior + trust * head
        return float(weight @ (np.logaddexp(0, odds) - passed * odds)) + 2 * (trust - 0.5) ** 2

    return min((tenths / 10 for tenths in range(11)), key=loss)
