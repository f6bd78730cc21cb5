"""Chat messages as steps: plain chat completions, and mini-swe-agent's kind, live or saved."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from earlyeval_adapter.schema import Call, Step, first_failure

Message = Mapping[str, Any]

_FENCED = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)
_RETURN_CODE = re.compile(r"\s*<returncode>(-?\d+)</returncode>")
_MARKUP = re.compile(r"<warning>\nThe output of.*?</warning>|</?output(?:_head|_tail)?>", re.DOTALL)
_SUBMIT = re.compile(r"COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT|MINI_SWE_AGENT_FINAL_OUTPUT")
#: Output, exit code, and whether it is an error.
_Result = tuple[str, int | None, bool]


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


def _is_assistant(message: Message) -> bool:
    return message.get("role") == "assistant"


def turns(
    messages: Iterable[Message], is_response: Callable[[Message], bool] = _is_assistant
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


def mini_steps(messages: Iterable[Message]) -> list[Step]:
    """Of mini-swe-agent's `messages`, or a slice of them. The last may still lack its results."""
    said = (message for message in messages if message.get("role") != "exit")
    return [_mini_step(response, replies) for response, replies in turns(said, _is_mini_response)]


def _is_mini_response(message: Message) -> bool:
    return _is_assistant(message) or message.get("object") == "response" or _unparsed(message)


def _unparsed(message: Message) -> bool:
    """2.x keeps only its complaint about a response that it could not parse."""
    return _extra(message).get("interrupt_type") == "FormatError"


def _extra(message: Message) -> Mapping[str, Any]:
    return message.get("extra") or {}


def _mini_step(response: Message, replies: list[Message]) -> Step:
    spent = _spent(response)
    if _unparsed(response):
        thought = text_of(_extra(response).get("model_response"))
        return Step(thought=thought, observation=text_of(response), error=True, **spent)

    # The Responses API keeps its text in `output`.
    text = text_of(response.get("content") or response.get("output"))
    if "actions" in _extra(response):
        commands = [action["command"] for action in _extra(response)["actions"]]
        results = [_result(reply) for reply in replies]
    else:
        commands, results = _fenced(text, replies)
    return Step(
        thought=join([text_of(response.get("reasoning_content")), _FENCED.sub("", text).strip()]),
        calls=[Call("bash", {"command": command}) for command in commands],
        observation=join(output for output, _, _ in results),
        exit_code=first_failure([code for _, code, _ in results]),
        error=any(error for _, _, error in results),
        **spent,
    )


def _result(reply: Message) -> _Result:
    """A 2.x result, from its fields: the text around them depends on the user's template."""
    extra = _extra(reply)
    if "raw_output" not in extra:
        return text_of(reply), None, False
    problem = extra.get("exception_info") or ""
    if problem == "action was not executed":  # how the interactive agent answers a submission
        return "", None, False
    return join([extra["raw_output"], problem]), extra.get("returncode"), bool(problem)


def _fenced(text: str, replies: list[Message]) -> tuple[list[str], list[_Result]]:
    """A 1.x step: exactly one fenced command, and one rendered message in answer."""
    commands = [command.strip() for command in _FENCED.findall(text)]
    answer = text_of(replies[0]) if replies else ""
    if code := _RETURN_CODE.match(answer):
        return commands[:1], [(_MARKUP.sub("", answer[code.end() :]).strip(), int(code[1]), False)]
    if len(commands) != 1:
        return [], [(answer, None, True)]
    if _SUBMIT.search(commands[0]):
        return commands, []  # what follows is the submitted diff, which the agent never sees
    return commands, [(answer, None, answer.startswith("The last command <command>"))]


def _spent(response: Message) -> dict[str, Any]:
    raw = _extra(response).get("response", response)
    usage = (raw.get("usage") if isinstance(raw, Mapping) else None) or {}
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    return {
        "input_tokens": usage.get("prompt_tokens", usage.get("input_tokens")),
        "cached_tokens": details.get("cached_tokens"),
        "output_tokens": usage.get("completion_tokens", usage.get("output_tokens")),
        # Zero means that the model has no price.
        "cost": _extra(response).get("cost") or usage.get("cost") or None,
    }
