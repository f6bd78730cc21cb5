"""Saved runs of the `tb` harness, where Terminus logs each step as an episode folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import read_json
from earlyeval_adapter.schema import Run, Step, boolean
from earlyeval_terminal_bench.feedback import answered, result_of
from earlyeval_terminal_bench.replies import reply_step

#: Our record, beside the episodes: `tb` has no place for an agent's metadata.
STAMP_FILE = "earlyeval.json"


def find(path: Path) -> Source | None:
    """A trial is <run>/<task>/<trial>."""
    return Source(path, path.parent.parent, read_trial) if (path / "agent-logs").is_dir() else None


def step_of(episode: Path, next_prompt: str) -> Step | None:
    """An episode's reply, if it got one. What its commands printed is the next one's prompt."""
    reply = _text(episode / "response.txt") or _text(episode / "response.json")
    return answered(reply_step(reply), [result_of(next_prompt)]) if reply else None


def outcome_of(result: Mapping[str, Any]) -> bool:
    """tb counts a finished trial with no verdict, as after a test time-out, as unresolved."""
    return boolean(result.get("is_resolved") or False)


def read_trial(trial: Path) -> Iterator[Run]:
    logs = trial / "agent-logs"
    folders = sorted(logs.glob("episode-*"), key=lambda f: int(f.name.removeprefix("episode-")))
    if not folders:
        raise InputError("the agent left no episodes; only Terminus logs its steps under tb")
    prompt, *feedback = (_text(folder / "prompt.txt") for folder in folders)
    steps = (step_of(folder, text or "") for folder, text in zip_longest(folders, feedback))
    result = _json(trial / "results.json")
    about = _json(trial.parent.parent / "run_metadata.json")
    yield Run(
        task=result.get("task_id") or trial.parent.name,
        run=trial.name,
        resolved=outcome_of(result) if result else None,
        prompt=prompt,
        steps=tuple(filter(None, steps)),
        agent=", ".join(filter(None, [about.get("agent_name"), about.get("model_name")])),
    ).stamped(_json(logs / STAMP_FILE))


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.exists() else ""


def _json(path: Path) -> dict[str, Any]:
    return dict(read_json(path)) if path.exists() else {}
