"""The recipe of the EarlyEval paper (arXiv 2609.02783), kept as the baseline."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from attrs import astuple, frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features.reference import Reference
from earlyeval_adapter.features.text import Projection
from earlyeval_adapter.models.base import Floats, Training, strongest
from earlyeval_adapter.models.paper.columns import (
    BEHAVIOUR,
    STYLE,
    TEXTS,
    Block,
    Columns,
    Encoder,
    Prefix,
)
from earlyeval_adapter.models.paper.heads import RISKS, Head, fit_heads, split, wrong_stops
from earlyeval_adapter.models.trees import Trees
from earlyeval_adapter.protocols import Forecast, PastJob, Population, Scores
from earlyeval_adapter.records import VERDICTS, RunRecord, Verdict


@frozen(eq=False)
class Paper:
    OPTIONS: ClassVar[Mapping[str, float]] = {
        # Runs of fewer steps are not learned from.
        "shortest_run": 10,
        # Before this step both heads' targets are 0, which teaches them to hold back.
        "target_step": 10,
        # Beyond about this many prefixes, long runs give an even sample of theirs.
        "rows": 20_000,
        # 1 adds the features of the scaffold's style.
        "style": 0,
    }

    columns: Columns
    #: One for each of `VERDICTS`.
    heads: Sequence[Head]
    #: Of the validation runs, from `wrong_stops`.
    wrong: Mapping[str, Sequence[float]]

    @staticmethod
    def encoder(prompt: str) -> Encoder:
        return Encoder(prompt)

    @classmethod
    def fit(cls, training: Training[Block]) -> Self:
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
            columns = Columns.fit(taught, counts, training.references)
            heads = fit_heads(columns, taught, tested, target, options["rows"])
        # Short runs are stopped and counted too, so the price is read from all validation runs.
        chances = [Reader(columns, heads, e.run.task).read(e.block) for e in sides[1]]
        return cls(columns, heads, wrong_stops(sides[1], chances))

    @classmethod
    def load(cls, parts: Mapping[str, bytes]) -> Self:
        about = json.loads(parts["paper.json"])
        columns = Columns(
            about["columns"][: about["columns"].index("prompt_text")],
            {text: Projection.load(parts[f"{text}.npz"]) for text in TEXTS},
            {task: Reference(*map(tuple, row)) for task, row in about["references"].items()},
        )
        if about["columns"] != columns.names or not set(columns.counts) <= {*BEHAVIOUR, *STYLE}:
            raise InputError("this model needs features that this release lacks")
        heads = [Head(Trees(parts[f"{name}.txt"]), *about["platt"][name]) for name in VERDICTS]
        return cls(columns, heads, about["wrong"])

    def dump(self) -> dict[str, bytes]:
        heads = dict(zip(VERDICTS, self.heads, strict=True))
        about = {
            "columns": self.columns.names,
            "platt": {name: [head.slope, head.intercept] for name, head in heads.items()},
            "wrong": self.wrong,
            "references": {task: astuple(gold) for task, gold in self.columns.references.items()},
        }
        return {
            "paper.json": json.dumps(about, sort_keys=True).encode(),
            **{f"{name}.txt": bytes(head.trees) for name, head in heads.items()},
            **{f"{text}.npz": bytes(self.columns.projections[text]) for text in TEXTS},
        }

    def reader(self, task: str) -> Reader:
        return Reader(self.columns, self.heads, task)

    def belief(self) -> NoBelief:
        return NoBelief(self.wrong)

    def scores(self, forecast: Forecast, readings: Floats, before: int) -> Scores:
        return Scores(readings[:, 0], readings[:, 1], np.ones(len(readings)))

    def with_jobs(self, jobs: Sequence[PastJob]) -> Self:
        return self


class Reader:
    def __init__(self, columns: Columns, heads: Sequence[Head], task: str) -> None:
        self._columns = columns
        self._heads = heads
        self._prefix = Prefix(columns, task)

    def read(self, block: Block) -> Floats:
        self._rows = self._prefix.rows(block)
        return np.column_stack([head.chance(self._rows) for head in self._heads])

    def drivers(self, row: int, verdict: Verdict) -> dict[str, float]:
        trees = self._heads[VERDICTS.index(verdict)].trees
        return strongest(self._columns.names, trees.contributions(self._rows[row]))


class NoBelief:
    """The paper judges each run alone: it learns nothing from the sweep."""

    def __init__(self, wrong: Mapping[str, Sequence[float]]) -> None:
        # A looser line can fix a verdict by luck, which is no reason to take it.
        errors = {
            tuple(v for v in VERDICTS if v in heads): (RISKS, np.maximum.accumulate(curve))
            for heads, curve in wrong.items()
        }
        self._population = Population(np.array([0.5]), np.ones(1), np.ones(1), errors)

    def observe(self, run: RunRecord) -> None:
        pass

    def forecast(self, task: str) -> Forecast:
        return Forecast(0.5)

    def population(self, step: int) -> Population:
        return self._population
