from __future__ import annotations

import numpy as np
from attrs import frozen
from numpy.typing import NDArray


@frozen
class Scores:
    """A model's view of some consecutive steps of one run, an entry a step."""

    success: NDArray[np.float64]
    failure: NDArray[np.float64]
    #: Steps that a stop is expected to save. All ones from a model that does not estimate it.
    remaining: NDArray[np.float64]
