"""A benchmark's output folder: which rows are ready to grade, and setting stopped ones aside."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator
from glob import escape
from pathlib import Path
from typing import Any

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.runs.swebench import read_report
from earlyeval_openhands.logs import OUTPUT, STAMP, attempt_file, read_optional

SET_ASIDE = "earlyeval-reopened"

_INSTANCE = re.compile(rb'"instance_id":\s*("(?:[^"\\]|\\.)*")')
# The graders reuse a mark that they find, and a new run would overwrite the rest.
_FILES_OF_INSTANCE = (
    "logs/run_evaluation/*/*/{}",
    "apptainer_eval/{}",
    "eval_outputs/{}",
    "logs/instance_{}.log",
    "logs/instance_{}.output.log",
    "conversations/{}.tar.gz",
    "llm_completions/{}",
)


def first_stamps(folder: Path) -> dict[str, dict[str, Any]]:
    """Our stamp on each instance's first attempt."""
    stamps = ((name, _stamp(row)) for name, row in read_rows(attempt_file(folder, 1)))
    return {name: stamp for name, stamp in stamps if stamp}


def rows(folder: Path, runs: Iterable[str]) -> dict[str, str]:
    """The row that will stand in `output.jsonl`, for each run that has no retry to come."""
    wanted = set(runs)
    # V0's scripts name no limit, and write to `output.jsonl` only what is final.
    limit = read_optional(folder / "metadata.json").get("n_critic_runs", 0)
    best: dict[str, Any] = {}
    final = set()
    for attempt in range(1, limit + 1) if limit else [0]:
        path = attempt_file(folder, attempt) if limit else folder / OUTPUT
        for name, row in read_rows(path, wanted):
            # The host keeps the latest row that is no error, and submits nothing without one.
            if not (limit and row.get("error")):
                best[name] = row
            if attempt == limit or _stamp(row).get("final"):
                final.add(name)
    nothing = {"test_result": {"git_patch": ""}, "history": []}
    return {name: json.dumps(best.get(name) or {"instance_id": name, **nothing}) for name in final}


def reopen(folder: Path, runs: Iterable[str]) -> None:
    """Move all that the host knows of these instances away, so that it runs them as new."""
    names = set(runs)
    files = {
        path
        for name in names
        for pattern in _FILES_OF_INSTANCE
        for path in folder.glob(pattern.format(escape(name)))
    }
    files |= {path for path in folder.glob("*.json") if _marks_any(path, names)}
    tables = [p for p in folder.glob("output*.jsonl") if any(n in names for n, _ in _lines(p))]
    if not (files or tables):
        return
    (folder / SET_ASIDE).mkdir(exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix="", dir=folder / SET_ASIDE))
    for path in sorted(files):
        target = aside / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    for path in tables:
        with replacing(path) as kept, (aside / path.name).open("wb") as moved:
            for name, line in _lines(path):
                (moved if name in names else kept).write(line)


def read_rows(path: Path, wanted: Collection[str] | None = None) -> Iterator[tuple[str, Any]]:
    for name, line in _lines(path):
        if name and (wanted is None or name in wanted):
            try:
                yield name, json.loads(line)
            except ValueError:  # still being written, or cut off by a crash: the host skips it too
                continue


def _lines(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each line with its instance, found without parsing megabytes of history."""
    if path.exists():
        with path.open("rb") as file:
            for line in file:
                found = _INSTANCE.search(line)
                yield json.loads(found[1]) if found else "", line


def _stamp(row: Any) -> dict[str, Any]:
    return (row.get("test_result") or {}).get(STAMP) or {}


def _marks_any(path: Path, names: set[str]) -> bool:
    """Whether this is a report with marks on their half-done patches."""
    try:
        return not names.isdisjoint(read_report(path))
    except InputError:
        return False
