"""The recipe of the EarlyEval paper (arXiv 2609.02783), kept as the baseline.

docs/paper-recipe.md says where it departs from the paper.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import ClassVar, Self

import numpy as np
from attrs import astuple, frozen
from numpy.typing import NDArray
from scipy.special import expit

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features import behaviour, reference
from earlyeval_adapter.features.parse import clip, parse
from earlyeval_adapter.features.tfidf import DIMENSIONS, Projection, Projector, Terms
from earlyeval_adapter.models.base import Example, Floats, Training, strongest
from earlyeval_adapter.models.trees import QUIET, Trees
from earlyeval_adapter.protocols import Forecast, PastJob, Population, Scores
from earlyeval_adapter.records import VERDICTS, RunRecord, Verdict
from earlyeval_adapter.schema import Step, task_key
from earlyeval_adapter.text import digest

Rows = NDArray[np.float32]
Examples = Sequence[Example["Block"]]

TEXTS = ("prompt", "all_actions", "last_action", "all_feedback", "last_feedback")
#: These say more about the scaffold than about the run. With them, a strong agent in an unseen
#: scaffold is taken for whichever weak one writes and calls tools as it does.
STYLE = [n for n in behaviour.NAMES if "thought" in n or "tools" in n or n == "prompt_chars"]
#: The authors' features hold the step number three times over, so nearly every tree draws it.
BEHAVIOUR = ["steps", "steps", *(name for name in behaviour.NAMES if name not in STYLE)]

#: Fixed to follow the published recipe, and not tuned here.
BOOSTING = {"learning_rate": 0.03, "num_leaves": 31, "max_depth": 6, "min_data_in_leaf": 200}
BOOSTING |= {"bagging_fraction": 0.75, "bagging_freq": 1, "feature_fraction": 0.7}
BOOSTING |= {"lambda_l1": 0.5, "lambda_l2": 10, "max_bin": 63}
ROUNDS = 2000
#: The risks at which wrong stops are counted. Stored models hold a count for each.
RISKS = np.geomspace(1e-4, 0.5, 120)
#: Vocabularies are fitted on this many prefixes, or single steps, to bound the time that it takes.
_PREFIX_SAMPLE, _STEP_SAMPLE = 3000, 20_000
_FEWEST_RUNS, _FOLDS = 20, 5


@frozen(eq=False)
class Block:
    """Consecutive steps of a run. It depends on no model, so every fold of a replay shares it."""

    prompt: Terms
    behaviour: Rows
    actions: Terms
    feedback: Terms


class Encoder:
    def __init__(self, prompt: str) -> None:
        self._prompt = Terms.of([clip(prompt, 4000)])
        self._behaviour = behaviour.Behaviour(prompt)

    def __call__(self, steps: Sequence[Step]) -> Block:
        parsed = [parse(step) for step in steps]
        rows = np.array([self._behaviour.update(step) for step in parsed], np.float32)
        texts = Terms.of([s.action for s in parsed]), Terms.of([s.feedback for s in parsed])
        return Block(self._prompt, rows.reshape(-1, len(behaviour.NAMES)), *texts)


@frozen
class Head:
    trees: Trees
    #: Platt scaling of the trees' logit.
    slope: float
    intercept: float


@frozen(eq=False)
class Paper:
    OPTIONS: ClassVar[Mapping[str, float]] = {
        "shortest_run": 10,  # runs of fewer steps are not learned from
        "target_step": 10,  # before it both heads' targets are 0, which teaches them to hold back
        "rows": 20_000,  # beyond about this many prefixes, long runs give a sample of theirs
        "style": 0,  # 1 adds `STYLE`
    }

    #: Out of `behaviour.NAMES`.
    counts: Sequence[str]
    #: One for each of `TEXTS`.
    projections: Mapping[str, Projection]
    references: Mapping[str, reference.Reference]
    #: One for each of `VERDICTS`.
    heads: Sequence[Head]
    #: Of the validation runs, from `wrong_stops`.
    wrong: Mapping[str, Sequence[float]]

    @property
    def columns(self) -> list[str]:
        """A text's dimensions mean nothing one by one, so they share a name."""
        texts = [f"{text}_text" for text in TEXTS for _ in range(DIMENSIONS)]
        return [*self.counts, *texts, *(reference.NAMES if self.references else ())]

    @staticmethod
    def encoder(prompt: str) -> Encoder:
        return Encoder(prompt)

    @classmethod
    def fit(cls, training: Training[Block]) -> Self:
        import scipy.optimize  # noqa: F401  Only libraries that are loaded can be limited.
        from threadpoolctl import threadpool_limits

        options = {**cls.OPTIONS, **training.options}
        for name, value in options.items():
            if not (value >= 0 and float(value).is_integer()):
                raise InputError(f"{name} must be a whole number, not {value:g}")
        shortest, target = max(int(options["shortest_run"]), 1), int(options["target_step"])
        sides = split(training.examples, max(shortest, target))
        taught, tested = ([e for e in side if e.steps >= shortest] for side in sides)
        counts = BEHAVIOUR + STYLE if options["style"] else BEHAVIOUR
        # Sums come out the same on one thread, however many cores or workers there are.
        with threadpool_limits(1):
            features = (counts, _fit_projections(taught), training.references)
            heads = _fit_heads(cls(*features, (), {}), taught, tested, target, options["rows"])
        # Short runs are stopped too, so wrong stops are counted on all validation runs.
        model = cls(*features, heads, {})
        chances = [model.reader(e.run.task).read(e.block) for e in sides[1]]
        return cls(*features, heads, wrong_stops(sides[1], chances))

    @classmethod
    def load(cls, parts: Mapping[str, bytes]) -> Self:
        about = json.loads(parts["paper.json"])
        model = cls(
            about["columns"][: about["columns"].index("prompt_text")],
            {text: Projection.load(parts[f"{text}.npz"]) for text in TEXTS},
            {t: reference.Reference(*map(tuple, row)) for t, row in about["references"].items()},
            [Head(Trees(parts[f"{name}.txt"]), *about["platt"][name]) for name in VERDICTS],
            about["wrong"],
        )
        if about["columns"] != model.columns or not set(model.counts) <= {*behaviour.NAMES}:
            raise InputError("this model needs features that this release lacks")
        return model

    def dump(self) -> dict[str, bytes]:
        heads = dict(zip(VERDICTS, self.heads, strict=True))
        about = {
            "columns": self.columns,
            "platt": {name: [head.slope, head.intercept] for name, head in heads.items()},
            "wrong": self.wrong,
            "references": {task: astuple(gold) for task, gold in self.references.items()},
        }
        return {
            "paper.json": json.dumps(about, sort_keys=True).encode(),
            **{f"{name}.txt": bytes(head.trees) for name, head in heads.items()},
            **{f"{text}.npz": bytes(self.projections[text]) for text in TEXTS},
        }

    def reader(self, task: str) -> Reader:
        return Reader(self, task)

    def belief(self) -> NoBelief:
        return NoBelief(self.wrong)

    def scores(self, forecast: Forecast, readings: Floats, before: int) -> Scores:
        return Scores(readings[:, 0], readings[:, 1], np.ones(len(readings)))

    def with_jobs(self, jobs: Sequence[PastJob]) -> Self:
        return self


class Reader:
    """The state of one run, as one model sees it."""

    def __init__(self, model: Paper, task: str) -> None:
        self._model = model
        self._counts = np.array([behaviour.NAMES.index(name) for name in model.counts])
        self._texts = [Projector(model.projections[t], growing="all" in t) for t in TEXTS]
        self._prompt: Floats | None = None
        self._overlap = reference.Overlap(model.references.get(task_key(task)))

    def rows(self, block: Block) -> Rows:
        """A row for each of the run's next steps, in the order of `Paper.columns`."""
        if self._prompt is None:
            self._prompt = self._texts[0].rows(block.prompt)
        steps, actions, feedback = len(block.behaviour), block.actions, block.feedback
        parts = [self._prompt.repeat(steps, axis=0)]
        parts += map(Projector.rows, self._texts[1:], (actions, actions, feedback, feedback))
        if self._model.references:
            overlaps = [self._overlap.row(actions, feedback, step) for step in range(steps)]
            parts.append(np.reshape(overlaps, (steps, len(reference.NAMES))))
        return np.concatenate([block.behaviour[:, self._counts], *parts], axis=1, dtype=np.float32)

    def read(self, block: Block) -> Floats:
        self._rows = self.rows(block)
        logits = [h.slope * h.trees.raw(self._rows) + h.intercept for h in self._model.heads]
        return np.asarray(expit(np.column_stack(logits)))

    def drivers(self, row: int, verdict: Verdict) -> dict[str, float]:
        trees = self._model.heads[VERDICTS.index(verdict)].trees
        return strongest(self._model.columns, trees.contributions(self._rows[row]))


class NoBelief:
    """The paper judges each run alone: it learns nothing from the sweep."""

    def __init__(self, wrong: Mapping[str, Sequence[float]]) -> None:
        # A looser threshold can correct a verdict by luck, so the curves are made to only rise.
        errors = {
            tuple(v for v in VERDICTS if v in heads): (RISKS, np.maximum.accumulate(curve))
            for heads, curve in wrong.items()
        }
        self._errors = errors

    def observe(self, run: RunRecord) -> None:
        pass

    def forecast(self, task: str) -> Forecast:
        return Forecast(0.5)

    def population(self, step: int, tasks: Sequence[str] = ()) -> Population:
        ones = np.ones(len(tasks) or 1)
        return Population(ones / 2, ones, ones, self._errors)


def split(examples: Examples, steps: int) -> tuple[Examples, Examples]:
    """A fifth of each task's sweeps validate. Both sides have long enough passes and failures."""

    def group(example: Example[Block]) -> tuple[str, str]:
        task = task_key(example.run.task)
        return task, digest([task, example.run.sweep])

    def outcomes(side: Examples) -> list[bool | None]:
        return [example.run.resolved for example in side if example.steps >= steps]

    ordered = sorted(examples, key=lambda example: (group(example), example.run.run))
    folds = {name: index % _FOLDS for index, name in enumerate(dict.fromkeys(map(group, ordered)))}
    usable = outcomes(examples)
    for fold in range(_FOLDS if len(usable) >= _FEWEST_RUNS else 0):
        training = [example for example in ordered if folds[group(example)] != fold]
        validation = [example for example in ordered if folds[group(example)] == fold]
        if len(set(outcomes(training))) == len(set(outcomes(validation))) == 2:
            return training, validation
    raise InputError(
        f"the paper recipe needs at least {_FEWEST_RUNS} graded runs of {steps} or more steps, "
        "with passes and failures that are each spread over several tasks. "
        f"Of that length, {usable.count(True)} passed and {usable.count(False)} failed"
    )


def _fit_projections(examples: Examples) -> dict[str, Projection]:
    steps = [(e.block, step) for e in examples for step in range(e.steps)]
    lasts = [steps[i] for i in np.random.default_rng(0).permutation(len(steps))[:_STEP_SAMPLE]]
    prefixes, prompts = lasts[:_PREFIX_SAMPLE], [e.block.prompt.total(0, 1) for e in examples]
    return {
        # Every prefix is a document, so a prompt counts once for each step of its run.
        "prompt": Projection.fit(prompts, [example.steps for example in examples]),
        "all_actions": Projection.fit([b.actions.total(0, k + 1) for b, k in prefixes]),
        "last_action": Projection.fit([b.actions.total(k, k + 1) for b, k in lasts]),
        "all_feedback": Projection.fit([b.feedback.total(0, k + 1) for b, k in prefixes]),
        "last_feedback": Projection.fit([b.feedback.total(k, k + 1) for b, k in lasts]),
    }


def prefixes(
    model: Paper, examples: Examples, most: float, target_step: int
) -> tuple[Rows, Floats, Floats]:
    """Rows, weights and each head's targets. A run of over `most` steps gives every nth prefix."""
    rows, weights, targets = [], [], []
    for index, example in enumerate(examples):
        run, every = example.run, math.ceil(example.steps / most)
        kept = range(index % every, example.steps, every)
        rows.append(model.reader(run.task).rows(example.block)[kept])
        weights += [every / (example.steps + 1) / run.finish_chance] * len(kept)
        right = (run.resolved, not run.resolved)
        targets += [right if row + 1 >= target_step else (False, False) for row in kept]
    return np.concatenate(rows), np.array(weights), np.array(targets, float).T.copy()


def _fit_heads(
    model: Paper, training: Examples, validation: Examples, target_step: int, limit: float
) -> list[Head]:
    from lightgbm import Dataset

    few = sum(example.steps for example in training) <= limit
    most = limit if few else max(limit / len(training), 4)
    rows, weights, targets = prefixes(model, training, most, target_step)
    held_rows, held_weights, held_targets = prefixes(model, validation, most, target_step)
    # Binning is the same for both heads.
    settings = {**BOOSTING, **QUIET, "feature_pre_filter": False, "seed": 0}
    data = Dataset(rows, weight=weights, params=settings).construct()
    held = data.create_valid(held_rows, weight=held_weights, params=settings).construct()
    heads = []
    for taught, tested in zip(targets, held_targets, strict=True):
        trees = Trees.fit(settings, data.set_label(taught), held.set_label(tested), rounds=ROUNDS)
        heads.append(Head(trees, *_platt(trees.raw(held_rows), tested, held_weights)))
    return heads


def _platt(logits: Floats, targets: Floats, weights: Floats) -> list[float]:
    """Slope and intercept. scikit-learn has no one way to ask for no penalty across releases."""
    from scipy.optimize import minimize

    inputs = np.column_stack([logits, np.ones(len(logits))])

    def loss(line: Floats) -> tuple[float, Floats]:
        z = inputs @ line
        return weights @ (np.logaddexp(0, z) - targets * z), weights * (expit(z) - targets) @ inputs

    return [float(value) for value in minimize(loss, [1.0, 0.0], jac=True).x]


def wrong_stops(runs: Examples, chances: Sequence[Floats]) -> dict[str, list[float]]:
    """Wrong per 100 at each of `RISKS`, for each choice of heads, named like `success+failure`."""
    choices = {"success": [0], "failure": [1], "success+failure": [0, 1]}
    wrong = {name: np.zeros(len(RISKS)) for name in choices}
    for (example, chance), name in product(zip(runs, chances, strict=True), choices):
        scores = chance[:-1, choices[name]]  # a flag on the last step is no stop
        mistaken = np.take(choices[name], scores.argmax(axis=1)) == bool(example.run.resolved)
        first = np.maximum.accumulate(scores.max(axis=1)).searchsorted(1 - RISKS)
        wrong[name] += np.append(mistaken, False)[first] / example.run.finish_chance
    total = sum(1 / example.run.finish_chance for example in runs)
    return {name: (100 * counts / total).tolist() for name, counts in wrong.items()}
