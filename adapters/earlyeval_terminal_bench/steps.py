"""Agents' logs as steps. Live and saved runs both come through here.

Harbor's own models of its trajectory format, ATIF, refuse files that older releases and other
tools wrote, so they are not used.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from attrs import evolve, field, frozen

from earlyeval_adapter.runs import chat
from earlyeval_adapter.runs.chat import call_of, join, text_of
from earlyeval_adapter.schema import Call, Step, first_failure

ATIF_LOG = "trajectory.json"
MINI_LOG = "mini-swe-agent.trajectory.json"

#: One item of ATIF's `steps`: a prompt, a response, or only a result.
Entry = Mapping[str, Any]

# ATIF has no field for an exit code, so each agent puts it in the text. The patterns are anchored,
# so that a code which the command itself printed is not taken for its own.
_CODE_FIRST = re.compile(
    r'(?:<returncode>|\{\s*"returncode": |\(?exit[ _]code[ =]|Exit code:? '
    r"|(?:(?:Command|Chunk ID|Wall time): .*\n)+Process exited with code )(-?\d{1,9})\b"
)
_CODE_LAST = re.compile(
    r'(?:\(exit_code=|exited with code |finished with exit code |"metadata": ?\{"exit_code": ?)'
    r"(-?\d{1,9})(?:[).\]]|[^{}]*\}\})\s*\Z"
)
_REJECTED = (
    "Previous response had parsing errors",  # Terminus
    "Please always provide EXACTLY ONE action",  # mini-swe-agent
    "Format error:",
)
# What Codex tells the model before the task, in the user's name.
_PREAMBLE = re.compile(r"\s*(# AGENTS\.md|<[\w -]+>)")

_THOUGHTS = ("analysis", "plan", "state_analysis", "explanation")
_XML_TAG = re.compile(r"<(analysis|plan|keystrokes|task_complete)\b[^<>]*>")
# Harbor's names for the two things that Terminus can do.
_TYPE, _DONE = "bash_command", Call("mark_task_complete")


@frozen
class Log:
    prompt: str
    steps: list[Step]
    #: The last step may yet get more results.
    partial: bool = False
    #: The log itself says that the agent is done.
    finished: bool = False
    #: ATIF's `final_metrics`.
    totals: Mapping[str, Any] = field(factory=dict)


class Result(NamedTuple):
    text: str
    exit_code: int | None
    error: bool


def log_of(document: Any) -> Log:
    fields = document if isinstance(document, dict) else {"messages": document}
    messages = fields.get("messages") or []
    if messages and fields.keys() & {"info", "trajectory_format"}:  # mini-swe-agent
        finished = bool(fields.get("info", {}).get("exit_status"))  # it saves only whole steps
        return Log(chat.prompt_of(messages), chat.mini_steps(messages), finished=finished)
    if document == [] or any("role" in message for message in messages):
        steps = [
            answered(chat.step_of(response, []), (result_of(r.get("content")) for r in replies))
            for response, replies in chat.turns(messages)
        ]
        return Log(chat.prompt_of(messages), steps)
    if "steps" not in fields:
        raise ValueError("its log is neither ATIF, which has 'steps', nor chat messages")
    # A sub-agent's work is one call of its parent. Claude Code logs it before that call's result.
    entries = [entry for entry in document["steps"] if not _extra(entry).get("is_sidechain")]
    totals = document.get("final_metrics") or {}
    return Log(_prompt(entries), steps_of(entries), _awaits_results(entries), totals=totals)


def steps_of(entries: Iterable[Entry]) -> list[Step]:
    steps: list[Step] = []
    # Until a log shows that it uses ATIF's own fields, results are in the user's turns.
    structured = False
    for entry in entries:
        if entry.get("is_copied_context"):
            continue
        if entry["source"] == "agent":
            results = _results(entry)
            structured = structured or bool(results)
            if not _only_results(entry):
                step = _response(entry, results)
                if steps and _continues(steps[-1], entry, step):
                    first = steps.pop()
                    thought = join([first.thought, step.thought])
                    step = evolve(first, thought=thought, calls=first.calls + step.calls)
                steps.append(step)
        elif entry["source"] == "user" and not structured:
            results = _results(entry) or [result_of(entry.get("message"))]
        else:
            continue
        if steps:
            steps[-1] = answered(steps[-1], results)
    return steps


def result_of(content: Any, extra: Mapping[str, Any] | None = None) -> Result:
    """One tool result, given the `extra` that ATIF keeps beside it."""
    text, extra = text_of(content), extra or {}
    if text.startswith('{"type": "text"'):  # Claude Code's MCP results
        text = _unwrapped(text, "text")
    # OpenClaw, and releases of Codex that kept the code out of the text.
    metadata = extra.get("tool_metadata") or extra.get("metadata")
    code = metadata.get("exit_code") if isinstance(metadata, dict) else None
    code = extra.get("exec_exit_code", code)
    if match := _CODE_FIRST.match(text) or _CODE_LAST.search(text[-100:]):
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


def reply_step(reply: str) -> Step:
    """A reply in either of Terminus's formats. Any other text is only a thought."""
    return _from_json(reply) or _from_xml(reply) or Step(thought=reply)


def count_of(tokens: Any) -> int | None:
    return int(tokens) if isinstance(tokens, int | float) and tokens >= 0 else None


def _extra(entry: Entry) -> Mapping[str, Any]:
    return entry.get("extra") or {}


def _prompt(entries: Iterable[Entry]) -> str:
    opening = takewhile(lambda entry: entry["source"] != "agent", entries)
    said = [text_of(entry.get("message")) for entry in opening if entry["source"] == "user"]
    return next((text for text in said if not _PREAMBLE.match(text)), said[-1] if said else "")


def _awaits_results(entries: Sequence[Entry]) -> bool:
    """Whether the last response of a log that is still growing may get more results."""
    results = 0
    for entry in reversed(entries):
        if entry["source"] == "agent":
            results += len(_results(entry))
            if not _only_results(entry):
                return results < max(1, len(entry.get("tool_calls") or ()))
    return False


def _only_results(entry: Entry) -> bool:
    """No model was asked. OpenClaw writes each tool result as an agent step of its own."""
    return _extra(entry).get("openclaw_role") == "toolResult" or entry.get("llm_call_count") == 0


def _continues(previous: Step, entry: Entry, step: Step) -> bool:
    """Older Harbor wrote each block of a Claude Code response as a step, with no new usage."""
    is_claude_code = "is_sidechain" in _extra(entry)
    same_request = step.input_tokens in (None, previous.input_tokens)
    return is_claude_code and same_request and bool(previous.input_tokens)


def _response(entry: Entry, results: Sequence[Result]) -> Step:
    message = text_of(entry.get("message"))
    step = Step(thought=message, calls=[_call(call) for call in entry.get("tool_calls") or ()])
    if not step.calls and not (results and results[0].error):
        step = reply_step(message)  # Terminus with `raw_content`
    reasoning = text_of(entry.get("reasoning_content"))

    metrics = entry.get("metrics") or {}
    prompt, cached, output = (
        count_of(metrics.get(f"{kind}_tokens")) for kind in ("prompt", "cached", "completion")
    )
    total = _extra(metrics).get("total_tokens")
    if prompt is not None and cached and total == prompt + cached + (output or 0):
        prompt += cached  # ATIF counts the cached part in the prompt, but OpenClaw does not.
    cost = float(metrics.get("cost_usd") or 0)
    return evolve(
        step,
        # Some converters copy the message, or part of it, into the reasoning.
        thought=step.thought if reasoning in message else join([reasoning, step.thought]),
        input_tokens=prompt,
        cached_tokens=cached,
        output_tokens=output,
        cost=cost if cost > 0 else None,  # a model with no known price costs 0
    )


def _call(call: Mapping[str, Any]) -> Call:
    found = call_of(call.get("function_name"), call.get("arguments"))
    # Converters that imitate Terminus write other tools as the keystrokes "[tool] {arguments}".
    typed, prefix = found.arguments.get("keystrokes"), f"[{found.tool}] "
    if isinstance(typed, str) and typed.startswith(prefix):
        return call_of(found.tool, typed.removeprefix(prefix))
    return found


def _results(entry: Entry) -> list[Result]:
    by_call = _extra(entry).get("tool_call_details") or {}  # Codex
    return [
        result_of(
            result.get("content"),
            _extra(result) or by_call.get(result.get("source_call_id")) or _extra(entry),
        )
        for result in (entry.get("observation") or {}).get("results") or ()
    ]


def _unwrapped(text: str, *keys: str) -> str:
    """Output that was logged as JSON, with its line breaks back. Cut-off JSON stays as it is."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(text)
        return join(text_of(fields.get(key)) for key in keys)
    return text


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
