"""What adapters need inside a host, besides the names at the top of the package.

Log readers import this too, so whatever needs a model is imported when it is called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.ledger.marker import MARKER
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.patch import around, require

if TYPE_CHECKING:
    from earlyeval_adapter.client import Json
    from earlyeval_adapter.live.monitor import Monitor
    from earlyeval_adapter.live.sweep import Sweep
    from earlyeval_adapter.report.score import Score
    from earlyeval_adapter.schema import Step

__all__ = ["MARKER", "InputError", "SetupError", "around", "log", "require"]


def launched() -> Monitor:
    """The monitor that `earlyeval run` asked for."""
    from earlyeval_adapter.live import monitor

    return monitor.launched()


def score(sweep: Sweep) -> Score | None:
    """Of the runs in this sweep's folder."""
    from earlyeval_adapter.report import score

    return score.score(sweep.records())


def summary(monitor: Monitor) -> list[str]:
    """What the launcher says and writes at the end, for a host that is used without it."""
    from earlyeval_adapter.live.summary import close

    return close(monitor).lines


@contextmanager
def serving(
    find: Callable[[Json], Sweep], translate: Callable[[Json], Step], token: str
) -> Iterator[str]:
    """Judge the steps that sandboxes send to the URL. Agents can read the token, so it cannot
    grade a run or see a score. `find` reads a request's `sweep`, and `translate` its `step`."""
    from earlyeval_adapter.serve.app import Server
    from earlyeval_adapter.serve.service import Service

    service = Service(find, translate, details=False)
    server = Server({"start": service.start, "step": service.step, "end": service.end}, token)
    with server.running():
        yield server.url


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
