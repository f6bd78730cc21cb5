"""Training the head that reads the run, and calibrating it on sweeps that it has not seen."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import lightgbm
import numpy as np
from numpy.typing import NDArray

from earlyeval_adapter.features.reference import Reference
from earlyeval_adapter.features.relative import DIRECTIONS, Profile, Relative, Yardstick
from earlyeval_adapter.models.base import Example, Floats
from earlyeval_adapter.models.default.ability import Ability
from earlyeval_adapter.models.default.history import History, logit
from earlyeval_adapter.models.default.profiles import Profiler
from earlyeval_adapter.models.trees import Trees
from earlyeval_adapter.runs.schema import task_key

#: Small, randomised and monotone: there are many rows, but only as many labels as runs.
_PARAMETERS = {
    "learning_rate": 0.05,
    "num_leaves": 6,
    "min_data_in_leaf": 400,
    "lambda_l2": 100,
    "feature_fraction": 0.4,
    "extra_trees": True,
    "max_bin": 31,
    "monotone_constraints": list(DIRECTIONS.values()),
}
_ROUNDS = 120
_FOLDS = 4
#: With fewer graded runs than this, or one sweep, history alone does the judging.
FEWEST_RUNS = 100


def fit_head(
    examples: Sequence[Example], history: History, references: Mapping[str, Reference]
) -> tuple[Trees | None, dict[str, Profile], float]:
    """The head, each task's profile, and how far the head is to be trusted."""
    examples = [example for example in examples if example.steps > 1]
    sweeps = [sweep for sweep, _ in Counter(e.run.sweep for e in examples).most_common()]
    if len(sweeps) < 2 or len(examples) < FEWEST_RUNS:
        return None, {}, 0.0

    profiler, profiles = Profiler(examples), {}
    ordered: list[Example] = []
    tables = []
    for task, runs in profiler.tasks.items():
        for sweep, profile in profiler.profiles(task):
            if sweep is None:
                profiles[task] = profile
                continue
            yardstick = Yardstick(profile, references.get(task))
            for example in (example for example in runs if example.run.sweep == sweep):
                ordered.append(example)
                tables.append(Relative(yardstick).rows(example.block)[_sample(example.steps)])

    owner = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    rows = np.concatenate(tables)
    passed = np.array([example.run.resolved for example in ordered], float)[owner]
    weight = np.array([example.weight for example in ordered])[owner]
    fold = np.array([sweeps.index(example.run.sweep) % _FOLDS for example in ordered])[owner]
    prior = _live_priors(ordered, history)[owner]

    def fit(used: NDArray[np.bool_]) -> Trees:
        data = lightgbm.Dataset(
            rows[used], passed[used], weight=weight[used], init_score=prior[used]
        )
        return Trees.fit(_PARAMETERS, data, rounds=_ROUNDS)

    unseen = np.zeros(len(rows))
    for held in np.unique(fold):
        unseen[fold == held] = fit(fold != held).raw(rows[fold == held])
    per_run = weight / np.bincount(owner)[owner]
    return fit(fold >= 0), profiles, _trust(prior, unseen, passed, per_run)


def _sample(steps: int) -> NDArray[np.bool_]:
    """Neighbouring steps are alike, and most stops come early. The last step is never judged."""
    step = np.arange(1, steps + 1)
    return (step < steps) & (step % np.select([step <= 8, step <= 24], [1, 2], 5) == 0)


def _live_priors(examples: Sequence[Example], history: History) -> Floats:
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
