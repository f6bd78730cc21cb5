"""The one shape that every host's events and logs are turned into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve, field, frozen


@frozen
class Call:
    """One tool call, under the host's own names."""

    tool: str
    arguments: Mapping[str, Any] = field(factory=dict)


def _calls(calls: Any) -> tuple[Call, ...]:
    return tuple(calls)


@frozen(kw_only=True)
class Step:
    """One model response with the results of all its tool calls."""

    thought: str = ""
    calls: tuple[Call, ...] = field(default=(), converter=_calls)
    observation: str = ""
    #: Of the first call that failed, else of the last that reported one.
    exit_code: int | None = None
    #: The host marked a result as an error, or could not parse the response.
    error: bool = False
    #: The whole prompt, cached part included.
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None

    @property
    def empty(self) -> bool:
        return not (self.thought or self.calls or self.observation)


@frozen(kw_only=True)
class Run:
    """One attempt at one task."""

    #: Readers leave this empty, unless the file itself names the sweep.
    sweep: str = ""
    task: str
    run: str
    #: The verifier's result on the finished run.
    resolved: bool | None = None
    prompt: str = ""
    steps: tuple[Step, ...] = ()
    #: Scaffold and model, where the log says. A folder that mixes them is split by it.
    agent: str = ""
    #: The host's digest of the task's definition.
    checksum: str | None = None
    #: Of the whole run, for logs that have no cost per step.
    cost: float | None = None
    #: We ended this run, so it has no outcome.
    stopped: bool = False
    #: The chance that the policy gave it of finishing. Training weighs it by the inverse.
    finish_chance: float = 1.0

    def stamped(self, stamp: Mapping[str, Any] | None) -> Run:
        """This run, given the record that `Watch.stamp` left in the host's log."""
        if not stamp:
            return self
        stopped = bool(stamp["stopped"])
        return evolve(
            self,
            stopped=stopped,
            resolved=None if stopped else self.resolved,
            finish_chance=float(stamp["finish_chance"]),
        )


@frozen
class Skipped:
    """A run that could not be read."""

    path: str
    reason: str


def task_key(task: str) -> str:
    """The name that models know a task by: publishers spell the same task in several ways."""
    return task.strip().removeprefix("terminal-bench/").replace(".", "-")


def first_failure(exit_codes: list[int | None]) -> int | None:
    """The exit code of a step with several calls."""
    known = [code for code in exit_codes if code is not None]
    return next((code for code in known if code), 0) if known else None
