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
from earlyeval_adapter.schema import Run
from earlyeval_toolathlon.steps import step_of

LOG, RESULT, STATUS = "traj_log.json", "eval_res.json", "status.json"

_PUBLISHED = re.compile(rb'\W*(?:pass": ?(?:true|false|null)\b|config".*"task_dir")', re.DOTALL)
_TASK_DIR = re.compile(rb'"task_dir": ?"([^"]+)"')


def find(path: Path) -> Source | None:
    if path.name == LOG:
        path = path.parent
    if path.is_dir():
        # Claiming a task's folder keeps its workspace and `legacy_results` from being read.
        return Source(path, _saved_sweep(path), read_folder) if _is_task(path) else None
    if path.suffix != ".json" or path.name == RESULT or not path.is_file():
        return None
    return Source(path, path.parent, read_published) if _PUBLISHED.match(peek(path)) else None


def _is_task(folder: Path) -> bool:
    return (folder / LOG).is_file() or (
        (folder / "legacy_results").is_dir()
        or ((folder / STATUS).is_file() and (folder / "conversation_history").is_dir())
    )


def sweep_folder(folder: Path, task_dir: str) -> Path:
    """The dump folder of a task's output, which is usually `<dump>/<split>/<task>`."""
    split, _, task = task_dir.rpartition("/")
    if folder.parent.name == split:
        return folder.parents[1]
    return folder.parent if folder.name.endswith(task) else folder


def _saved_sweep(folder: Path) -> Path:
    named = _TASK_DIR.search(peek(folder / LOG)) if (folder / LOG).is_file() else None
    task_dir = named[1].decode(errors="replace") if named else f"finalpool/{folder.name}"
    return sweep_folder(folder, task_dir)


def read_folder(folder: Path) -> Iterator[Run]:
    resolved = read_result(folder)
    if (folder / LOG).exists():
        yield run_of(read_json(folder / LOG), folder.name, resolved)
    elif resolved is False:  # killed at its time limit, before it wrote a log
        yield Run(task=folder.name, run=folder.name, resolved=False)
    else:
        raise ValueError(f"has no {LOG}: the task is running, crashed or was reopened")


def read_published(path: Path) -> Iterator[Run]:
    log = read_json(path)
    model, _, task = path.stem.rpartition("_")  # published as <model>_<task>.json
    yield evolve(run_of(log, task, _outcome(log)), run=path.stem, agent=model)


def read_result(folder: Path) -> bool | None:
    """The outcome of the task in `folder`, or None until it has one."""
    if (folder / RESULT).exists():
        return _outcome(read_json(folder / RESULT))
    if (folder / STATUS).exists() and read_json(folder / STATUS).get("running") == "timeout":
        return False
    return None


def _outcome(result: Mapping[str, Any]) -> bool | None:
    if "pass" not in result:
        return None
    if result["pass"] not in (True, False, None):
        raise ValueError(f"`pass` is {result['pass']!r}, not true, false or null")
    # Null is a run that never reached the verifier. Toolathlon's reports count it as not passed.
    return bool(result["pass"])


def stamp_of(log: Mapping[str, Any]) -> Mapping[str, Any] | None:
    return (log.get("key_stats") or {}).get("earlyeval")


def run_of(log: Mapping[str, Any], name: str, resolved: bool | None) -> Run:
    # `config` can hold service tokens and `failure` is the verifier's output: neither is kept.
    task = ((log.get("config") or {}).get("task_dir") or name).rpartition("/")[2]
    return Run(
        task=task,
        run=name if name.endswith(task) else task,
        resolved=resolved,
        prompt=chat.prompt_of(log["messages"]),
        steps=tuple(step_of(*turn) for turn in chat.turns(log["messages"])),
        # Zero means a model with no price, or a run that hit its step cap.
        cost=(log.get("agent_cost") or {}).get("total_cost") or None,
    ).stamped(stamp_of(log))
