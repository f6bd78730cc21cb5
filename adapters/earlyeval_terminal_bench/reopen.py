"""Setting stopped trials aside, so that the harness's own resume runs them in full."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count
from pathlib import Path


def reopen(folder: Path, runs: Iterable[str]) -> None:
    """Move these trials out of the job. Nothing is deleted."""
    names = set(runs)
    if (folder / "tb.lock").exists():
        # tb makes every attempt at such a task again, over the files of those that finished.
        moving = {trial.parent for trial in folder.glob("*/*") if trial.name in names}
    else:
        moving = {trial for trial in folder.glob("*") if trial.name in names}
    # Beside the job, since Harbor's resume deletes folders that it does not know. Hidden, so that
    # it is not read as a sweep.
    aside = folder.with_name(f".{folder.name}.stopped")
    for path in sorted(moving):
        aside.mkdir(exist_ok=True)
        places = (aside / f"{path.name}.{number}" for number in count(1))
        path.rename(next(place for place in places if not place.exists()))
