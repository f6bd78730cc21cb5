"""Outcomes from the SWE-bench harness's reports, which several hosts are graded by."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import read_json

# `incomplete_ids` and `no_generation` are left out: they list what was never submitted.
_FAILED = (
    "submitted_ids",
    "completed_ids",
    "unresolved_ids",
    "empty_patch_ids",
    "empty_error_patch_ids",
    "error_ids",
)


def read_report(path: Path) -> dict[str, bool]:
    """The outcome of each task that this report graded. Empty patches and errors are failures."""
    outcomes = _outcomes(read_json(path))
    if outcomes is None:
        raise InputError(f"{path}: not a SWE-bench report (it has no resolved_ids or resolved)")
    return outcomes


def reports(path: Path) -> list[Path]:
    """`path` if it is a report, or the reports in that folder. A later grading comes later."""
    files = _reports(path) if path.is_dir() else [path] if path.suffix == ".json" else []
    dated = sorted((file.stat().st_mtime_ns, file) for file in files)
    return [file for _, file in dated if _outcomes(read_json(file)) is not None]


def outcome(task: str, *folders: Path) -> bool | None:
    """What the reports in these folders say of `task`. The first folder that knows wins."""
    for folder in folders:
        # Oldest first, so that a later grading replaces an earlier one.
        files = sorted((path.stat().st_mtime_ns, path) for path in _reports(folder))
        for changed, path in reversed(files):
            outcomes, complete = _cached(path, changed)
            if task in outcomes or complete:
                return outcomes.get(task, False)
    return None


def _reports(folder: Path) -> tuple[Path, ...]:
    return _listing(folder, folder.stat().st_mtime_ns) if folder.is_dir() else ()


@lru_cache(maxsize=64)
def _listing(folder: Path, _changed: int) -> tuple[Path, ...]:
    others = (".traj.json", "preds.json", "metadata.json")
    return tuple(path for path in folder.glob("*.json") if not path.name.endswith(others))


@lru_cache(maxsize=64)
def _cached(path: Path, _changed: int) -> tuple[dict[str, bool], bool]:
    """A report's outcomes, and whether it lists only passes, so that the rest have failed."""
    report = read_json(path)
    outcomes = _outcomes(report)
    passes_only = isinstance(report, dict) and isinstance(report.get("resolved"), list)
    return outcomes or {}, passes_only and not any(key in report for key in _FAILED)


def _failed(report: dict[str, Any]) -> Iterator[str]:
    """The keys whose tasks were graded, and so have failed unless they are listed as passes."""
    for key in _FAILED:
        # Under --instance_ids, the harness calls every prediction submitted and grades only some.
        ungraded = key == "submitted_ids" and "schema_version" in report
        # With nothing but errors, it is the grader that failed: Docker may be down.
        broken = key == "error_ids" and report.get("completed_ids") == []
        if not (ungraded or broken):
            yield key


def _outcomes(report: Any) -> dict[str, bool] | None:
    if not isinstance(report, dict):
        return None
    passed = report.get("resolved_ids", report.get("resolved"))
    if isinstance(passed, list):
        failed = (task for key in _failed(report) for task in report.get(key) or ())
        return dict.fromkeys(failed, False) | dict.fromkeys(passed, True)
    # The harness's report for one instance is keyed by that instance.
    return {
        task: row["resolved"]
        for task, row in report.items()
        if isinstance(row, dict) and isinstance(row.get("resolved"), bool)
    } or None
