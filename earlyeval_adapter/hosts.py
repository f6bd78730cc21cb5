"""What adapters need inside a host, besides the names at the top of the package."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.patch import around, require

if TYPE_CHECKING:
    from earlyeval_adapter.live.monitor import Monitor

__all__ = ["InputError", "SetupError", "around", "launched", "log", "require", "set_aside"]


def launched() -> Monitor:
    from earlyeval_adapter.live import monitor

    return monitor.launched()


def set_aside(paths: Iterable[Path], folder: Path, archive: Path) -> Path:
    """Move any of `paths` that exist from `folder` to a new folder in `archive`, and return it."""
    aside = next(path for number in count(1) if not (path := archive / str(number)).exists())
    aside.mkdir(parents=True)
    for path in sorted(paths):
        if path.exists():
            target = aside / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
    return aside
