"""Finding and reading what OpenHands saves."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache, partial
from math import inf
from pathlib import Path
from typing import Any

from attrs import evolve

from earlyeval_adapter import Call, Source
from earlyeval_adapter.runs import chat, swebench
from earlyeval_adapter.runs.files import WHOLE, Span, peek, read_json, read_lines
from earlyeval_adapter.runs.swebench import Mark
from earlyeval_adapter.schema import Run, Skipped, Step, first_failure
from earlyeval_openhands import events, output
from earlyeval_openhands.events import Event, SdkSteps, V0Steps
from earlyeval_openhands.output import OUTPUT, read_optional

#: Our stamp, in a local conversation's folder.
STAMP_FILE = "earlyeval.json"
_SKIPPED = (STAMP_FILE, "base_state.json")

_EXIT_CODE = re.compile(r"\[(?:The c|C)ommand (?:completed|finished) with exit code (\d+)\.?\]")
_TIME = re.compile(r"\d{10}\.\d+")
# How calls, results and the task are written for a model that has no native tool calls.
_TEXT_CALL = re.compile(r"<function=([^>]+)>(.*?)(?:</function>|$)", re.DOTALL)
_TEXT_ARGUMENT = re.compile(r"<parameter=([^>]+)>(.*?)</parameter>", re.DOTALL)
_TEXT_RESULT = re.compile(r"EXECUTION RESULT of \[.*?\]:\n(.*)", re.DOTALL)
_TEXT_TASK = re.compile(r"- NEW TASK DESCRIPTION -+\n(.*?)\n-+ END OF NEW TASK", re.DOTALL)


def find(path: Path) -> Source | None:
    if path.is_file():
        if _holds_rows(path):
            sweep = path.parent if path.name == OUTPUT else path
            return Source(path, sweep, _read_output, by_line=True)
        return Source(path, path.parent, _read_v0) if _is_trajectory(path) else None
    # The conversations and completion logs in an output folder repeat the same runs.
    if _holds_rows(path / OUTPUT):
        return Source(path / OUTPUT, path, _read_output, by_line=True)
    if output.attempt_files(path) or _holds_rows(path / output.ERRORS):
        return Source(path, path, _read_unlisted)
    if path.parent.name == "llm_completions":
        return Source(path, path.parent.parent, _read_completions)
    if any(path.glob("events/event-*.json")) or all((path / name).exists() for name in _SKIPPED):
        return Source(path, path.parent, _read_conversation)
    if _mentions(path / "events" / "0.json", b'"source"'):
        return Source(path, path.parent, _read_v0)
    return None


def benchmark_of(metadata: Event, runner: str = "") -> str:
    """The dataset's name. SWT-bench may be run from SWE-bench's dataset, but sets other work."""
    dataset = str(metadata.get("dataset") or "")
    mode = str((metadata.get("details") or {}).get("mode"))  # V0's
    folders = Path(runner).parts + Path(metadata.get("prompt_path") or "").parts
    if mode.startswith("swt") or "swtbench" in folders or "swt-bench" in dataset.lower():
        return "swt-bench"
    # A file of SWE-bench's tasks does not say so in its name.
    return f"swe-bench:{dataset}" if "swebench" in folders and ".json" in dataset else dataset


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
    outcome: Callable[[str], Mark | None]
    if path.name != OUTPUT and own.exists():
        outcome = swebench.read_report(own).get
    elif path.name == OUTPUT or list(path.parent.glob("*.jsonl")) == [path]:
        outcome = partial(_outcome, path.parent)
    else:  # the reports here may be about another file's patches
        outcome = dict[str, Mark]().get
    spans = [span]
    if path.name == OUTPUT and len(output.attempt_files(path.parent)) > 1:
        last, end = _last_rows(path, path.stat().st_mtime_ns), span.first + (span.lines or inf)
        spans = [each for each in last if span.first <= each.first < end]
    for part in spans:
        yield from read_lines(path, partial(_run_of_row, outcome), part)
    if path.name == OUTPUT and not span.offset:
        yield from _read_unlisted(path.parent)


@lru_cache(maxsize=1)
def _last_rows(path: Path, _changed: int) -> list[Span]:
    """Until a sweep is over, `output.jsonl` has a row for each of the critic's attempts."""
    return list({line.instance or line.span: line.span for line in output.lines(path)}.values())


def _read_unlisted(folder: Path) -> Iterator[Run | Skipped]:
    for line in output.unlisted(folder):
        yield from read_lines(line.path, partial(_run_of_row, partial(_outcome, folder)), line.span)


def _outcome(folder: Path, task: str) -> Mark:
    return swebench.outcome(task, folder, folder / "eval_outputs" / task)


def _graded(run: Run, folder: Path) -> Run:
    mark = _outcome(folder, run.task)
    return evolve(run, resolved=mark.resolved, error=mark.error)


def _run_of_row(outcome: Callable[[str], Mark | None], row: Event) -> Run:
    task, result = str(row["instance_id"]), row.get("test_result") or {}
    metrics = row.get("metrics") or {}
    history = _flat(row.get("history") or ())
    kind = SdkSteps if history and "kind" in history[0] else V0Steps
    reader = kind(events.usage_by_response(metrics))
    steps = reader.read(history)
    # V0's grader and GAIA's runner also write their results into the row.
    own = (row.get("report") or result.get("report") or {}).get("resolved", result.get("score"))
    mark = outcome(task) or Mark()
    results = (mark.resolved, own, False if output.is_lost(row) else None)
    resolved = next((each for each in results if isinstance(each, bool)), None)
    return Run(
        task=task,
        run=task,
        benchmark=benchmark_of(row.get("metadata") or {}),
        resolved=resolved,
        error=mark.error or (output.is_infrastructure(row.get("error")) and not resolved),
        prompt=row.get("instruction") or reader.prompt,
        steps=steps,
        seconds=_seconds(history),
        **events.total_usage(metrics),
    ).stamped(output.stamp_of(row) or getattr(reader, "stamp", None))


def _flat(history: Iterable[Any]) -> list[Event]:
    """Early releases saved pairs of an action and its observation."""
    return [event for item in history for event in (item if isinstance(item, list) else [item])]


def _seconds(history: list[Event]) -> float | None:
    """From the first event to the last, as the host's cost report measures it."""
    try:
        times = [datetime.fromisoformat(e["timestamp"]) for e in history if e.get("timestamp")]
        return (max(times) - min(times)).total_seconds() or None
    except (ValueError, TypeError):
        return None


def _read_conversation(folder: Path) -> Iterator[Run]:
    state = read_optional(folder / "base_state.json")
    tags = state.get("tags") or {}
    stamp = read_optional(folder / STAMP_FILE) or json.loads(tags.get(output.STAMP, "{}"))
    metrics = ((state.get("stats") or {}).get("usage_to_metrics") or {}).values()
    files = sorted(folder.glob("events/event-*.json"), key=lambda f: int(f.name.split("-")[1]))
    history = list(map(read_json, files))
    reader = SdkSteps(events.usage_by_response(*metrics))
    steps = reader.read(history)
    task = stamp.get("task") or tags.get("task") or folder.name
    run = Run(task=task, run=folder.name, prompt=reader.prompt, steps=steps)
    run = evolve(run, seconds=_seconds(history), **events.total_usage(*metrics))
    yield _graded(run, folder.parent).stamped(stamp)


def _read_v0(path: Path) -> Iterator[Run]:
    """A trajectory file, or a session's folder."""
    if path.is_dir():
        files = (file for file in path.glob("events/*.json") if file.stem.isdigit())
        name, history = path.name, [*map(read_json, sorted(files, key=lambda f: int(f.stem)))]
    else:
        name, history = path.stem, _flat(read_json(path))
    reader = V0Steps()
    steps, stamp = reader.read(history), reader.stamp or {}
    run = Run(task=stamp.get("task") or name, run=name, prompt=reader.prompt, steps=steps)
    yield _graded(evolve(run, seconds=_seconds(history)), path.parent).stamped(stamp)


def _read_completions(folder: Path) -> Iterator[Run]:
    """The last attempt in a folder that has a file for each request, with the messages so far.

    The newest file would do, but for usage and for the steps that a condenser has dropped.
    """
    prompt = ""
    steps: list[Step] = []
    for path in sorted(folder.glob("*.json"), key=lambda path: _TIME.findall(path.name)):
        log = read_json(path)
        messages = log.get("fncall_messages") or log.get("raw_messages") or log["messages"]
        if messages[0]["role"] != "system" or "response" not in log:  # a condenser's, or failed
            continue
        history = [_chat_step(*turn) for turn in chat.turns(messages)]
        known = _last_index(history[-1], steps) if history else None
        if known is None:
            prompt, steps = chat.prompt_of(messages), history
        else:
            seen = history[-1]
            steps[known:] = [
                evolve(steps[known], observation=seen.observation, exit_code=seen.exit_code)
            ]
        response = log.get("fncall_response") or log["response"]
        step = _chat_step(response["choices"][0]["message"], [])
        usage = events.response_usage(response) | {"cost": log.get("cost") or None}
        steps.append(evolve(step, **usage))
    if not steps:
        raise ValueError("holds no completion log of an agent")
    prompt = task[1] if (task := _TEXT_TASK.search(prompt)) else prompt
    run = Run(task=folder.name, run=folder.name, prompt=prompt, steps=tuple(steps))
    yield _graded(run, folder.parent.parent)


def _chat_step(response: chat.Message, replies: list[chat.Message]) -> Step:
    step = chat.step_of(response, ())
    results = [chat.text_of(reply.get("content")) for reply in replies if reply["role"] == "tool"]
    if not step.calls and (call := _TEXT_CALL.search(step.thought)):
        arguments = {name: value.strip() for name, value in _TEXT_ARGUMENT.findall(call[2])}
        step = Step(thought=step.thought[: call.start()].strip(), calls=[Call(call[1], arguments)])
        said = (chat.text_of(reply.get("content")) for reply in replies)
        results = [found[1] for found in map(_TEXT_RESULT.match, said) if found]
    code = first_failure([int(found[-1]) for found in map(_EXIT_CODE.findall, results) if found])
    calls = map(events.without_notes, step.calls)
    return evolve(step, calls=calls, observation=chat.join(results), exit_code=code)


def _last_index(wanted: Step, steps: list[Step]) -> int | None:
    """Where the same response last stands in `steps`."""
    calls = list(map(_as_text, wanted.calls))
    for index, step in reversed(list(enumerate(steps))):
        same = list(map(_as_text, step.calls)) == calls
        if same and (calls or step.thought.endswith(wanted.thought)):
            return index
    return None


def _as_text(call: Call) -> tuple[str, dict[str, str]]:
    """A call that was written as text has lost the types of its arguments."""
    return call.tool, {
        name: (value if isinstance(value, str) else json.dumps(value)).strip().lower()
        for name, value in call.arguments.items()
    }
