"""Work over many items through joblib, with a progress bar on a terminal."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def parallel_map(
    function: Callable[..., T],
    items: Sequence[Any],
    *shared: Any,
    jobs: int = 1,
    label: str = "",
) -> list[T]:
    """`function(item, *shared)` for each item, in order. `jobs=-1` uses every core."""
    results: Iterable[T]
    if jobs == 1 or len(items) < 2:
        results = (function(item, *shared) for item in items)
    else:
        from joblib import Parallel, delayed

        # joblib replaces a worker that has grown by 300 MB, as training does. No work is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        calls = (delayed(function)(item, *shared) for item in items)
        results = Parallel(n_jobs=jobs, return_as="generator")(calls)
    if label and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        results = track(results, label, len(items), console=Console(stderr=True), transient=True)
    try:
        return list(results)
    except BrokenExecutor as error:  # the system kills a worker without a word
        raise MemoryError("a worker process was killed") from error
