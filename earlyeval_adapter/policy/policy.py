"""The policy: a frozen, versioned set of values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

from attrs import Attribute, asdict, field, frozen

from earlyeval_adapter.records import VERDICTS, Verdict
from earlyeval_adapter.text import digest

FORMAT = 1
#: Keys added since the first release, with their defaults. At its default such a key is no part of
#: a policy's id, so adding one changes no id.
_LATER_KEYS = {"no_steps": "judge"}
#: These say what is done with a flag, not which runs are flagged in a given direction.
_NOT_THE_RULE = ("name", "version", "description", "heads", "enforce", "salt")

Validator = Callable[[Any, "Attribute[Any]", Any], None]


def _must_be(wanted: str, test: Callable[[Any], bool]) -> Validator:
    def validate(_: Any, attribute: Attribute[Any], value: Any) -> None:
        if not test(value):
            raise ValueError(f"{attribute.name} must be {wanted}, not {value!r}")

    return validate


def _whole(least: int) -> Validator:
    return _must_be(f"a whole number from {least}", lambda v: type(v) is int and v >= least)


def _one_of(*words: str) -> Any:
    """The first is the default."""
    wanted = " or ".join(f'"{word}"' for word in words)
    return field(default=words[0], validator=_must_be(wanted, lambda value: value in words))


def _number(default: float | None, most: float = 1) -> Any:
    def fits(value: Any) -> bool:
        return value is default or (type(value) is float and 0 <= value <= most)

    # 1 and 1.0 are one value, and must give one id.
    return field(
        default=default,
        converter=lambda value: float(value) if type(value) is int else value,
        validator=_must_be(f"a number from 0 to {most}", fits),
    )


def _heads(heads: Any) -> tuple[Verdict, ...]:
    listed = [heads] if isinstance(heads, str) else heads
    if not isinstance(listed, list | tuple) or any(head not in VERDICTS for head in listed):
        raise ValueError(f'heads must be a list of "success" and "failure", not {heads!r}')
    return tuple(verdict for verdict in VERDICTS if verdict in listed)


_text = _must_be("text", lambda value: isinstance(value, str))


@frozen(kw_only=True, slots=False)
class Policy:
    """Which runs to stop, and when. docs/policies.md explains each value."""

    name: str = field(validator=_text)
    version: int = field(default=1, validator=_whole(0))
    description: str = field(default="", validator=_text)
    heads: tuple[Verdict, ...] = field(default=("failure",), converter=_heads)
    min_step: int = field(default=3, validator=_whole(0))
    consecutive: int = field(default=1, validator=_whole(1))
    dual_hit: Literal["abstain", "larger-margin"] = _one_of("abstain", "larger-margin")
    spend: float | None = _number(None)
    budget: float | None = _number(None, most=100)
    success_threshold: float | None = _number(None)
    failure_threshold: float | None = _number(None)
    enforce: float = _number(0.2)
    warmup: int = field(default=20, validator=_whole(0))
    unknown_tasks: Literal["finish", "judge"] = _one_of("finish", "judge")
    no_steps: Literal["judge", "finish"] = _one_of("judge", "finish")
    max_stop_error: float = _number(0.1)
    salt: int = field(default=0, validator=_whole(0))

    def __attrs_post_init__(self) -> None:
        if not 0 < self.max_stop_error < 1:
            raise ValueError(f"max_stop_error must lie between 0 and 1, not {self.max_stop_error}")
        if self.spend == 0:
            raise ValueError("spend must be above 0, or no run would finish")
        thresholds = self.success_threshold is not None or self.failure_threshold is not None
        if (self.spend is not None) + (self.budget is not None) + thresholds > 1:
            raise ValueError("give only one of spend, budget and thresholds")
        if not thresholds:
            if self.spend is None and self.budget is None:
                object.__setattr__(self, "budget", 1.0)
        elif missing := [head for head in self.heads if self.threshold(head) is None]:
            raise ValueError(f"the {missing[0]} head needs {missing[0]}_threshold")

    @property
    def reads_steps(self) -> bool:
        """False if every run is decided before it starts."""
        return not (self.spend and self.min_step == 0)

    def threshold(self, head: Verdict) -> float | None:
        return self.success_threshold if head == "success" else self.failure_threshold

    def values(self) -> dict[str, Any]:
        """As a policy file would hold them."""
        return {key: value for key, value in asdict(self).items() if value != _LATER_KEYS.get(key)}

    @cached_property
    def id(self) -> str:
        """Name, version and a digest of the values, so an edit cannot pass for the original."""
        return f"{self.name}@{self.version}+{digest(self.values() | {'description': ''})[:8]}"

    @cached_property
    def rule(self) -> str:
        """A digest that shadow, canary and full use share, so that they can share their audits."""
        return digest(self.values() | dict.fromkeys(_NOT_THE_RULE))[:8]
