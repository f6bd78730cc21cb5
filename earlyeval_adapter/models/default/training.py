"""Training the head: tasks' profiles, rows as a live run would meet them, and a held-out trial."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from earlyeval_adapter.features.relative import Block, Profile, Relative
from earlyeval_adapter.models.base import Example, Floats
from earlyeval_adapter.models.default.head import Head
from earlyeval_adapter.models.default.history import logit
from earlyeval_adapter.protocols import Belief
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.schema import task_key

_FOLDS = 4
#: With fewer graded runs than this, or one sweep, history alone does the judging.
_FEWEST_RUNS = 100
#: Words kept over all tasks, which holds a model to about 2 MB, and the least kept for one.
_WORDS = 300_000
_FEWEST_WORDS = 200


class Profiler:
    def __init__(self, examples: Sequence[Example[Block]]) -> None:
        self.tasks: dict[str, list[Example[Block]]] = defaultdict(list)
        for example in examples:
            self.tasks[task_key(example.run.task)].append(example)
        each = [np.unique(np.concatenate([e.block.words for e in r])) for r in self.tasks.values()]
        self._words, tasks = np.unique(np.concatenate(each), return_counts=True)
        # Words of every task belong to the scaffold, and so come to count for nothing.
        self._rarity = np.log((len(each) + 1) / tasks) / np.log(len(each) + 1)
        self._most = max(_WORDS // len(each), _FEWEST_WORDS)

    def profiles(self, task: str) -> Iterator[tuple[str | None, Profile]]:
        """Under None, the task's profile. Under each sweep, the one that it would have met live."""
        runs = self.tasks[task]
        blocks = [example.block.words for example in runs]
        words, columns = np.unique(np.concatenate(blocks), return_inverse=True)
        rarity = self._rarity[self._words.searchsorted(words)]
        attempts = Counter(example.run.sweep for example in runs)
        # A row of passing runs and a row of failing ones. The last column counts the runs.
        counts = {sweep: np.zeros((2, len(words) + 1)) for sweep in attempts}
        ends = np.cumsum([len(block) for block in blocks])
        for example, own in zip(runs, np.split(columns, ends[:-1]), strict=True):
            # One agent's attempts are alike, so five of them are not worth five agents.
            weight = example.weight / np.sqrt(attempts[example.run.sweep])
            counts[example.run.sweep][int(not example.run.resolved), np.append(own, -1)] += weight
        total = np.sum(list(counts.values()), axis=0)
        for sweep in (None, *counts):
            others = (total if sweep is None else total - counts[sweep]).round(6)
            shares = others[:, :-1] / others[:, -1:].clip(1e-9)
            worth = (shares**2).sum(0) * rarity
            kept = np.flatnonzero(worth)
            if len(kept) > self._most:
                kept = np.sort(kept[np.argsort(-worth[kept], kind="stable")[: self._most]])
            table = np.rint(255 * np.column_stack([*shares[:, kept], rarity[kept]]))
            passes, fails = others[:, -1].tolist()
            yield sweep, Profile(words[kept], table.astype(np.uint8), (passes, fails))


def fit_head(
    examples: Sequence[Example[Block]], belief_without: Callable[[str], Belief]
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
    prior = _live_priors(ordered, belief_without)[owner]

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


def _live_priors(examples: Sequence[Example[Block]], without: Callable[[str], Belief]) -> Floats:
    """Each run's log-odds from the other sweeps and its own sweep's earlier runs, as live."""
    sweeps = defaultdict(list)
    for index, example in enumerate(examples):
        sweeps[example.run.sweep].append(index)
    chances = np.empty(len(examples))
    for sweep, indices in sweeps.items():
        belief = without(sweep)
        random.Random(0).shuffle(indices)
        for index in indices:
            run = examples[index].run
            chances[index] = belief.forecast(run.task).chance
            record = RunRecord(id=0, sweep="", run="", task=run.task, attempt=1)
            belief.observe(evolve(record, outcome=run.resolved))
    return logit(chances)


def _trust(prior: Floats, head: Floats, passed: Floats, weight: Floats) -> float:
    """The multiple of the head, from 0 to 1, that predicts best. Little evidence gives a half."""

    def loss(trust: float) -> float:
        odds = prior + trust * head
        return float(weight @ (np.logaddexp(0, odds) - passed * odds)) + 2 * (trust - 0.5) ** 2

    return min((tenths / 10 for tenths in range(11)), key=loss)
