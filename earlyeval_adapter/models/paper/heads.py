"""Training the success and failure heads, and measuring them on validation runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

import lightgbm
import numpy as np
from attrs import frozen
from scipy.optimize import minimize
from scipy.special import expit

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.models.base import Example, Floats
from earlyeval_adapter.models.paper.columns import Block, Columns, Prefix, Rows
from earlyeval_adapter.models.trees import Trees
from earlyeval_adapter.records import VERDICTS
from earlyeval_adapter.schema import task_key
from earlyeval_adapter.text import digest

BOOSTING = {
    "learning_rate": 0.03,
    "num_leaves": 31,
    "max_depth": 6,
    "min_data_in_leaf": 200,
    "bagging_fraction": 0.75,
    "bagging_freq": 1,
    "feature_fraction": 0.7,
    "lambda_l1": 0.5,
    "lambda_l2": 10,
    "max_bin": 63,
}
_BINNING = {"verbosity": -1, "num_threads": 1, "feature_pre_filter": False, "seed": 0}
ROUNDS = 2000

#: The risks at which wrong stops are counted, ascending.
RISKS = np.geomspace(1e-4, 0.5, 120)
_FEWEST_RUNS = 20
_FOLDS = 5
_FEWEST_PREFIXES = 4


@frozen
class Head:
    trees: Trees
    #: Platt scaling of the trees' logit.
    slope: float
    intercept: float

    def chance(self, rows: Rows) -> Floats:
        chances: Floats = expit(self.slope * self.trees.raw(rows) + self.intercept)
        return chances


@frozen(eq=False)
class Prefixes:
    """What the heads learn from, an entry a prefix."""

    rows: Rows
    steps: Floats
    passed: Floats
    weights: Floats

    @classmethod
    def of(cls, columns: Columns, examples: Sequence[Example[Block]], most: float) -> Prefixes:
        """A run of over `most` steps gives every nth prefix, at n times the weight."""
        rows, facts = [], []
        for index, example in enumerate(examples):
            run, every = example.run, math.ceil(example.steps / most)
            kept = range(index % every, example.steps, every)
            rows.append(Prefix(columns, run.task).rows(example.block)[kept])
            weight = every / (example.steps + 1) / run.finish_chance
            facts += [(row + 1, run.resolved, weight) for row in kept]
        return cls(np.concatenate(rows), *np.array(facts, float).T.copy())

    def targets(self, verdict: str, target_step: float) -> Floats:
        right = self.passed == (verdict == "success")
        return np.where(right & (self.steps >= target_step), 1.0, 0.0)


def split(
    examples: Sequence[Example[Block]], steps: int
) -> tuple[list[Example[Block]], list[Example[Block]]]:
    """Training and validation runs: a fifth of each task's sweeps validate.

    Each side has a pass and a failure of `steps` or more steps.
    """

    def group(example: Example[Block]) -> tuple[str, str]:
        task = task_key(example.run.task)
        return task, digest([task, example.run.sweep])

    def outcomes(side: Sequence[Example[Block]]) -> list[bool | None]:
        return [example.run.resolved for example in side if example.steps >= steps]

    ordered = sorted(examples, key=lambda example: (group(example), example.run.run))
    groups = [group(example) for example in ordered]
    folds = {name: index % _FOLDS for index, name in enumerate(dict.fromkeys(groups))}
    usable = outcomes(examples)
    for fold in range(_FOLDS if len(usable) >= _FEWEST_RUNS else 0):
        training = [e for e, name in zip(ordered, groups, strict=True) if folds[name] != fold]
        validation = [e for e, name in zip(ordered, groups, strict=True) if folds[name] == fold]
        if len(set(outcomes(training))) == len(set(outcomes(validation))) == 2:
            return training, validation
    raise InputError(
        f"the paper recipe needs at least {_FEWEST_RUNS} graded runs of {steps} or more steps, "
        "with passes and failures that are each spread over several tasks. "
        f"Of that length, {usable.count(True)} passed and {usable.count(False)} failed"
    )


def fit_heads(
    columns: Columns,
    training: Sequence[Example[Block]],
    validation: Sequence[Example[Block]],
    target_step: float,
    rows: float,
) -> list[Head]:
    """One for each of `VERDICTS`, from about `rows` prefixes of the training runs."""
    few = sum(example.steps for example in training) <= rows
    most = rows if few else max(rows / len(training), _FEWEST_PREFIXES)
    taught, tested = (Prefixes.of(columns, side, most) for side in (training, validation))
    # Binning is the same for both heads.
    settings = BOOSTING | _BINNING
    data = lightgbm.Dataset(taught.rows, weight=taught.weights, params=settings).construct()
    held = data.create_valid(tested.rows, weight=tested.weights, params=settings).construct()
    heads = []
    for verdict in VERDICTS:
        targets = tested.targets(verdict, target_step)
        data.set_label(taught.targets(verdict, target_step))
        held.set_label(targets)
        trees = Trees.fit(settings, data, held, rounds=ROUNDS)
        heads.append(Head(trees, *_platt(trees.raw(tested.rows), targets, tested.weights)))
    return heads


def wrong_stops(
    runs: Sequence[Example[Block]], chances: Sequence[Floats]
) -> dict[str, list[float]]:
    """Wrong per 100 at each of `RISKS`, for each choice of heads, named like `success+failure`."""
    choices = {"success": [0], "failure": [1], "success+failure": [0, 1]}
    wrong = {name: np.zeros(len(RISKS)) for name in choices}
    for (example, chance), (name, heads) in product(
        zip(runs, chances, strict=True), choices.items()
    ):
        scores = chance[:-1, heads]  # a flag on the last step is no stop
        mistaken = np.take(heads, scores.argmax(axis=1)) == int(bool(example.run.resolved))
        first = np.maximum.accumulate(scores.max(axis=1)).searchsorted(1 - RISKS)
        wrong[name] += np.append(mistaken, False)[first] / example.run.finish_chance
    total = sum(1 / example.run.finish_chance for example in runs)
    return {name: (100 * counts / total).tolist() for name, counts in wrong.items()}


def _platt(logits: Floats, targets: Floats, weights: Floats) -> list[float]:
    """Slope and intercept. scikit-learn has no one way to ask for no penalty across releases."""
    inputs = np.column_stack([logits, np.ones(len(logits))])

    def loss(line: Floats) -> tuple[float, Floats]:
        z = inputs @ line
        return weights @ (np.logaddexp(0, z) - targets * z), weights * (expit(z) - targets) @ inputs

    return [float(value) for value in minimize(loss, [1.0, 0.0], jac=True).x]
