"""mini-swe-agent's output folders, 1.x and 2.x: reading them, and reopening stopped runs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from earlyeval_adapter import Run, Source, hosts
from earlyeval_adapter.runs import chat, swebench
from earlyeval_adapter.runs.files import peek, read_json, replacing

SUFFIX = ".traj.json"
PREDICTIONS = "preds.json"
#: Read with its trial, which has the task's name and the outcome.
HARBORS_COPY = "mini-swe-agent.trajectory.json"
#: Where `reopen` keeps stopped runs. Hidden, so that they are not read beside the full ones.
STOPPED = ".stopped"

_START = re.compile(rb'\W*info":\s*\{\s*"(?:model_stats|exit_status)"')


def find(path: Path) -> Source | None:
    if path.suffix != ".json" or path.name == HARBORS_COPY or path.is_dir():
        return None
    if path.name == PREDICTIONS and path.with_name("minisweagent.log").exists():
        return Source(path, path.parent, read_unstarted)
    if path.name.endswith(SUFFIX) or _START.match(peek(path)):
        return Source(path, _sweep_folder(path), read)
    return None


def _run_name(path: Path) -> str:
    return path.stem.removesuffix(".traj")


def _sweep_folder(path: Path) -> Path:
    """The batch runner writes `<output>/<instance>/<instance>.traj.json`."""
    return path.parents[1] if path.parent.name == _run_name(path) else path.parent


def read(path: Path) -> Iterator[Run]:
    trajectory = read_json(path)
    if isinstance(trajectory, list):  # the earliest releases saved only the messages
        trajectory = {"messages": trajectory}
    info, messages = trajectory.get("info") or {}, trajectory["messages"]
    stamp = info.get("earlyeval") or {}
    task = trajectory.get("instance_id") or stamp.get("task") or _run_name(path)
    mark = _mark(task, path)
    # After a crash the batch runner submits an empty patch, which cannot pass.
    lost = "instance_id" in trajectory and not mark.resolved and crashed(info)
    yield Run(
        task=task,
        run=_run_name(path),
        resolved=False if lost else mark.resolved,
        error=lost or mark.error,
        prompt=chat.prompt_of(messages),
        steps=tuple(chat.mini_steps(messages)),
        agent=agent_name(((info.get("config") or {}).get("model") or {}).get("model_name")),
        cost=(info.get("model_stats") or {}).get("instance_cost") or None,
        seconds=_seconds(messages),
    ).stamped(stamp)


def read_unstarted(path: Path) -> Iterator[Run]:
    """An instance whose container never started has an empty prediction and no trajectory."""
    folder = path.parent
    files = (*folder.glob(f"*{SUFFIX}*"), *folder.glob(f"*/*{SUFFIX}*"))
    saved = {file.name.rpartition(SUFFIX)[0] for file in files}
    for task, row in read_json(path).items():
        if task not in saved and not row["model_patch"]:
            agent = agent_name(row["model_name_or_path"])
            yield Run(task=task, run=task, resolved=False, error=True, agent=agent)


def crashed(ending: Mapping[str, Any]) -> bool:
    """It ended in an exception. A full context window is the agent's own failure."""
    return "traceback" in ending and ending.get("exit_status") != "ContextWindowExceededError"


def agent_name(model: str | None) -> str:
    # "@" only says that the same model was reached through Portkey.
    return f"mini-swe-agent {model.removeprefix('@')}" if model else ""


def _seconds(messages: Sequence[chat.Message]) -> float | None:
    """1.x keeps a message's time in the message itself, and 2.x in its `extra`."""
    stamped = (m.get("timestamp") or (m.get("extra") or {}).get("timestamp") for m in messages)
    times = [time for time in stamped if isinstance(time, int | float)]
    return max(times) - min(times) if len(times) > 1 else None


def _mark(task: str, path: Path) -> swebench.Mark:
    sweep = _sweep_folder(path)
    if (sweep / STOPPED / _run_name(path)).is_dir():
        # A report from before this run graded the empty patch of the stopped run that it replaces.
        written = path.stat().st_mtime
        if all(report.stat().st_mtime < written for report in swebench.reports(sweep)):
            return swebench.Mark()
    return swebench.outcome(task, path.parent, sweep)


def predictions(folder: Path) -> dict[str, Any]:
    return {**read_json(folder / PREDICTIONS)} if (folder / PREDICTIONS).exists() else {}


def rows(folder: Path, runs: Sequence[str]) -> dict[str, str]:
    """Each finished run's prediction, in the form that the SWE-bench harness takes."""
    with suppress(hosts.InputError):  # the runner rewrites the file in place after each run
        return {run: json.dumps(row) for run, row in predictions(folder).items() if run in runs}
    return {}


def reopen(folder: Path, runs: Sequence[str]) -> None:
    """The runner does again whatever has no prediction."""
    kept = {run: row for run, row in predictions(folder).items() if run not in runs}
    for run in runs:
        if files := list((folder / run).glob("*")):
            hosts.set_aside(files, folder / run, folder / STOPPED / run)
    with replacing(folder / PREDICTIONS) as file:
        file.write(json.dumps(kept, indent=2).encode())
