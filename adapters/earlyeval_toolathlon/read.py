"""Toolathlon's dump folders, and the one-file form in which its runs are published."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.runs import chat
from earlyeval_adapter.runs.files import peek, read_json
from earlyeval_adapter.runs.schema import Run
from earlyeval_toolathlon.steps import step_of

LOG = "traj_log.json"

_PUBLISHED = re.compile(rb'\W*(?:pass": ?(?:true|false|null)\b|config".*"task_dir")', re.DOTALL)
_SPLIT = re.compile(rb'"task_dir": ?"([^"/]+)/')


def find(path: Path) -> Source | None:
    if path.name == LOG:
        path = path.parent
    if path.is_dir():
        # Claiming a task's folder keeps its workspace and `legacy_results` from being read.
        return Source(path, _sweep(path), read_folder) if _is_task(path) else None
    if path.suffix == ".json" and path.name != "eval_res.json" and _PUBLISHED.match(peek(path)):
        return Source(path, path.parent, read_published)
    return None


def _is_task(folder: Path) -> bool:
    others = ("conversation_history", "legacy_results", "workspace")
    return (folder / LOG).is_file() or (
        (folder / "status.json").is_file() and any((folder / name).is_dir() for name in others)
    )


def _sweep(task: Path) -> Path:
    """The dump folder of `<dump>/<split>/<task>`, or of tasks that were copied out of a split."""
    named = _SPLIT.search(peek(task / LOG)) if (task / LOG).is_file() else None
    split = named[1].decode() if named else "finalpool"
    return task.parents[1] if task.parent.name.endswith(split) else task.parent


def read_folder(folder: Path) -> Iterator[Run]:
    if not (folder / LOG).exists():
        raise ValueError(f"has no {LOG}: the task is running, timed out or crashed")
    yield _run(read_json(folder / LOG), folder.name, read_result(folder))


def read_published(path: Path) -> Iterator[Run]:
    log = read_json(path)
    model, _, task = path.stem.rpartition("_")  # published as <model>_<task>.json
    yield evolve(_run(log, task, _outcome(log)), run=path.stem, agent=model)


def read_result(folder: Path) -> bool | None:
    """The outcome of the task in `folder`, or None until it has been graded."""
    path = folder / "eval_res.json"
    return _outcome(read_json(path)) if path.exists() else None


def _outcome(result: Mapping[str, Any]) -> bool | None:
    if "pass" not in result:
        return None
    if result["pass"] not in (True, False, None):
        raise ValueError(f"`pass` is {result['pass']!r}, not true, false or null")
    # Null is a run that never reached the verifier. Toolathlon's reports count it as not passed.
    return bool(result["pass"])


def _run(log: Mapping[str, Any], name: str, resolved: bool | None) -> Run:
    # `config` can hold service tokens and `failure` is the verifier's output: neither is kept.
    task_dir = (log.get("config") or {}).get("task_dir")
    return Run(
        task=task_dir.rpartition("/")[2] if task_dir else name,
        run=name,
        resolved=resolved,
        prompt=chat.prompt_of(log["messages"]),
        steps=tuple(step_of(*turn) for turn in chat.turns(log["messages"])),
        # Zero means a model with no price, or a run that hit its step cap.
        cost=(log.get("agent_cost") or {}).get("total_cost") or None,
    ).stamped((log.get("key_stats") or {}).get("earlyeval"))
