"""A trained LightGBM booster, reduced to what scoring a live run needs."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import lightgbm
import numpy as np
from lightgbm.basic import _LIB, _safe_call  # type: ignore[attr-defined]
from numpy.typing import NDArray

#: Repeatable and silent. One thread, because OpenMP's pool hangs after a host forks.
_PARAMETERS = {
    "objective": "binary",
    "num_threads": 1,
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
    "seed": 0,
}

# From LightGBM's c_api.h.
_RAW_SCORE = 1
_FLOAT64 = 1


class Trees:
    """Immutable, safe to share between threads, and picklable for workers."""

    def __init__(self, text: bytes) -> None:
        """Check `text` against its digest first: LightGBM kills the process on a cut-off model."""
        self._text = text
        self._booster = lightgbm.Booster(model_str=text.decode())
        self._row = np.zeros(self._booster.num_feature())
        self._row_address = self._row.ctypes.data_as(ctypes.c_void_p)
        self._lock = threading.Lock()
        # `Booster.predict` sets a predictor up on every call, which costs several times more than
        # the trees do. The C API's single-row path sets one up once.
        self._fast = ctypes.c_void_p()
        _safe_call(
            _LIB.LGBM_BoosterPredictForMatSingleRowFastInit(
                self._booster._handle,
                _RAW_SCORE,
                0,  # from the first tree
                -1,  # to the last
                _FLOAT64,
                len(self._row),
                b"num_threads=1 verbosity=-1",
                ctypes.byref(self._fast),
            )
        )
        weakref.finalize(self, _LIB.LGBM_FastConfigFree, self._fast).atexit = False

    @classmethod
    def fit(
        cls,
        parameters: Mapping[str, Any],
        training: lightgbm.Dataset,
        validation: lightgbm.Dataset | None = None,
        *,
        rounds: int,
        patience: int = 50,
    ) -> Trees:
        """With `validation`, keeps the best round once `patience` more have not improved on it."""
        booster = lightgbm.train(
            {**_PARAMETERS, **parameters},
            training,
            rounds,
            valid_sets=[validation] if validation else [],
            callbacks=[lightgbm.early_stopping(patience, verbose=False)] if validation else [],
        )
        return cls(booster.model_to_string().encode())

    def __bytes__(self) -> bytes:
        return self._text

    def __reduce__(self) -> tuple[type[Trees], tuple[bytes]]:
        return Trees, (self._text,)

    def raw(self, rows: NDArray[Any]) -> NDArray[np.float64]:
        """The sum of the trees for each row: a logit, without any `init_score`."""
        scores = np.empty(len(rows))
        score, count = ctypes.c_double(), ctypes.c_int64()
        outputs = ctypes.byref(count), ctypes.byref(score)
        predict = _LIB.LGBM_BoosterPredictForMatSingleRowFast
        with self._lock:
            for index, row in enumerate(rows):
                self._row[:] = row
                _safe_call(predict(self._fast, self._row_address, *outputs))
                scores[index] = score.value
        return scores

    def drivers(
        self, row: NDArray[Any], names: Sequence[str], *, sign: int = 1, top: int = 5
    ) -> dict[str, float]:
        """What raised the logit of `row` most (lowered it, with `sign=-1`), largest first.

        Columns that share a name are summed.
        """
        shares = self._booster.predict(row[None, :], pred_contrib=True, num_threads=1, verbosity=-1)
        totals = dict.fromkeys(names, 0.0)
        for name, share in zip(names, np.asarray(shares)[0, :-1].tolist(), strict=True):
            totals[name] += sign * share
        ranked = sorted(totals.items(), key=lambda item: -item[1])[:top]
        return {name: total for name, total in ranked if total > 0}
