"""The default recipe: task history and live ability."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np

from earlyeval_adapter.ledger.records import RunRecord
from earlyeval_adapter.models.base import Encoder, Floats, Outlook, Training
from earlyeval_adapter.policy.rules import Scores
from earlyeval_adapter.runs.schema import task_key

_ABILITY = np.linspace(-6, 6, 25)


class Default:
    OPTIONS: ClassVar[Mapping[str, float]] = {}

    def __init__(self, ease: dict[str, float]) -> None:
        self.ease = ease

    @staticmethod
    def encoder(prompt: str) -> Encoder:
        return len

    @classmethod
    def fit(cls, training: Training) -> Self:
        results = [(t, *r) for row in training.outcomes.values() for t, r in row.items()]
        results += [(task_key(e.run.task), int(bool(e.run.resolved)), 1) for e in training.examples]
        passes: Counter[str] = Counter()
        fails: Counter[str] = Counter()
        for task, passed, attempts in results:
            passes[task] += passed
            fails[task] += attempts - passed
        return cls({t: float(np.log((passes[t] + 0.5) / (fails[t] + 0.5))) for t in passes})

    @classmethod
    def load(cls, parts: Mapping[str, bytes]) -> Self:
        return cls(json.loads(parts["ease.json"]))

    def dump(self) -> dict[str, bytes]:
        return {"ease.json": json.dumps(self.ease).encode()}

    def reader(self, task: str) -> _Reader:
        return _Reader()

    def belief(self) -> _Belief:
        return _Belief(self.ease)

    def price(self, budget: float, heads: Sequence[str]) -> float:
        return budget / 500


class _Reader:
    def read(self, block: int) -> Floats:
        return np.zeros((block, 1))

    def drivers(self, row: int, verdict: str) -> dict[str, float]:
        return {}


class _Belief:
    def __init__(self, ease: dict[str, float]) -> None:
        self._ease = ease
        self._weights = np.exp(-(_ABILITY**2) / 8)

    def _chance(self, task: str) -> Floats:
        return 1 / (1 + np.exp(-_ABILITY - self._ease.get(task_key(task), 0)))

    def observe(self, run: RunRecord) -> None:
        if run.outcome is not None:
            self._weights *= self._chance(run.task) if run.outcome else 1 - self._chance(run.task)
            self._weights /= self._weights.sum()

    def outlook(self, task: str) -> Outlook:
        chance = np.average(self._chance(task), weights=self._weights)

        def score(readings: Floats, before: int) -> Scores:
            ones = np.ones(len(readings))
            return Scores(chance * ones, (1 - chance) * ones, 20 * ones)

        return score
