"""The one shape that every host's events and logs are turned into."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from attrs import evolve, field, frozen

#: How deep a call's arguments may nest.
MAX_DEPTH = 100
#: Beyond any real count of tokens, cost or exit code, and small enough that sums stay exact.
_MAX_NUMBER = 1e12
#: A prefix that names a dataset whose task ids are unique without it, with any owner and version.
#: Other prefixes stay, since they may be all that tells two tasks apart: HumanEval/1 and MBPP/1,
#: python/bowling and rust/bowling, or SWT-bench's tasks and SWE-bench's.
_DATASET = re.compile(
    r"^(?:(?:[\w-]+/)?(?:terminal[-_ ]?bench|tb(?:ench|\d|\b)|swe[-_ ]?bench|toolathlon"
    r"|finalpool|gaia)[^/:]*[/:]+)+(?=.*[a-z])"
)


@frozen
class Call:
    """One tool call, under the host's own names."""

    tool: str
    arguments: Mapping[str, Any] = field(factory=dict)


@frozen(kw_only=True)
class Step:
    """One model response with the results of all its tool calls."""

    thought: str = ""
    calls: tuple[Call, ...] = field(default=(), converter=tuple[Call, ...])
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

    def check(self) -> None:
        """Readers copy values from logs as they find them. Raise if one cannot be right."""
        _check_fields(self)
        for call in self.calls:
            _check_fields(call)
            if not isinstance(call.arguments, Mapping):
                raise ValueError("a call's arguments are not an object")
            if _deeper(call.arguments, MAX_DEPTH):
                raise ValueError(f"a call's arguments nest deeper than the limit of {MAX_DEPTH}")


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
    #: The dataset's name, where the log says. Two benchmarks may use the same task ids.
    benchmark: str = ""
    #: The host's digest of the task's definition.
    checksum: str | None = None
    #: The host's own totals for the whole run. They outrank the sums of its steps.
    cost: float | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    #: How many steps it took, where the steps themselves are not at hand.
    step_count: int | None = None
    #: It was lost to infrastructure. `resolved` is then False if the host counts it as a failure,
    #: and None if the host leaves it out of the score.
    error: bool = False
    #: We ended this run, so it has no outcome.
    stopped: bool = False
    #: The chance that the policy gave it of finishing. Training weighs it by the inverse.
    finish_chance: float = 1.0
    #: Its predicted chance of passing, when that was drawn.
    chance: float | None = None
    #: For the user: what the reader did not understand or had to assume. It is not saved.
    note: str = ""

    def stamped(self, stamp: Mapping[str, Any] | None) -> Run:
        """This run, given the record that `Watch.stamp` left in the host's log."""
        if not stamp:
            return self
        stopped = boolean(stamp["stopped"])
        run = evolve(self, finish_chance=float(stamp["finish_chance"]), chance=stamp.get("chance"))
        return evolve(run, stopped=stopped, resolved=None if stopped else self.resolved)

    def check(self) -> None:
        _check_fields(self)
        if not (0 < self.finish_chance <= 1 or (self.finish_chance == 0 and self.resolved is None)):
            raise ValueError(f"finish_chance must be above 0 and at most 1: {self.finish_chance}")
        for step in self.steps:
            step.check()


@frozen
class Skipped:
    """A run or file that was left out of a sweep, and why."""

    path: str
    reason: str


@lru_cache(maxsize=2**16)
def task_key(task: str) -> str:
    """The identity of a task, which publishers spell in several ways."""
    return _DATASET.sub("", task.strip().casefold().replace(".", "-"))


def boolean(value: Any) -> bool:
    """`bool("false")` is true, and a label misread that way would be a wrong score."""
    if value not in (True, False):
        raise ValueError(f"expected true or false, not {value!r:.40}")
    return bool(value)


def first_failure(exit_codes: list[int | None]) -> int | None:
    """The exit code of a step with several calls."""
    known = [code for code in exit_codes if code is not None]
    return next((code for code in known if code), 0) if known else None


def _check_fields(record: Call | Step | Run) -> None:
    """Texts and numbers must be what their annotations say."""
    for name, kind in type(record).__annotations__.items():
        if (value := getattr(record, name)) is None and kind.endswith("None"):
            continue
        if kind.startswith("str") and not isinstance(value, str):
            raise ValueError(f"{name} is not text")
        if kind.startswith(("int", "float")):
            least = -_MAX_NUMBER if name == "exit_code" else 0
            sound = isinstance(value, int | float) and least <= value <= _MAX_NUMBER
            if not sound or isinstance(value, bool) or (kind.startswith("int") and value % 1):
                raise ValueError(f"{name} is not a possible value")


def _deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(_deeper(item, levels - 1) for item in inner)
