"""Toolathlon's dump folders and published runs. Live steps are read by the same code."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from attrs import evolve

from earlyeval_adapter import Run, Source, Step
from earlyeval_adapter.client import Json
from earlyeval_adapter.runs import chat
from earlyeval_adapter.runs.files import peek, read_json
from earlyeval_adapter.schema import first_failure
from earlyeval_toolathlon.hook import SIDECAR

LOG, RESULT, STATUS = "traj_log.json", "eval_res.json", "status.json"
#: Where `run_parallel.py` writes a task's command, its output and how it ended.
CONSOLE = "run.log"
TOKENS = ("input_tokens", "cached_tokens", "output_tokens")

_PUBLISHED = re.compile(rb'\W*(?:pass": ?(?:true|false|null)\b|config".*"task_dir")', re.DOTALL)
_TASK_DIR = re.compile(rb'(?:"task_dir": ?"|bash scripts/run_single_\w+\.sh )([^" ]+)')
_ENDING = re.compile(rb"\] (Process ended|TIMEOUT after|ERROR:) .*\n$")

# Toolathlon drops MCP's error flag, so only the wording shows a failed call.
_ERROR = re.compile(
    r"\s*(?:error\b|failed to |Tool \S+ not found in agent|=== EXECUTION TIMEOUT ==="
    r'|\{\s*"(?:status": ?(?:"error"|[45]\d\d\b)|error": ?["{]))',
    re.IGNORECASE,
)
# The Python tool and the terminal server each end their output with it.
_RETURN_CODE = re.compile(r"^(?:Return code|Command completed with return code): (-?\d+)$", re.M)
# An overlong result is cut off in the middle of its JSON string.
_CUT_OFF = re.compile(
    r'\[?\{"type": ?"text", ?"text": ?"((?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)'
)

# Wherever this ends, no JSON escape is under way.
_NO_ESCAPE = re.compile(r"[^\\]{6}")
#: Of a live result, this much of each end is decoded. Toolathlon's default limit is smaller.
_END = 200_000


def find(path: Path) -> Source | None:
    if path.name == "traj_log_all.jsonl" and any(path.parent.glob(f"*/*/{LOG}")):
        return Source(path, path.parent, read_nothing)
    if path.name == LOG:
        path = path.parent
    if path.is_dir():
        # Claiming a task's folder keeps its workspace and `legacy_results` from being read.
        named = _TASK_DIR.search(peek(path / LOG) + peek(path / CONSOLE))
        known = (path / LOG).is_file() or (path / "legacy_results").is_dir()
        if not (named or known or b'"preprocess":' in peek(path / STATUS)):
            return None
        task_dir = named[1].decode(errors="replace") if named else f"finalpool/{path.name}"
        return Source(path, sweep_folder(path, task_dir), read_folder)
    if path.suffix != ".json" or path.name in (RESULT, SIDECAR) or not path.is_file():
        return None
    return Source(path, path.parent, read_published) if _PUBLISHED.match(peek(path)) else None


def sweep_folder(folder: Path, task_dir: str) -> Path:
    """The dump folder of a task's output, which is usually `<dump>/<split>/<task>`."""
    split, _, task = task_dir.rpartition("/")
    if folder.parent.name == split:
        return folder.parents[1]
    return folder.parent if folder.name.endswith(task) else folder


def read_folder(folder: Path) -> Iterator[Run]:
    run = run_in(folder)
    if run.resolved is None and not (folder / LOG).exists():
        raise ValueError(f"has no {LOG}: the task is running, was killed or was reopened")
    yield run


def read_nothing(path: Path) -> tuple[()]:
    """`run_parallel.sh` ends by joining copies of all the logs, those of earlier tries included."""
    return ()


def read_published(path: Path) -> Iterator[Run]:
    log = read_json(path)
    model, _, task = path.stem.rpartition("_")  # published as <model>_<task>.json
    yield evolve(_run(log, task, log, {}).stamped(_stamp(log)), run=path.stem, agent=model)


def run_in(folder: Path) -> Run:
    """The task in `folder`, as far as it has got."""
    log = read_json(folder / LOG) if (folder / LOG).exists() else {"messages": []}
    status, ending = _read_if_there(folder / STATUS), _ending(folder / CONSOLE)
    if ending == b"TIMEOUT after":
        status["running"] = "timeout"
    run = _run(log, folder.name, _read_if_there(folder / RESULT), status)
    if ending and run.resolved is None:  # its container or its verifier never got to work
        run = evolve(run, resolved=False, error=True)
    stamp = _stamp(log)
    # If we were not in the agent, or lost touch with it, only the scheduler knows its draw.
    if not stamp or (stamp.get("offline") and not stamp["stopped"]):
        stamp = _read_if_there(folder / SIDECAR).get("stamp")
    return run.stamped(stamp)


def _stamp(log: Json) -> Json | None:
    return (log.get("key_stats") or {}).get("earlyeval")


def _read_if_there(path: Path) -> Json:
    return {**read_json(path)} if path.exists() else {}


def _ending(console: Path) -> bytes | None:
    with suppress(OSError), console.open("rb") as file:
        file.seek(max(console.stat().st_size - 1000, 0))
        return found[1] if (found := _ENDING.search(file.read())) else None
    return None


def _run(log: Json, name: str, result: Json, status: Json) -> Run:
    # `config` can hold service tokens and `failure` is the verifier's output: neither is kept.
    config = log.get("config") or {}
    task = (config.get("task_dir") or name).rpartition("/")[2]
    steps = tuple(step_of(*turn) for turn in chat.turns(log["messages"]))
    passed = result.get("pass")
    if passed not in (True, False, None):
        raise ValueError(f"`pass` is {passed!r}, not true, false or null")

    states = (log.get("status"), status.get("preprocess"), status.get("running"))
    timed_out = status.get("running") == "timeout"
    # The decoupled loop reports its step cap as a crash.
    capped = len(steps) == config.get("max_steps_under_single_turn_mode")
    crashed = ("failed" in states or "fail" in states) and not capped
    error = passed is None and (crashed or (timed_out and status.get("preprocess") != "done"))
    return Run(
        task=task,
        run=name if name.endswith(task) else task,
        # Toolathlon's scores count a task that never reached the verifier as not passed.
        resolved=bool(passed) if "pass" in result or timed_out or error else None,
        error=error,
        prompt=chat.prompt_of(log["messages"]),
        steps=steps,
        seconds=_seconds(log),
        **totals(log, len(steps)),
    )


def totals(log: Json, steps: int) -> Json:
    """The host's cost and tokens. It forgets them at a context reset, a crash and its step cap."""
    spent = log.get("agent_cost") or {}
    cost = {"cost": spent.get("total_cost") or None}  # zero for a model with no price
    if "sdk_result" in log:  # Claude's SDK prices the whole run, but leaves out cached tokens
        return cost
    if spent.get("total_requests", steps) < steps:
        return {}
    names = ("total_input_tokens", "total_cached_input_tokens", "total_output_tokens")
    return cost | {key: spent.get(name) or None for key, name in zip(TOKENS, names, strict=True)}


def _seconds(log: Json) -> float | None:
    times = (log.get("initial_run_time", ""), log.get("completion_time", ""))
    with suppress(TypeError, ValueError):  # null or "unknown" if the agent never began
        began, ended = map(datetime.fromisoformat, times)
        if began <= ended:  # these are local times, which run backwards when the clocks change
            return (ended - began).total_seconds()
    return None


def step_of(response: chat.Message, replies: Iterable[chat.Message]) -> Step:
    step = chat.step_of(response, ())
    results = [_unwrap(chat.text_of(r.get("content"))) for r in replies if r["role"] == "tool"]
    return evolve(
        step,
        # One name for `local-claim_done`, `local_claim_done` and the gateway's `gw_` form.
        calls=[evolve(c, tool=c.tool.replace("-", "_").removeprefix("gw_")) for c in step.calls],
        observation=chat.join(results),
        exit_code=first_failure([_return_code(result) for result in results]),
        error=any(_ERROR.match(result) for result in results),
    )


def translate(event: Mapping[str, Any]) -> Step:
    """A live step: the messages that the log will hold for it, and the tokens that it will not."""
    response, *replies = event["messages"]
    replies = [reply | {"content": _ends(chat.text_of(reply.get("content")))} for reply in replies]
    counts: Json = {key: int(event[key]) for key in TOKENS if event.get(key) is not None}
    return evolve(step_of(response, replies), **counts)


def _ends(result: str) -> str:
    """Features read only the ends, and decoding the middle of a huge result would hold a run up."""
    if len(result) > 3 * _END:
        head, tail = (_NO_ESCAPE.search(result, at, at + 999) for at in (_END, len(result) - _END))
        if head and tail:
            return result[: head.end()] + result[tail.end() :]
    return result


def _unwrap(result: str) -> str:
    """The text inside an MCP result. A local tool's output is returned as it is."""
    if not re.match(r'\[?\{"type": ?"(?:text|image|audio|resource)"', result):
        return result
    try:
        return chat.text_of(json.loads(result))
    except ValueError:
        cut = _CUT_OFF.match(result)
        return json.loads(f'"{cut[1]}"', strict=False) + result[cut.end() :] if cut else result


def _return_code(result: str) -> int | None:
    codes = _RETURN_CODE.findall(result[-300:])
    return int(codes[-1]) if codes else None
