"""mini-swe-agent's trajectories, 1.x and 2.x, with outcomes from SWE-bench reports."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.runs import chat, swebench
from earlyeval_adapter.runs.files import peek, read_json
from earlyeval_adapter.runs.schema import Run
from earlyeval_mini_swe_agent.steps import steps_of

SUFFIX = ".traj.json"

_START = re.compile(rb'\W*info":\s*\{\s*"(?:model_stats|exit_status)"')


def find(path: Path) -> Source | None:
    # Harbor's copy is read with its trial, which has the task's name and the outcome.
    if path.suffix != ".json" or path.name == "mini-swe-agent.trajectory.json" or path.is_dir():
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
    task = trajectory.get("instance_id") or run_name(path)
    model = ((info.get("config") or {}).get("model") or {}).get("model_name")
    yield Run(
        task=task,
        run=run_name(path),
        resolved=swebench.outcome(task, path.parent, sweep_folder(path)),
        prompt=chat.prompt_of(messages),
        steps=tuple(steps_of(messages)),
        # "@" only says that the same model was reached through Portkey.
        agent=f"mini-swe-agent {model.removeprefix('@')}" if model else "",
        cost=(info.get("model_stats") or {}).get("instance_cost") or None,
    ).stamped(info.get("earlyeval"))
