"""Saved Harbor trials."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import peek, read_json
from earlyeval_adapter.schema import Run
from earlyeval_terminal_bench.logs import log_in, read_log

#: The key of our record in an agent's metadata.
STAMP = "earlyeval"
_PART_OF_A_RUN = re.compile(r"\.(cont|summarization)-\d")


def find(path: Path) -> Source | None:
    if path.is_dir():
        return Source(path, path.parent, read_trial) if _is_trial(path) else None
    if path.suffix != ".json" or not path.is_file() or _PART_OF_A_RUN.search(path.name):
        return None
    if path.match("agent/trajectory.json"):
        return find(path.parents[1])
    is_atif = re.search(rb'"schema_version":\s*"ATIF-', peek(path))
    return Source(path, path.parent, _read_file) if is_atif else None


def task_of(name: str) -> str:
    """Harbor's registry puts the publisher in front of a task's name."""
    return name.rpartition("/")[2]


def outcome_of(result: Mapping[str, Any]) -> bool | None:
    """Whether a trial earned the full reward. None if Harbor leaves it out of its own mean."""
    rewards = (result.get("verifier_result") or {}).get("rewards") or {}
    reward = next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")
    if reward is None or result.get("reward_valid") is False:
        return None
    return float(reward) >= 1


def _is_trial(folder: Path) -> bool:
    if (folder / "agent" / "trajectory.json").is_file():
        return True
    has_logs = (folder / "agent").is_dir() or any(folder.glob("steps/*/agent"))
    return has_logs and (folder / "result.json").is_file()


def read_trial(folder: Path) -> Iterator[Run]:
    # A trial that is still running, or was killed, has no result yet.
    result = read_json(folder / "result.json") if (folder / "result.json").exists() else {}
    # A multi-step task runs the agent once for each of its stages.
    stages = result.get("step_results") or []
    places = [folder / "steps" / stage["step_name"] for stage in stages] or [folder]
    paths = [path for place in places if (path := log_in(place / "agent"))]
    if not paths:
        raise InputError("the agent left no trajectory.json")
    if ((result.get("config") or {}).get("agent") or {}).get("resume_trajectory"):
        del paths[:-1]  # each stage carried on the log of the one before
    logs = [read_log(path, folder) for path in paths]
    steps = [step for log in logs for step in log.steps]

    contexts = [part.get("agent_result") or {} for part in stages or [result]]
    cost = sum(context.get("cost_usd") or 0 for context in contexts) or None
    if cost and sum(step.cost or 0 for step in steps) > 1.01 * cost:
        # Harbor's early mini-swe-agent converter gave the first step the cost of the whole run.
        steps = [evolve(step, cost=None) for step in steps]
    stamps = [(context.get("metadata") or {}).get(STAMP) for context in reversed(contexts)]
    agent = result.get("agent_info") or {}
    model = (agent.get("model_info") or {}).get("name")
    yield Run(
        task=task_of(result.get("task_name") or folder.name.rsplit("__", 1)[0]),
        run=result.get("trial_name") or folder.name,
        resolved=outcome_of(result),
        prompt=logs[0].prompt,
        steps=tuple(steps),
        agent=", ".join(filter(None, [agent.get("name"), model])),
        checksum=result.get("task_checksum"),
        cost=cost,
    ).stamped(next(filter(None, stamps), None))


def _read_file(path: Path) -> Iterator[Run]:
    log = read_log(path, path.parent)
    yield Run(task=path.stem, run=path.stem, prompt=log.prompt, steps=tuple(log.steps))
