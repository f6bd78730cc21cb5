"""Terminus replies, for the logs that keep them as the model wrote them."""

from __future__ import annotations

import json
import re

from earlyeval_adapter.runs.chat import call_of, join, text_of
from earlyeval_adapter.schema import Call, Step

_THOUGHTS = ("analysis", "plan", "state_analysis", "explanation")
_XML_TAG = re.compile(r"<(analysis|plan|keystrokes|task_complete)\b[^<>]*>")
# Harbor's names for the two things that Terminus can do.
_TYPE, _DONE = "bash_command", Call("mark_task_complete")


def reply_step(reply: str) -> Step:
    """A reply in either of Terminus's formats. Any other text is only a thought."""
    return _from_json(reply) or _from_xml(reply) or Step(thought=reply)


def _from_json(reply: str) -> Step | None:
    try:
        fields, _ = json.JSONDecoder().raw_decode(reply, reply.index("{"))
        calls = [call_of(_TYPE, command) for command in fields["commands"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    done = fields.get("task_complete") or fields.get("is_task_complete")
    return Step(
        thought=join(text_of(fields.get(key)) for key in _THOUGHTS),
        calls=[*calls, _DONE] if done else calls,
    )


def _from_xml(reply: str) -> Step | None:
    if "<response>" not in reply:
        return None
    # Keystrokes are not escaped, so this is not XML that a parser would take.
    parts = _XML_TAG.split(reply)
    thoughts, calls = [], []
    for tag, rest in zip(parts[1::2], parts[2::2], strict=True):
        text = rest.partition(f"</{tag}>")[0]
        if tag == "keystrokes":
            calls.append(Call(_TYPE, {"keystrokes": text}))
        elif tag != "task_complete":
            thoughts.append(text.strip())
        elif text.strip().lower() == "true":
            calls.append(_DONE)
    return Step(thought=join(thoughts), calls=calls)
