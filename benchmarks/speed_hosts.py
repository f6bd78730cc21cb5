"""Real steps in the form in which each host hands them over live, and the adapter's way back.

Saved logs have another form than live events, so the corpus cannot be fed to a watcher as it is.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from attrs import frozen

from earlyeval_adapter import Step
from earlyeval_adapter.runs import chat
from earlyeval_openhands.events import SdkSteps, Steps, V0Steps
from earlyeval_terminal_bench import steps as atif
from earlyeval_toolathlon.read import translate

Events = list[dict[str, Any]]
Translator = Callable[[Events], list[Step]]


@frozen
class Host:
    name: str
    #: In the corpus.
    sweep: str
    model: str
    #: The events of a step, given its number.
    events: Callable[[Step, int], Events]
    #: Makes the translator of one run.
    translator: Callable[[], Translator]


def _chat(step: Step) -> dict[str, Any]:
    calls = [
        {"id": str(i), "function": {"name": call.tool, "arguments": json.dumps(call.arguments)}}
        for i, call in enumerate(step.calls)
    ]
    return {"role": "assistant", "content": step.thought, "tool_calls": calls}


def _results(step: Step) -> list[str]:
    """One for each call. A step keeps them joined, so the first gets all the text."""
    return ["" if index else step.observation for index in range(len(step.calls))]


def _sdk(step: Step, number: int) -> Events:
    actions, results = [], []
    for call, text in zip(_chat(step)["tool_calls"], _results(step), strict=True):
        actions.append(
            {
                "id": f"action-{number}-{call['id']}",
                "kind": "ActionEvent",
                "llm_response_id": str(number),
                "thought": [{"text": step.thought}],
                "tool_name": call["function"]["name"],
                "tool_call": call["function"],
                "tool_call_id": call["id"],
                "action": {},
            }
        )
        results.append(
            {
                "id": f"result-{number}-{call['id']}",
                "kind": "ObservationEvent",
                "tool_call_id": call["id"],
                "observation": {"content": [{"text": text}], "exit_code": step.exit_code},
            }
        )
    message = {"kind": "MessageEvent", "llm_message": {"content": [{"text": step.thought}]}}
    return actions + results or [message | {"source": source} for source in ("agent", "user")]


def _v0(step: Step, number: int) -> Events:
    message, events = _chat(step), []
    for call, text in zip(message["tool_calls"], _results(step), strict=True):
        about = {
            "model_response": {"id": str(number), "choices": [{"message": message}]},
            "tool_call_id": call["id"],
            "total_calls_in_response": len(step.calls),
        }
        id, extras = f"{number}-{call['id']}", {"exit_code": step.exit_code}
        events += [
            {"id": id, "source": "agent", "action": "run", "args": {}, "tool_call_metadata": about},
            {"observation": "run", "cause": id, "content": text, "extras": extras},
        ]
    said = {"action": "message", "args": {"content": step.thought}}
    return events or [said | {"source": source} for source in ("agent", "user")]


def _event_by_event(kind: type[Steps]) -> Callable[[], Translator]:
    def translator() -> Translator:
        steps = kind()
        return lambda events: [step for event in events for step in steps.add(event)]

    return translator


def _terminus(step: Step, _: int) -> Events:
    calls = [{"function_name": call.tool, "arguments": call.arguments} for call in step.calls]
    seen = {"results": [{"content": step.observation}]}
    return [{"source": "agent", "message": step.thought, "tool_calls": calls, "observation": seen}]


def _toolathlon(step: Step, _: int) -> Events:
    wrapped = (json.dumps({"type": "text", "text": text}) for text in _results(step))
    return [_chat(step), *({"role": "tool", "content": text} for text in wrapped)]


def _mini(step: Step, _: int) -> Events:
    extras = ({"raw_output": text, "returncode": step.exit_code} for text in _results(step))
    response = _chat(step) | {"extra": {"actions": [call.arguments for call in step.calls]}}
    return [response, *({"role": "tool", "extra": extra} for extra in extras)]


_OPENHANDS = "swe-bench/openhands_claude-3.5-sonnet", "swe-bench-verified"
HOSTS = (
    Host("OpenHands SDK", *_OPENHANDS, _sdk, _event_by_event(SdkSteps)),
    Host("OpenHands V0", *_OPENHANDS, _v0, _event_by_event(V0Steps)),
    Host(
        "Terminal-Bench",
        "terminal-bench/mini-swe-agent_deepseek-v4-flash",
        "terminal-bench-2",
        _terminus,
        lambda: atif.steps_of,
    ),
    Host(
        "Toolathlon",
        "toolathlon/claude-4-sonnet",
        "toolathlon",
        _toolathlon,
        lambda: lambda messages: [translate({"messages": messages})],
    ),
    Host(
        "mini-swe-agent",
        "swe-bench/mini_gemini-3-pro",
        "swe-bench-verified",
        _mini,
        lambda: chat.mini_steps,
    ),
)
