"""The head: how far a run's own steps move the log-odds that history gave it."""

from __future__ import annotations

import json
from typing import Self

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from earlyeval_adapter.features.relative import NAMES
from earlyeval_adapter.models.base import Floats, strongest
from earlyeval_adapter.models.default.history import sigmoid
from earlyeval_adapter.models.trees import Trees

Rows = NDArray[np.float32]

#: Small, randomised and monotone: there are many rows, but only as many labels as runs.
_BOOSTING = {
    "learning_rate": 0.05,
    "num_leaves": 6,
    "min_data_in_leaf": 400,
    "lambda_l2": 100,
    "feature_fraction": 0.4,
    "extra_trees": True,
    "max_bin": 127,
    "monotone_constraints": [1] * len(NAMES),
}
_ROUNDS = 120
_RIDGE = 1000


@frozen(eq=False)
class Head:
    """A mix of boosted trees and a linear model, which carries better to an unseen agent."""

    trees: Trees
    tree_share: float
    #: Each feature's mean, standard deviation and coefficient, a row each.
    line: Floats

    @classmethod
    def fit(
        cls, rows: Rows, passed: Floats, weight: Floats, prior: Floats, tree_share: float
    ) -> Self:
        import lightgbm
        from scipy.optimize import minimize
        from threadpoolctl import threadpool_limits

        known = np.ma.masked_invalid(rows.astype(float))
        mean, deviation = known.mean(0).filled(0), known.std(0).filled(0) + 1e-6
        standard = _standard(rows, mean, deviation)

        def loss(line: Floats) -> tuple[float, Floats]:
            odds = prior + standard @ line
            value = weight @ (np.logaddexp(0, odds) - passed * odds) + _RIDGE * line @ line / 2
            return value, standard.T @ (weight * (sigmoid(odds) - passed)) + _RIDGE * line

        start, bounds = np.zeros(len(NAMES)), [(0, None)] * len(NAMES)
        with threadpool_limits(1):  # again, for the BLAS that SciPy has only now brought
            line = minimize(loss, start, jac=True, bounds=bounds).x
        data = lightgbm.Dataset(rows, passed, weight=weight, init_score=prior)
        trees = Trees.fit(_BOOSTING, data, rounds=_ROUNDS)
        return cls(trees, tree_share, np.array([mean, deviation, line]).round(8))

    @classmethod
    def load(cls, data: bytes) -> Self:
        trees, tree_share, line = json.loads(data)
        return cls(Trees(trees.encode()), tree_share, np.array(line))

    def __bytes__(self) -> bytes:
        return json.dumps(
            [bytes(self.trees).decode(), self.tree_share, self.line.tolist()]
        ).encode()

    def read(self, rows: Rows) -> Floats:
        odds: Floats = self._terms(rows).sum(1) + self.tree_share * self.trees.raw(rows)
        return odds

    def drivers(self, row: Rows, sign: int) -> dict[str, float]:
        """The five features that moved the log-odds of `row` furthest in the direction `sign`."""
        shares = self._terms(row) + self.tree_share * self.trees.contributions(row)
        return strongest(NAMES, sign * shares)

    def _terms(self, rows: Rows) -> Floats:
        mean, deviation, line = self.line
        terms: Floats = _standard(rows, mean, deviation) * line * (1 - self.tree_share)
        return terms


def _standard(rows: Rows, mean: Floats, deviation: Floats) -> Floats:
    """In standard deviations, within four, and zero where unknown."""
    scaled = np.minimum(np.maximum((rows - mean) / deviation, -4), 4)
    return np.where(np.isnan(scaled), 0, scaled)
