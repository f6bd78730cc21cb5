"""Chat-completions messages as steps. Several hosts log a run this way."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from earlyeval_adapter.schema import Call, Step

Message = Mapping[str, Any]


def text_of(content: Any) -> str:
    """The text of a string, a content part or a list of parts. Images and nulls have none."""
    if isinstance(content, str):
        return content
    if isinstance(content, Mapping):
        return text_of(content.get("text") or content.get("content"))
    if isinstance(content, list | tuple):
        return join(map(text_of, content))
    return ""


def join(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def call_of(tool: str | None, arguments: Any) -> Call:
    """A call whose arguments may still be a model's JSON text, valid or not."""
    if isinstance(arguments, str):
        try:
            parsed = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            parsed = None
        arguments = parsed if isinstance(parsed, dict) else arguments
    if not isinstance(arguments, Mapping):
        arguments = {} if arguments is None else {"raw": arguments}
    return Call(str(tool or ""), arguments)


def prompt_of(messages: Iterable[Message]) -> str:
    """The first thing that the user said."""
    return next((text_of(m.get("content")) for m in messages if m.get("role") == "user"), "")


def is_assistant(message: Message) -> bool:
    return message.get("role") == "assistant"


def turns(
    messages: Iterable[Message], is_response: Callable[[Message], bool] = is_assistant
) -> list[tuple[Message, list[Message]]]:
    """Each response of the model, with the messages that answer it."""
    found: list[tuple[Message, list[Message]]] = []
    for message in messages:
        if is_response(message):
            found.append((message, []))
        elif found:
            found[-1][1].append(message)
    return found


def step_of(response: Message, replies: Iterable[Message]) -> Step:
    functions = (call["function"] for call in response.get("tool_calls") or ())
    parts = ("reasoning_content", "thinking", "content")
    return Step(
        thought=join(text_of(response.get(part)) for part in parts),
        calls=[call_of(function.get("name"), function.get("arguments")) for function in functions],
        observation=join(text_of(reply.get("content")) for reply in replies),
    )
