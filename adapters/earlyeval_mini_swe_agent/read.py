"""mini-swe-agent's trajectories, 1.x and 2.x, with outcomes from SWE-bench reports."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.runs import chat, swebench
from earlyeval_adapter.runs.files import peek, read_json
from earlyeval_adapter.runs.mini import steps_of
from earlyeval_adapter.schema import Run

SUFFIX = ".traj.json"
#: Read with its trial, which has the task's name and the outcome.
HARBORS_COPY = "mini-swe-agent.trajectory.json"
#: Where `reopen` keeps stopped runs. Hidden, so that they are not read beside the full ones.
STOPPED = ".stopped"

_START = re.compile(rb'\W*info":\s*\{\s*"(?:model_stats|exit_status)"')


def find(path: Path) -> Source | None:
    if path.suffix != ".json" or path.name == HARBORS_COPY or path.is_dir():
        return None
    if path.name.endswith(SUFFIX) or (path.is_file() and _START.match(peek(path))):
        return Source(path, sweep_folder(path), read)
    return None


def run_name(path: Path) -> str:
    return path.stem.removesuffix(".traj")


def sweep_folder(path: Path) -> Path:
    """The batch runner writes `<output>/<instance>/<instance>.traj.json`."""
    return path.parents[1] if path.parent.name == run_name(path) else path.parent


def read(path: Path) -> Iterator[Run]:
    trajectory = read_json(path)
    if isinstance(trajectory, list):  # the earliest releases saved only the messages
        trajectory = {"messages": trajectory}
    info, messages = trajectory.get("info") or {}, trajectory["messages"]
    stamp = info.get("earlyeval") or {}
    task = trajectory.get("instance_id") or stamp.get("task") or run_name(path)
    model = ((info.get("config") or {}).get("model") or {}).get("model_name")
    yield Run(
        task=task,
        run=run_name(path),
        resolved=_outcome(task, path),
        prompt=chat.prompt_of(messages),
        steps=tuple(steps_of(messages)),
        # "@" only says that the same model was reached through Portkey.
        agent=f"mini-swe-agent {model.removeprefix('@')}" if model else "",
        cost=(info.get("model_stats") or {}).get("instance_cost") or None,
    ).stamped(stamp)


def _outcome(task: str, path: Path) -> bool | None:
    sweep = sweep_folder(path)
    if (sweep / STOPPED / run_name(path)).is_dir():
        # A report from before this run graded the empty patch of the stopped run that it replaces.
        written = path.stat().st_mtime
        if all(report.stat().st_mtime < written for report in swebench.reports(sweep)):
            return None
    return swebench.outcome(task, path.parent, sweep).resolved
