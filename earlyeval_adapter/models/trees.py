"""A trained LightGBM booster, reduced to what scoring a live run needs."""

from __future__ import annotations

import ctypes
import runpy
import threading
import weakref
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import lightgbm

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
_CONTRIBUTIONS = 3
_FLOAT64 = 1


@cache
def _library() -> Any:
    """LightGBM's compiled library, found by its own code.

    Importing the package would load SciPy, scikit-learn and pandas too, for a second or more in
    every process of a host.
    """
    package = find_spec("lightgbm")
    assert package and package.origin
    names = runpy.run_path(str(Path(package.origin).with_name("libpath.py")))
    # Older releases only say where it is.
    library = names.get("_LIB") or ctypes.CDLL(names["find_lib_path"]()[0])
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    return library


def _check(code: int) -> None:
    if code:
        raise ValueError(f"LightGBM: {_library().LGBM_GetLastError().decode()}")


class Trees:
    """Immutable, safe to share between threads, and picklable for workers."""

    def __init__(self, text: bytes) -> None:
        """Check `text` against its digest first: LightGBM kills the process on a cut-off model."""
        self._text = text
        library, booster, count = _library(), ctypes.c_void_p(), ctypes.c_int()
        outputs = ctypes.byref(count), ctypes.byref(booster)
        _check(library.LGBM_BoosterLoadModelFromString(text, *outputs))
        weakref.finalize(self, library.LGBM_BoosterFree, booster).atexit = False
        _check(library.LGBM_BoosterGetNumFeature(booster, ctypes.byref(count)))
        self._row, self._result = np.zeros(count.value), np.zeros(count.value + 1)
        self._buffers = (
            self._row.ctypes.data_as(ctypes.c_void_p),
            ctypes.byref(ctypes.c_int64()),
            self._result.ctypes.data_as(ctypes.c_void_p),
        )
        self._lock = threading.Lock()
        # `Booster.predict` sets a predictor up on every call, which costs several times more than
        # the trees do. The C API's single-row path sets one up once.
        self._predictors = {_RAW_SCORE: ctypes.c_void_p(), _CONTRIBUTIONS: ctypes.c_void_p()}
        for kind, predictor in self._predictors.items():
            _check(
                library.LGBM_BoosterPredictForMatSingleRowFastInit(
                    booster,
                    kind,
                    0,  # from the first tree
                    -1,  # to the last
                    _FLOAT64,
                    len(self._row),
                    b"num_threads=1 verbosity=-1",
                    ctypes.byref(predictor),
                )
            )
            weakref.finalize(self, library.LGBM_FastConfigFree, predictor).atexit = False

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
        import lightgbm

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
        with self._lock:
            return np.array([self._predict(_RAW_SCORE, row)[0] for row in rows], float)

    def contributions(self, row: NDArray[Any]) -> NDArray[np.float64]:
        """What each column adds to the logit of `row`."""
        with self._lock:
            return self._predict(_CONTRIBUTIONS, row)[:-1].copy()

    def _predict(self, kind: int, row: NDArray[Any]) -> NDArray[np.float64]:
        """Hold the lock until the result has been read: the next call overwrites it."""
        self._row[:] = row
        predict = _library().LGBM_BoosterPredictForMatSingleRowFast
        _check(predict(self._predictors[kind], *self._buffers))
        return self._result
