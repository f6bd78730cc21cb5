"""Tool results. ATIF has no field for an exit code, so each scaffold puts it in the text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from attrs import evolve

from earlyeval_adapter.runs.chat import join, text_of
from earlyeval_adapter.schema import Step, first_failure

# Anchored, so that a code which the command itself printed is not taken for its own.
_CODE_FIRST = re.compile(
    r'(?:<returncode>|\{\s*"returncode": |\(?exit[ _]code[ =]|Exit code:? )(-?\d{1,9})\b'
)
_CODE_LAST = re.compile(r"(?:\(exit_code=|exited with code )(-?\d{1,9})[).]\s*\Z")
_REJECTED = (
    "Previous response had parsing errors",  # Terminus
    "Please always provide EXACTLY ONE action",  # mini-swe-agent
    "Format error:",
)


class Result(NamedTuple):
    text: str
    exit_code: int | None
    error: bool


def result_of(content: Any, extra: Mapping[str, Any] | None = None) -> Result:
    """One tool result, given the `extra` that ATIF keeps beside it."""
    text, extra = text_of(content), extra or {}
    if text.startswith('{"type": "text"'):  # Claude Code's MCP results
        text = _unwrapped(text, "text")
    code = extra.get("exec_exit_code")
    if match := _CODE_FIRST.match(text) or _CODE_LAST.search(text[-64:]):
        code = int(match[1])
    if match and '"returncode"' in match[0]:  # mini-swe-agent 2
        text = _unwrapped(text, "output", "output_head", "output_tail", "exception_info")
    marked = extra.get("is_error") or extra.get("tool_result_is_error")
    error = marked or extra.get("exec_status") == "error" or text.startswith(_REJECTED)
    return Result(text, code if isinstance(code, int) else None, bool(error))


def answered(step: Step, results: Iterable[Result]) -> Step:
    """`step`, with these results added to those that it has."""
    every = [Result(step.observation, step.exit_code, step.error), *results]
    return evolve(
        step,
        observation=join(result.text for result in every),
        exit_code=first_failure([result.exit_code for result in every]),
        error=any(result.error for result in every),
    )


def _unwrapped(text: str, *keys: str) -> str:
    """Output that was logged as JSON, with its line breaks back. Cut-off JSON stays as it is."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(text)
        return join(text_of(fields.get(key)) for key in keys)
    return text
