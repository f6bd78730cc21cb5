"""A benchmark's output folder: which row stands for each instance, and reopening instances."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from glob import escape
from pathlib import Path
from typing import Any

from attrs import frozen

from earlyeval_adapter.hosts import set_aside
from earlyeval_adapter.runs.files import Span, read_json, replacing
from earlyeval_adapter.runs.swebench import read_report, reports
from earlyeval_openhands.events import Event

OUTPUT = "output.jsonl"
ERRORS = "output_errors.jsonl"
REOPENED = "earlyeval-reopened"
#: The key of our stamp in a row's `test_result`, and in a remote conversation's tags.
STAMP = "earlyeval"

_INSTANCE = re.compile(rb'"instance_id":\s*("(?:[^"\\]|\\.)*")')
# How the SDK and V0 word the failures that are the agent's own.
_AGENT_FAILED = re.compile(r"stuck|max(imum)?[ _]?(iteration|budget)|ContextWindow", re.IGNORECASE)
# The graders reuse a result that they find, and a new run would overwrite the rest.
_FILES_OF_RUN = (
    *("{}", "conversations/{}.tar.gz", "llm_completions/{}"),
    *("logs/instance_{}.log", "logs/instance_{}.output.log"),
    *("logs/run_evaluation/*/*/{}", "apptainer_eval/{}", "eval_outputs/{}"),
)


@frozen
class Line:
    """A line of a file of rows, indexed without parsing its megabytes of history."""

    path: Path
    span: Span
    instance: str

    def row(self) -> Event:
        """Empty if it is still being written or was cut off, when the host ignores it too."""
        with self.path.open("rb") as file:
            file.seek(self.span.offset)
            try:
                return dict(json.loads(file.readline()))
            except (ValueError, TypeError):
                return {}


def lines(*paths: Path) -> Iterator[Line]:
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            offset = 0
            for number, text in enumerate(file, 1):
                found = _INSTANCE.search(text)
                yield Line(path, Span(offset, number, 1), json.loads(found[1]) if found else "")
                offset += len(text)


def attempt_files(folder: Path) -> list[Path]:
    """In the order of the critic's attempts."""
    found = folder.glob("output.critic_attempt_*[0-9].jsonl")
    return sorted(found, key=lambda path: (len(path.name), path.name))


def unlisted(folder: Path) -> Iterator[Line]:
    """The best row of each instance that `output.jsonl` lacks, and any line that names none.

    The host leaves errors out of that file, and may write it only when the sweep is over.
    """
    listed = {line.instance for line in lines(folder / OUTPUT)}
    found: dict[str, list[Line]] = {}
    for line in lines(folder / ERRORS, *attempt_files(folder)):
        if not line.instance:
            yield line
        elif line.instance not in listed:
            found.setdefault(line.instance, []).append(line)
    for attempts in found.values():
        yield max(attempts[::-1], key=lambda line: (bool(row := line.row()), not row.get("error")))


def stamp_of(row: Event) -> dict[str, Any]:
    return (row.get("test_result") or {}).get(STAMP) or {}


def is_lost(row: Event) -> bool:
    """The instance raised on every try. No grader sees it, and the host counts it as failed."""
    return bool(row.get("error")) and not row.get("history")


def is_infrastructure(error: object) -> bool:
    return bool(error) and not _AGENT_FAILED.search(str(error))


def read_optional(path: Path) -> Any:
    return read_json(path) if path.exists() else {}


def rows(folder: Path, runs: Iterable[str]) -> dict[str, str]:
    """For `--grade`: the row that will stand in `output.jsonl`, once no retry can replace it."""
    wanted = set(runs)
    # V0's scripts name no limit, and write to `output.jsonl` only what is final.
    limit = read_optional(folder / "metadata.json").get("n_critic_runs", 0)
    best: dict[str, Event] = {}
    final = set()
    for line in lines(*attempt_files(folder) if limit else [folder / OUTPUT]):
        if line.instance in wanted and (row := line.row()):
            if not is_lost(row):
                best[line.instance] = row
            if not limit or line.path.stem.endswith(f"_{limit}") or stamp_of(row).get("final"):
                final.add(line.instance)
    return {name: json.dumps(row) for name, row in best.items() if name in final}


def reopen(folder: Path, runs: Iterable[str]) -> None:
    """Move all that the host knows of these runs away, so that it runs them as new."""
    names = set(runs)
    patterns = (pattern.format(escape(name)) for name in names for pattern in _FILES_OF_RUN)
    files = {path for pattern in patterns for path in folder.glob(pattern)}
    # These reports have graded the runs' empty or half-done patches.
    files |= {path for path in reports(folder) if names & read_report(path).keys()}
    tables = {line.path for line in lines(*folder.glob("output*.jsonl")) if line.instance in names}
    if not (files or tables):
        return
    aside = set_aside(files, folder, folder / REOPENED)
    for path in tables:
        with replacing(path) as kept, path.open("rb") as old, replacing(aside / path.name) as moved:
            for line, text in zip(lines(path), old, strict=True):
                (moved if line.instance in names else kept).write(text)
