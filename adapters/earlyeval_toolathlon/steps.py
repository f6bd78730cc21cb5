"""Toolathlon's chat messages as steps. Saved logs and live runs both come through here."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import evolve

from earlyeval_adapter.runs import chat
from earlyeval_adapter.schema import Step, first_failure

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


def step_of(response: chat.Message, replies: Iterable[chat.Message]) -> Step:
    step = chat.step_of(response, ())
    results = [_unwrap(chat.text_of(r.get("content"))) for r in replies if r["role"] == "tool"]
    return evolve(
        step,
        calls=[evolve(call, tool=tool_name(call.tool)) for call in step.calls],
        observation=chat.join(results),
        exit_code=first_failure([_return_code(result) for result in results]),
        error=any(_ERROR.match(result) for result in results),
    )


def translate(event: Mapping[str, Any]) -> Step:
    """A live step: the messages that the log will hold for it, and the tokens that it will not."""
    response, *replies = event["messages"]
    replies = [reply | {"content": _ends(chat.text_of(reply.get("content")))} for reply in replies]
    keys = ("input_tokens", "cached_tokens", "output_tokens")
    counts: dict[str, Any] = {key: int(event[key]) for key in keys if event.get(key) is not None}
    return evolve(step_of(response, replies), **counts)


def tool_name(name: str) -> str:
    """One name for `local-claim_done`, `local_claim_done` and the gateway's `gw_` form."""
    return name.replace("-", "_").removeprefix("gw_")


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
