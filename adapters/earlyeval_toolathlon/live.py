"""Watches a task in the process that runs it, as in Toolathlon's direct and decoupled modes."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from earlyeval_adapter.live.watch import Watch

from earlyeval_adapter.live.monitor import launched
from earlyeval_toolathlon.hook import Json, describe, install
from earlyeval_toolathlon.outcomes import open_sweep
from earlyeval_toolathlon.read import translate


def hook() -> None:
    from utils.roles.task_agent import TaskAgent

    install(TaskAgent, connect)


def connect(agent: Any) -> _Link | None:
    monitor = launched()
    if not monitor.watching:
        return None
    with monitor.guard("start"):
        about = describe(agent)
        sweep = open_sweep(monitor, Path(agent.task_config.task_root), about)
        sweep.discard(about["run"])  # Toolathlon runs a task again only in place of its last run
        task = about["task_dir"].rpartition("/")[2]
        return _Link(sweep.watch(task, run=about["run"], prompt=agent.task_config.task_str))
    return None


class _Link:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def feed(self, step: Json, *, last: bool) -> bool:
        return self._watch.feed(translate(step), last=last).stop

    def end(self, *, completed: bool) -> Json:
        self._watch.end(completed=completed)
        return self._watch.stamp()

    def guard(self, where: str) -> AbstractContextManager[None]:
        return self._watch.guard(where)
