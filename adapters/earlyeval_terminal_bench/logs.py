"""The logs that agents leave under Harbor. Live and saved ones are read by the same code."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs import chat, mini
from earlyeval_adapter.runs.files import read_json
from earlyeval_adapter.schema import Step
from earlyeval_terminal_bench import atif
from earlyeval_terminal_bench.feedback import answered, result_of

ATIF_LOG = "trajectory.json"
MINI_LOG = "mini-swe-agent.trajectory.json"


@frozen
class Log:
    prompt: str
    steps: list[Step]
    #: The last step may yet get more results.
    partial: bool = False
    #: The log itself says that the agent is done.
    finished: bool = False


def log_in(folder: Path) -> Path | None:
    """An agent's own log comes before Harbor's conversion, since that is the one watched live."""
    return next((folder / name for name in (MINI_LOG, ATIF_LOG) if (folder / name).exists()), None)


def log_of(document: Any) -> Log:
    if isinstance(document, list):  # bare chat messages
        steps = [
            answered(chat.step_of(response, []), (result_of(r.get("content")) for r in replies))
            for response, replies in chat.turns(document)
        ]
        return Log(chat.prompt_of(document), steps)
    if messages := document.get("messages"):  # mini-swe-agent, which saves only whole steps
        finished = bool(document.get("info", {}).get("exit_status"))
        return Log(chat.prompt_of(messages), mini.steps_of(messages), finished=finished)
    entries = document["steps"]
    return Log(atif.prompt_of(entries), atif.steps_of(entries), atif.awaits_results(entries))


def read_log(path: Path, within: Path) -> Log:
    """A saved log, with the files that continue it. All must lie in the folder `within`."""
    first, *more = _documents(path, within.resolve())
    if more:
        first = {"steps": [entry for part in (first, *more) for entry in part["steps"]]}
    return log_of(first)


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
