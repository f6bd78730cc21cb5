"""Harbor's trajectory format, ATIF, as steps: live and saved, in any version.

Harbor's own models refuse files that older releases and other tools wrote, so they are not used.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from earlyeval_adapter.runs.chat import call_of, join, text_of
from earlyeval_adapter.schema import Call, Step
from earlyeval_terminal_bench.feedback import Result, answered, result_of
from earlyeval_terminal_bench.replies import reply_step

#: One item of ATIF's `steps`: a prompt, a response, or only a result.
Entry = Mapping[str, Any]


def prompt_of(entries: Iterable[Entry]) -> str:
    return next((text_of(e.get("message")) for e in entries if e.get("source") == "user"), "")


def steps_of(entries: Iterable[Entry]) -> list[Step]:
    steps: list[Step] = []
    for entry in entries:
        if entry["source"] != "agent" or entry.get("is_copied_context"):
            continue
        if not _only_results(entry):
            steps.append(answered(_response(entry), _results(entry)))
        elif steps:
            steps[-1] = answered(steps[-1], _results(entry))
    return steps


def awaits_results(entries: Sequence[Entry]) -> bool:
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
    role = (entry.get("extra") or {}).get("openclaw_role")
    return role == "toolResult" or entry.get("llm_call_count") == 0


def _response(entry: Entry) -> Step:
    message = text_of(entry.get("message"))
    step = Step(thought=message, calls=[_call(call) for call in entry.get("tool_calls") or ()])
    if not step.calls and (results := _results(entry)) and not results[0].error:
        step = reply_step(message)  # Terminus with `raw_content`
    reasoning = text_of(entry.get("reasoning_content"))

    metrics = entry.get("metrics") or {}
    prompt, cached, output = (
        _count(metrics.get(f"{kind}_tokens")) for kind in ("prompt", "cached", "completion")
    )
    total = (metrics.get("extra") or {}).get("total_tokens")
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
    return [
        result_of(result.get("content"), result.get("extra") or entry.get("extra"))
        for result in (entry.get("observation") or {}).get("results") or ()
    ]


def _count(tokens: Any) -> int | None:
    return int(tokens) if isinstance(tokens, int | float) and tokens >= 0 else None
