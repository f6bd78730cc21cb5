"""Boosted trees, through LightGBM. It takes most of a second to import, so that waits for use."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

#: Silent, and on one thread because OpenMP's pool hangs after a host forks.
QUIET: dict[str, Any] = {"num_threads": 1, "verbosity": -1}
_REPEATABLE = {"deterministic": True, "force_col_wise": True, "seed": 0}
#: With validation data, training ends after this many rounds without a gain. Not tuned.
PATIENCE = 50


class Trees:
    """Immutable, safe to share between threads, and picklable for workers."""

    def __init__(self, text: bytes) -> None:
        """Check `text` against its digest first: LightGBM kills the process on a cut-off model."""
        self._text = text

    @classmethod
    def fit(
        cls, options: dict[str, Any], data: Dataset, held: Dataset | None = None, *, rounds: int
    ) -> Trees:
        """With `held`, keeps the round that did best on it."""
        from lightgbm import early_stopping, train

        settings = {"objective": "binary", **QUIET, **_REPEATABLE, **options}
        stopping: list[Any] = [early_stopping(PATIENCE, verbose=False)] if held else []
        booster = train(settings, data, rounds, [held] if held else [], callbacks=stopping)
        return cls(booster.model_to_string().encode())

    def __bytes__(self) -> bytes:
        return self._text

    def __reduce__(self) -> tuple[type[Trees], tuple[bytes]]:
        return Trees, (self._text,)

    def raw(self, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        """The sum of the trees for each row: a logit, without any `init_score`."""
        return np.asarray(self._booster.predict(rows, raw_score=True, **QUIET))

    def contributions(self, row: NDArray[np.float32]) -> NDArray[np.float64]:
        """What each column adds to the logit of `row`."""
        return np.asarray(self._booster.predict(row[None], pred_contrib=True, **QUIET))[0, :-1]

    @cached_property
    def _booster(self) -> Booster:
        from lightgbm import Booster

        # Without the training settings: an older LightGBM prints those that it does not know.
        return Booster(model_str=self._text.decode().partition("\nparameters:")[0])
