"""Finding and reading what OpenHands saves."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.runs import swebench
from earlyeval_adapter.runs.files import WHOLE, Span, peek, read_json, read_lines
from earlyeval_adapter.schema import Run, Skipped
from earlyeval_openhands.completions import read_completions
from earlyeval_openhands.events import Event, SdkSteps, metrics_usage
from earlyeval_openhands.events_v0 import V0Steps

OUTPUT = "output.jsonl"
#: The key of our stamp in a row's `test_result`.
STAMP = "earlyeval"
#: Our file in a conversation's folder: the task and the stamp.
NOTE = "earlyeval.json"


def attempt_file(folder: Path, attempt: int) -> Path:
    return folder / f"output.critic_attempt_{attempt}.jsonl"


def find(path: Path) -> Source | None:
    if path.is_file():
        if _holds_rows(path):
            sweep = path.parent if path.name == OUTPUT else path
            return Source(path, sweep, _read_output, by_line=True)
        return Source(path, path.parent, _read_trajectory) if _is_trajectory(path) else None
    if _holds_rows(path / OUTPUT) or attempt_file(path, 1).exists():
        # The attempt files, conversations and completion logs here repeat the same runs.
        return Source(path / OUTPUT, path, _read_output, by_line=True)
    if path.parent.name == "llm_completions":
        return Source(path, path.parent.parent, _read_completions)
    if any(path.glob("events/event-*.json")):
        return Source(path, path.parent, _read_conversation)
    if _mentions(path / "events" / "0.json", b'"source"'):
        return Source(path, path.parent, _read_session)
    return None


def _mentions(path: Path, *keys: bytes) -> bool:
    return path.is_file() and any(map(peek(path, 2**16).__contains__, keys))


def _holds_rows(path: Path) -> bool:
    return (
        path.suffix == ".jsonl"
        and _mentions(path, b'"instance_id"')
        and _mentions(path, b'"test_result"', b'"history"', b'"swe_instance"')
    )


def _is_trajectory(path: Path) -> bool:
    start = peek(path, 2**16) if path.suffix == ".json" else b""
    keys = (b'"source"', b'"action"', b'"args"')
    return b"[" in start.partition(b"{")[0] and all(key in start for key in keys)


def _read_output(path: Path, span: Span = WHOLE) -> Iterator[Run | Skipped]:
    own = path.with_suffix(".report.json")
    outcome: Callable[[str], bool | None]
    if path.name != OUTPUT and own.exists():
        outcome = {task: mark.resolved for task, mark in swebench.read_report(own).items()}.get
    elif path.name == OUTPUT or list(path.parent.glob("*.jsonl")) == [path]:
        outcome = partial(_outcome, path.parent)
    else:  # the reports here may be about another file's patches
        outcome = dict[str, bool]().get
    return read_lines(path, partial(_run_of_row, outcome), span)


def _outcome(folder: Path, task: str) -> bool | None:
    return swebench.outcome(task, folder, folder / "eval_outputs" / task).resolved


def _run_of_row(outcome: Callable[[str], bool | None], row: Any) -> Run:
    task, result = str(row["instance_id"]), row.get("test_result") or {}
    metrics = row.get("metrics") or {}
    events = list(_flat(row["history"] or ()))
    reader = (SdkSteps if events and "kind" in events[0] else V0Steps)(metrics_usage(metrics))
    steps = reader.read(events)
    resolved = outcome(task)
    if resolved is None:  # V0's grader also writes its result into the row
        graded = (row.get("report") or result.get("report") or {}).get("resolved")
        resolved = graded if isinstance(graded, bool) else None
    stamp = result.get(STAMP) or (reader.note if isinstance(reader, V0Steps) else None)
    return Run(
        task=(stamp or {}).get("task") or task,
        run=task,
        resolved=resolved,
        prompt=row.get("instruction") or reader.prompt,
        steps=steps,
        cost=metrics.get("accumulated_cost") or None,
    ).stamped(stamp)


def _flat(history: Iterable[Any]) -> Iterator[Event]:
    """Early releases saved pairs of an action and its observation."""
    for item in history:
        yield from item if isinstance(item, list) else [item]


def _read_conversation(folder: Path) -> Iterator[Run]:
    state, note = read_optional(folder / "base_state.json"), read_optional(folder / NOTE)
    metrics = ((state.get("stats") or {}).get("usage_to_metrics") or {}).values()
    files = sorted(folder.glob("events/event-*.json"), key=lambda f: int(f.name.split("-")[1]))
    reader = SdkSteps(metrics_usage(*metrics))
    steps = reader.read(map(read_json, files))
    task = note.get("task") or (state.get("tags") or {}).get("task") or folder.name
    yield Run(
        task=task,
        run=folder.name,
        resolved=_outcome(folder.parent, task),
        prompt=reader.prompt,
        steps=steps,
        cost=sum(each.get("accumulated_cost") or 0 for each in metrics) or None,
    ).stamped(note)


def read_optional(path: Path) -> Any:
    return read_json(path) if path.exists() else {}


def _read_session(folder: Path) -> Iterator[Run]:
    files = (path for path in folder.glob("events/*.json") if path.stem.isdigit())
    events = map(read_json, sorted(files, key=lambda path: int(path.stem)))
    yield _v0_run(events, folder.name, folder.parent)


def _read_trajectory(path: Path) -> Iterator[Run]:
    yield _v0_run(_flat(read_json(path)), path.stem, path.parent)


def _v0_run(events: Iterable[Event], name: str, folder: Path) -> Run:
    reader = V0Steps()
    steps = reader.read(events)
    task = (reader.note or {}).get("task") or name
    resolved = _outcome(folder, task)
    run = Run(task=task, run=name, resolved=resolved, prompt=reader.prompt, steps=steps)
    return run.stamped(reader.note)


def _read_completions(folder: Path) -> Iterator[Run]:
    prompt, steps = read_completions(folder)
    resolved = _outcome(folder.parent.parent, folder.name)
    yield Run(task=folder.name, run=folder.name, resolved=resolved, prompt=prompt, steps=steps)
