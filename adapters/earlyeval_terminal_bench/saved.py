"""The trials that Harbor and `tb` leave on disk. A trial with a result is a run, steps or not."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

from attrs import evolve

from earlyeval_adapter import Source
from earlyeval_adapter.hosts import InputError, set_aside
from earlyeval_adapter.runs.chat import join
from earlyeval_adapter.runs.files import UNREADABLE, peek, read_json, reason
from earlyeval_adapter.schema import Run, Skipped, Step, boolean
from earlyeval_terminal_bench.steps import (
    ATIF_LOG,
    MINI_LOG,
    Log,
    answered,
    count_of,
    log_of,
    reply_step,
    result_of,
)

Json = Mapping[str, Any]

#: The key of our record in a Harbor agent's metadata.
STAMP = "earlyeval"
#: Our record in a trial of `tb`, which has no place for an agent's metadata.
TB_STAMP = "agent-logs/earlyeval.json"

_PART_OF_A_RUN = re.compile(r"\.(cont|summarization)-\d")
_TRIAL_RESULT = re.compile(rb'[^{]*\{[^{]*"trial_name"')  # a job's result has it only nested
# `tb` reports a sandbox that never started, and a provider's outage, as unknown_agent_error.
_TB_ERRORS = {"unknown_agent_error", "agent_installation_failed", "test_timeout", "parse_error"}


def find(path: Path) -> Source | None:
    if path.is_dir():
        if _is_harbor_trial(path):
            return Source(path, path.parent, _read_harbor)
        if _tb_rows(path):
            return Source(path, path, _read_tb_run)
        return Source(path, path.parent.parent, _read_tb) if _is_tb_trial(path) else None
    if path.name in ("result.json", "results.json"):
        return find(path.parent)
    if path.name == ATIF_LOG and _is_harbor_trial(path.parent.parent):
        return find(path.parent.parent)
    return Source(path, path.parent, _read_atif) if _is_atif(path) else None


def reopen(folder: Path, runs: Iterable[str]) -> None:
    """Move these trials out of the job, so that the harness's own resume runs them in full."""
    names = set(runs)
    if (folder / "tb.lock").exists():
        # tb makes every attempt at such a task again, over the files of those that finished.
        moving = {trial.parent for trial in folder.glob("*/*") if trial.name in names}
    else:
        moving = {trial for trial in folder.glob("*") if trial.name in names}
    # Beside the job, since Harbor's resume deletes folders that it does not know. Hidden, so that
    # it is not read as a sweep.
    set_aside(moving, folder, folder.with_name(f".{folder.name}.stopped"))


def task_of(name: str) -> str:
    """Harbor's registry puts the publisher in front of a task's name."""
    return name.rpartition("/")[2]


def harbor_run(result: Json, name: str) -> Run:
    """What a trial's result says of it, live or saved. Our stamp is not yet applied."""
    stages = result.get("step_results") or []  # a multi-step task runs the agent for each stage
    parts = [result, *stages]
    contexts = [part.get("agent_result") or {} for part in parts]
    rewards = (result.get("verifier_result") or {}).get("rewards") or {}
    counted = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    graded = bool(counted) and None not in counted and result.get("reward_valid") is not False
    unverified = ((result.get("config") or {}).get("verifier") or {}).get("disable")
    error = not (graded or unverified) and any(part.get("exception_info") for part in parts)
    resolved = all(float(reward) >= 1 for reward in counted) if graded else None
    if error and "reward_valid" not in result:
        resolved = False  # Harbor's mean counted errors as 0 until it had that field.

    agent = result.get("agent_info") or {}
    timings = [part.get("agent_execution") or {} for part in parts]
    sent, cached, written = (
        _total(count_of(context.get(f"n_{kind}_tokens")) for context in contexts)
        for kind in ("input", "cache", "output")
    )
    return Run(
        task=task_of(result.get("task_name") or name.rsplit("__", 1)[0]),
        run=result.get("trial_name") or name,
        resolved=resolved,
        error=error,
        agent=label(agent.get("name"), (agent.get("model_info") or {}).get("name")),
        checksum=_checksum(result),
        cost=_total(context.get("cost_usd") for context in contexts),
        seconds=_total(_seconds(t.get("started_at"), t.get("finished_at")) for t in timings),
        # Some agents leave the cached part out of their input tokens.
        input_tokens=sent + cached if sent and cached and cached > sent else sent,
        cached_tokens=cached,
        output_tokens=written,
        note='no reward is named "reward", so a pass needs all of them' if counted[1:] else "",
    )


def harbor_stamp(result: Json) -> Json | None:
    last_first = [*reversed(result.get("step_results") or ()), result]
    found = (((part.get("agent_result") or {}).get("metadata") or {}) for part in last_first)
    return next((metadata[STAMP] for metadata in found if STAMP in metadata), None)


def tb_run(result: Json, name: str) -> Run:
    """`tb` counts every finished trial that it did not resolve as a failure, errors included."""
    resolved = boolean(result.get("is_resolved") or False) if result else None
    return Run(
        task=result.get("task_id") or name.split("-of-")[0].rpartition(".")[0] or name,
        run=name,
        resolved=resolved,
        error=not resolved and result.get("failure_mode") in _TB_ERRORS,
        seconds=_seconds(result.get("agent_started_at"), result.get("agent_ended_at")),
        # Installed agents report 0.
        input_tokens=count_of(result.get("total_input_tokens")) or None,
        output_tokens=count_of(result.get("total_output_tokens")) or None,
    )


def harbor_trial(folder: Path) -> Run:
    result = _json(folder / "result.json")  # a trial that is still running has none yet
    run = harbor_run(result, folder.name).stamped(harbor_stamp(result))
    stages = [folder / "steps" / stage["step_name"] for stage in result.get("step_results") or ()]
    paths = list(filter(None, map(_log_in, stages or [folder])))
    if ((result.get("config") or {}).get("agent") or {}).get("resume_trajectory"):
        del paths[:-1]  # each stage carried on the log of the one before
    try:
        return _with_logs(run, [read_log(path, folder) for path in paths])
    except UNREADABLE as error:
        return _without_steps(run, folder, error)


def tb_trial(folder: Path, row: Json | None = None) -> Run:
    """`row` is from the run's own results, the only record of a trial whose sandbox failed."""
    about = _json(folder.parent.parent / "run_metadata.json")
    run = evolve(
        tb_run(_json(folder / "results.json") or row or {}, folder.name),
        agent=label(about.get("agent_name"), about.get("model_name")),
    ).stamped(_json(folder / TB_STAMP))
    try:
        return _with_logs(run, [_read_episodes(folder / "agent-logs")])
    except UNREADABLE as error:
        return _without_steps(run, folder, error)


def episode_step(episode: Path, next_prompt: str) -> Step | None:
    """A Terminus episode's reply, if it got one. What its commands printed is the next prompt."""
    reply = _text(episode / "response.txt") or _text(episode / "response.json")
    return answered(reply_step(reply), [result_of(next_prompt)]) if reply else None


def read_log(path: Path, within: Path) -> Log:
    """A saved log, with the files that continue it. All must lie in the folder `within`."""
    *earlier, last = _documents(path, within.resolve())
    if earlier:  # the last part has the totals of all
        last = {**last, "steps": [entry for part in (*earlier, last) for entry in part["steps"]]}
    return log_of(last)


def label(agent: str | None, model: str | None) -> str:
    return ", ".join(filter(None, [agent, model]))


def _checksum(result: Json) -> str | None:
    """A task's files differ between git and each package, so a package's checksums name it."""
    checksum, in_package = result.get("task_checksum"), "org" in (result.get("task_id") or ())
    return f"{result.get('source')}::{checksum}" if checksum and in_package else checksum or None


def _is_harbor_trial(folder: Path) -> bool:
    """Published jobs often leave files out, so any one of these is enough."""
    config, result = folder / "config.json", folder / "result.json"
    own = (f"agent/{ATIF_LOG}", f"artifacts/{ATIF_LOG}", "verifier/reward.txt")
    if any((folder / name).is_file() for name in own) or b'"trial_name"' in peek(config, 2**16):
        return True
    if (folder / "trial.log").is_file() and config.is_file():
        return True
    has_parts = any((folder / part).is_dir() for part in ("agent", "verifier", "steps"))
    named = _TRIAL_RESULT.match(peek(result)) or _has(result, "task_name", "verifier_result")
    return result.is_file() and bool(has_parts or named)


def _is_tb_trial(folder: Path) -> bool:
    started = (folder / "agent-logs").is_dir() or (folder / "panes").is_dir()
    return started or _has(folder / "results.json", "task_id", "is_resolved")


def _is_atif(path: Path) -> bool:
    whole = path.suffix == ".json" and not _PART_OF_A_RUN.search(path.name)
    return whole and bool(re.search(rb'"schema_version":\s*"ATIF-', peek(path)))


def _has(path: Path, *keys: str) -> bool:
    with suppress(*UNREADABLE):
        return _json(path).keys() >= set(keys)
    return False


def _tb_rows(folder: Path) -> list[Json]:
    with suppress(*UNREADABLE):
        rows = _json(folder / "results.json")["results"]
        return [row for row in rows if row.keys() >= {"task_id", "is_resolved"}]
    return []


def _read_harbor(folder: Path) -> Iterator[Run]:
    yield harbor_trial(folder)


def _read_tb(folder: Path) -> Iterator[Run]:
    yield tb_trial(folder)


def _read_tb_run(folder: Path) -> Iterator[Run | Skipped]:
    """A trial is <run>/<task>/<trial>. The run's results may list others than are there."""
    trials: dict[Path, Json] = {path: {} for path in folder.glob("*/*") if _is_tb_trial(path)}
    for number, row in enumerate(_tb_rows(folder)):
        task, name = str(row["task_id"]), str(row.get("trial_name") or number)
        trials[folder / Path(task).name / Path(name).name] = row
    for path, row in sorted(trials.items()):
        try:
            yield tb_trial(path, row)
        except UNREADABLE as error:
            yield Skipped(str(path), reason(error))


def _read_atif(path: Path) -> Iterator[Run]:
    yield _with_logs(Run(task=path.stem, run=path.stem), [read_log(path, path.parent)])


def _log_in(folder: Path) -> Path | None:
    """An agent's own log comes before Harbor's conversion, since that is the one watched live."""
    usual = (path for name in (MINI_LOG, ATIF_LOG) if (path := folder / "agent" / name).exists())
    elsewhere = (path for path in folder.rglob("*.json") if path.name == ATIF_LOG or _is_atif(path))
    return next(usual, None) or min(elsewhere, key=lambda p: (len(p.parts), p), default=None)


def _documents(path: Path, within: Path) -> Iterator[Any]:
    seen = set()
    name: str | None = path.name
    while name:
        path = (path.parent / name).resolve()
        if "://" in name or not path.is_relative_to(within):
            raise InputError(f"{name} lies outside the trial's folder")
        if path in seen:
            raise InputError(f"the trajectory's continuations loop at {name}")
        seen.add(path)
        yield (document := read_json(path))
        name = document.get("continued_trajectory_ref") if isinstance(document, dict) else None


def _read_episodes(logs: Path) -> Log:
    folders = sorted(logs.glob("episode-*"), key=lambda f: int(f.name.removeprefix("episode-")))
    prompts = [_text(folder / "prompt.txt") for folder in folders]
    steps = list(filter(None, map(episode_step, folders, [*prompts[1:], ""])))
    if steps and not any(step.calls or step.error for step in steps):
        raise InputError("its episodes are not Terminus's, the only ones that can be read")
    return Log(prompts[0] if prompts else "", steps)


def _with_logs(run: Run, logs: Sequence[Log]) -> Run:
    """The result's totals outrank the log's, which outrank the sums of its steps."""
    steps = tuple(chain.from_iterable(log.steps for log in logs))
    for step in steps:
        step.check()

    def logged(key: str) -> Any:
        return _total(log.totals.get(f"total_{key}") for log in logs)

    cost = run.cost or logged("cost_usd")
    if cost and sum(step.cost or 0 for step in steps) > 1.01 * cost:
        # Harbor's early mini-swe-agent converter gave the first step the cost of the whole run.
        steps = tuple(evolve(step, cost=None) for step in steps)
    sent = run.input_tokens or count_of(logged("prompt_tokens"))
    no_calls = len(steps) > 1 and not any(step.calls or step.error for step in steps)
    return evolve(
        run,
        note=join([run.note, "its log has no tool call in a known form" if no_calls else ""]),
        prompt=logs[0].prompt if logs else "",
        steps=steps,
        cost=cost,
        # A total that leaves out what was written to the cache is below the steps' own counts.
        input_tokens=sent and max(sent, sum(step.input_tokens or 0 for step in steps)),
        cached_tokens=run.cached_tokens or count_of(logged("cached_tokens")),
        output_tokens=run.output_tokens or count_of(logged("completion_tokens")),
    )


def _without_steps(run: Run, folder: Path, error: Exception) -> Run:
    if run.resolved is None and not (run.error or run.stopped):
        raise error  # nothing of it could be read
    cause = reason(error).replace(f"{folder.resolve()}/", "")
    return evolve(run, note=join([run.note, f"read without its steps: {cause}"]))


def _total(values: Iterable[Any]) -> Any:
    """Agents write 0 for what they did not measure."""
    return sum(value for value in values if value and value > 0) or None


def _seconds(start: str | None, end: str | None) -> float | None:
    with suppress(TypeError, ValueError):
        elapsed = datetime.fromisoformat(end or "") - datetime.fromisoformat(start or "")
        return max(0, elapsed.total_seconds())
    return None


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.exists() else ""


def _json(path: Path) -> dict[str, Any]:
    return dict(read_json(path)) if path.exists() else {}
