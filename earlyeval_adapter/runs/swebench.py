"""Outcomes from the reports of the SWE-bench harness, and of the graders that imitate it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from attrs import frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import LogPath, peek, read_json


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


@frozen
class _Report:
    marks: Mapping[str, Mark]
    #: It lists only passes, so every other task has failed.
    passes_only: bool = False


def read_report(path: Path) -> dict[str, Mark]:
    """The mark of each task that this report graded. An empty patch is a failure."""
    report = _parse(read_json(path), path)
    if report is None:
        raise InputError(f"{path}: not a SWE-bench report (it has no resolved_ids or resolved)")
    return dict(report.marks)


def reports(path: Path) -> list[Path]:
    """`path` if it is a report, or the reports in that folder. A later grading comes later."""
    if path.is_dir():
        return [file for file, _ in _reports_in(path)]
    path = LogPath(path).without_gz()
    return [path] if path.suffix == ".json" and _parse(read_json(path), path) else []


def outcome(task: str, *folders: Path) -> Mark:
    """What the latest report on `task` says of it. The first folder that knows wins."""
    for folder in folders:
        for _, report in reversed(_reports_in(folder)):
            if task in report.marks or report.passes_only:
                return report.marks.get(task, _FAIL)
    return Mark()


def _reports_in(folder: Path) -> list[tuple[Path, _Report]]:
    files = _listing(folder, folder.stat().st_mtime_ns) if folder.is_dir() else ()
    dated = sorted((file.stat().st_mtime_ns, file) for file in files)
    return [(file, report) for changed, file in dated if (report := _cached(file, changed))]


@lru_cache(maxsize=64)
def _listing(folder: Path, _changed: int) -> tuple[Path, ...]:
    others = (".traj.json", "preds.json", "metadata.json")
    files = (path for path in LogPath(folder).glob("[!.]*.json") if not path.name.endswith(others))
    return tuple(path for path in files if path.is_file())


@lru_cache(maxsize=1024)
def _cached(path: Path, _changed: int) -> _Report | None:
    try:
        return _parse(read_json(path), path)
    except InputError:
        # Passing over a report that was cut off would let an earlier grading stand in for it.
        start = peek(path, 2**20)
        if "report" in path.name or any(f'"{key}"'.encode() in start for key in _LISTS):
            raise
        return None


def _parse(report: Any, path: Path) -> _Report | None:
    if not isinstance(report, dict):
        return None
    lists = {key: report[key] for key in _LISTS if isinstance(report.get(key), list)}
    if lists.keys() & _PASSED:
        passes_only = lists.keys() == {"resolved"}
        if "schema_version" in report:
            # Under --instance_ids, the harness calls every prediction submitted and grades some.
            lists.pop("submitted_ids", None)
        marks = {str(task): _LISTS[key] for key, tasks in lists.items() for task in tasks}
        return _Report(marks, passes_only)
    if isinstance(report.get("resolved"), bool):  # one instance's report, in its own folder
        report = {str(report.get("instance_id") or path.parent.name): report}
    marks = {task: mark for task, row in report.items() if (mark := _mark(task, row))}
    return _Report(marks) if marks else None


def _mark(task: str, row: Any) -> Mark | None:
    """From a report that is keyed by instance."""
    if isinstance(row, dict) and isinstance(row.get("resolved"), bool):
        return _PASS if row["resolved"] else _ERROR if row.get("infra_failure") else _FAIL
    # SWE-bench Pro gives bare booleans. Only the `owner__repo` of its ids tells them from settings.
    return Mark(row) if isinstance(row, bool) and "__" in task else None
