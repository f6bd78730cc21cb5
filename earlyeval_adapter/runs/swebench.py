"""Outcomes from the reports of the SWE-bench harness, and of the graders that imitate it."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any

from attrs import frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import LogPath, peek, read_json
from earlyeval_adapter.schema import task_key


@frozen
class Mark:
    """What a grader made of one task."""

    #: None if no report has graded it.
    resolved: bool | None = None
    #: The grader itself failed on it. The harness counts that as not resolved.
    error: bool = False


_PASS, _FAIL, _ERROR = Mark(True), Mark(False), Mark(False, error=True)

_PASSED = ("resolved_ids", "resolved", "success_ids", "ids_resolved")
#: A task may be in several lists, and the last one here decides. `incomplete_ids` and
#: `no_generation` are left out: they list what was never submitted.
_LISTS = {
    **dict.fromkeys(("submitted_ids", "completed_ids"), _FAIL),
    **dict.fromkeys(("unresolved_ids", "failure_ids", "ids_unresolved"), _FAIL),
    **dict.fromkeys(("error_ids", "infra_failure_ids"), _ERROR),
    **dict.fromkeys(("empty_patch_ids", "empty_error_patch_ids"), _FAIL),
    **dict.fromkeys(_PASSED, _PASS),
}
#: The mark of every other task, in a report that lists only passes.
_OTHERS = ""


def read_report(path: Path) -> dict[str, Mark]:
    """The mark of each task that this report graded. An empty patch is a failure."""
    marks = _parse(path)
    if marks is None:
        raise InputError(f"{path}: not a SWE-bench report (it has no resolved_ids or resolved)")
    return {task: mark for task, mark in marks.items() if task != _OTHERS}


def reports(path: Path) -> list[Path]:
    """`path` if it is a report, or the reports in that folder. A later grading comes later."""
    if path.is_dir():
        return [file for file, _ in _reports_in(path)]
    return [path] if path.name.endswith((".json", ".json.gz")) and _parse(path) is not None else []


def outcome(task: str, *folders: Path) -> Mark:
    """What the latest report on `task` says of it. The first folder that knows wins."""
    found = (marks for folder in folders for _, marks in reversed(_reports_in(folder)))
    said = (marks.get(task_key(task)) or marks.get(_OTHERS) for marks in found)
    return next(filter(None, said), Mark())


def _reports_in(folder: Path) -> list[tuple[Path, dict[str, Mark]]]:
    files = _listing(folder, folder.stat().st_mtime_ns) if folder.is_dir() else ()
    dated = sorted((file.stat().st_mtime_ns, file) for file in files)
    return [(file, marks) for changed, file in dated if (marks := _cached(file, changed))]


@lru_cache(maxsize=64)
def _listing(folder: Path, _changed: int) -> list[Path]:
    others = (".traj.json", "preds.json", "metadata.json")
    files = LogPath(folder).glob("[!.]*.json")
    return [path for path in files if not path.name.endswith(others) and path.is_file()]


@lru_cache(maxsize=1024)
def _cached(path: Path, _changed: int) -> dict[str, Mark]:
    try:
        return {task_key(task): mark for task, mark in (_parse(path) or {}).items()}
    except InputError:
        # Passing over a report that was cut off would let an earlier grading stand in for it.
        start = peek(path, 2**20).decode("latin-1").strip()
        if start and ("report" in path.stem.split(".") or any(f'"{k}"' in start for k in _LISTS)):
            raise
        return {}


def _parse(path: Path) -> dict[str, Mark] | None:
    if not isinstance(report := read_json(path), dict):
        return None
    lists = {key: report[key] for key in _LISTS if isinstance(report.get(key), list)}
    if lists.keys() & _PASSED:
        marks = {_OTHERS: _FAIL} if lists.keys() == {"resolved"} else {}
        if "schema_version" in report:
            # Under --instance_ids, the harness calls every prediction submitted and grades some.
            lists.pop("submitted_ids", None)
        return marks | {str(task): _LISTS[key] for key, tasks in lists.items() for task in tasks}
    if isinstance(report.get("resolved"), bool):  # one instance's report, in its own folder
        report = {str(report.get("instance_id") or path.parent.name): report}
    return {task: mark for task, row in report.items() if (mark := _mark(task, row))} or None


def _mark(task: str, row: Any) -> Mark | None:
    """From a report that is keyed by instance."""
    if isinstance(row, dict) and isinstance(row.get("resolved"), bool):
        return _PASS if row["resolved"] else _ERROR if row.get("infra_failure") else _FAIL
    # SWE-bench Pro gives bare booleans. Only the `owner__repo` of its ids tells them from settings.
    return Mark(row) if isinstance(row, bool) and "__" in task else None
