"""The policy: a frozen, versioned set of values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import Attribute, asdict, field, frozen

from earlyeval_adapter.text import digest

FORMAT = 1
VERDICTS = ("success", "failure")

Validator = Callable[[Any, "Attribute[Any]", Any], None]


def _must_be(wanted: str, test: Callable[[Any], bool]) -> Validator:
    def validate(_: Any, attribute: Attribute[Any], value: Any) -> None:
        if not test(value):
            raise ValueError(f"{attribute.name} must be {wanted}, not {value!r}")

    return validate


def _whole(least: int) -> Validator:
    return _must_be(f"a whole number from {least}", lambda v: type(v) is int and v >= least)


def _one_of(*words: str) -> Validator:
    return _must_be(" or ".join(f'"{word}"' for word in words), lambda v: v in words)


def _number(default: float | None, most: float = 1) -> Any:
    def fits(value: Any) -> bool:
        return value is default or (type(value) is float and 0 <= value <= most)

    # 1 and 1.0 are one value, and must give one id.
    return field(
        default=default,
        converter=lambda value: float(value) if type(value) is int else value,
        validator=_must_be(f"a number from 0 to {most}", fits),
    )


def _heads(heads: Any) -> tuple[str, ...]:
    listed = [heads] if isinstance(heads, str) else heads
    if not isinstance(listed, list | tuple) or any(head not in VERDICTS for head in listed):
        raise ValueError(f'heads must be a list of "success" and "failure", not {heads!r}')
    return tuple(verdict for verdict in VERDICTS if verdict in listed)


_text = _must_be("text", lambda value: isinstance(value, str))


@frozen(kw_only=True)
class Policy:
    """When to flag a run, and which flags to act on. docs/policies.md explains each value."""

    name: str = field(validator=_text)
    version: int = field(default=1, validator=_whole(0))
    description: str = field(default="", validator=_text)
    heads: tuple[str, ...] = field(default=("failure",), converter=_heads)
    min_step: int = field(default=3, validator=_whole(0))
    consecutive: int = field(default=1, validator=_whole(1))
    dual_hit: str = field(default="abstain", validator=_one_of("abstain", "larger-margin"))
    budget: float | None = _number(None, most=100)
    success_threshold: float | None = _number(None)
    failure_threshold: float | None = _number(None)
    enforce: float = _number(0.2)
    warmup: int = field(default=20, validator=_whole(0))
    unknown_tasks: str = field(default="finish", validator=_one_of("finish", "judge"))
    max_stop_error: float = _number(0.1)
    salt: int = field(default=0, validator=_whole(0))

    def __attrs_post_init__(self) -> None:
        if not 0 < self.max_stop_error < 1:
            raise ValueError(f"max_stop_error must lie between 0 and 1, not {self.max_stop_error}")
        if self.success_threshold is None and self.failure_threshold is None:
            if self.budget is None:
                object.__setattr__(self, "budget", 1.0)
        elif self.budget is not None:
            raise ValueError("give either budget or thresholds, not both")
        elif missing := [head for head in self.heads if self.threshold(head) is None]:
            raise ValueError(f"the {missing[0]} head needs {missing[0]}_threshold")

    def threshold(self, head: str) -> float | None:
        return self.success_threshold if head == "success" else self.failure_threshold

    def values(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    @property
    def id(self) -> str:
        """Name, version and a digest of the values, so an edit cannot pass for the original."""
        return f"{self.name}@{self.version}+{digest(self.values() | {'description': ''})[:8]}"
