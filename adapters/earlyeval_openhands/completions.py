"""Completion logs: a file for each model request, holding the conversation up to it."""

from __future__ import annotations

import re
from pathlib import Path

from attrs import evolve

from earlyeval_adapter.runs import chat
from earlyeval_adapter.runs.files import read_json
from earlyeval_adapter.schema import Step, first_failure
from earlyeval_openhands.events import bare, response_usage

_EXIT_CODE = re.compile(r"\[(?:The c|C)ommand (?:completed|finished) with exit code (\d+)\.?\]")
_TIME = re.compile(r"\d{10}\.\d+")


def read_completions(folder: Path) -> tuple[str, tuple[Step, ...]]:
    """The prompt and steps of the last attempt in this folder.

    The newest file would do, but for usage and for the steps that a condenser has dropped.
    """
    prompt = ""
    steps: list[Step] = []
    for path in sorted(folder.glob("*.json"), key=lambda path: _TIME.findall(path.name)):
        log = read_json(path)
        # Without native tool calls, `messages` opens with a demonstration.
        messages = log.get("fncall_messages") or log["messages"]
        if messages[0]["role"] != "system":  # the condenser's request
            continue
        history = [_step(*turn) for turn in chat.turns(messages)]
        known = _index(history[-1], steps) if history else None
        if known is None:
            prompt, steps = chat.prompt_of(messages), history
        else:
            seen = history[-1]
            steps[known:] = [
                evolve(steps[known], observation=seen.observation, exit_code=seen.exit_code)
            ]
        response = log.get("fncall_response") or log["response"]
        step = _step(response["choices"][0]["message"], [])
        steps.append(evolve(step, cost=log.get("cost") or None, **response_usage(response)))
    if not steps:
        raise ValueError("holds no completion log of an agent")
    return prompt, tuple(steps)


def _step(response: chat.Message, replies: list[chat.Message]) -> Step:
    results = [reply for reply in replies if reply["role"] == "tool"]
    step = chat.step_of(response, results)
    found = (_EXIT_CODE.findall(chat.text_of(result.get("content"))) for result in results)
    codes: list[int | None] = [int(matches[-1]) for matches in found if matches]
    return evolve(step, calls=map(bare, step.calls), exit_code=first_failure(codes))


def _index(wanted: Step, steps: list[Step]) -> int | None:
    """Where the same response last stands in `steps`."""
    for index in reversed(range(len(steps))):
        step = steps[index]
        if step.calls == wanted.calls and (step.calls or step.thought.endswith(wanted.thought)):
            return index
    return None
