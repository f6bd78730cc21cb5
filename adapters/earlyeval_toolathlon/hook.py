"""Attaches to Toolathlon's agent, and ends its loop when told to.

This file is also copied into task containers, so it needs only the standard library.
"""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any, Protocol

Json = dict[str, Any]

#: Written to the task's output folder. It tells the host which run a container's folder holds.
SIDECAR = "earlyeval.json"


class Link(Protocol):
    """One run's way to whatever judges it."""

    def feed(self, step: Json, *, last: bool) -> bool:
        """Whether to stop."""

    def end(self, *, completed: bool) -> Json:
        """The record for the log."""

    def guard(self, where: str) -> AbstractContextManager[None]: ...


def install(task_agent: Any, connect: Callable[[Any], Link | None]) -> None:
    """Watch each `TaskAgent` through the link that `connect` gives for it."""
    installed = hasattr(task_agent, "_earlyeval")
    task_agent._earlyeval = staticmethod(connect)
    if installed:
        return
    # The decoupled loop never calls `run`, but every mode calls this.
    setup_agent = task_agent.setup_agent

    @wraps(setup_agent)
    async def watched(agent: Any) -> None:
        await setup_agent(agent)
        if link := agent._earlyeval(agent):
            with link.guard("attach"):
                _Watcher(agent, link).attach()

    task_agent.setup_agent = watched


def describe(agent: Any) -> Json:
    """Name the run and its agent's configuration, and leave that in the task's output folder."""
    task, root = agent.task_config, Path(agent.task_config.task_root)
    name = task.task_dir.rpartition("/")[2]
    params = Path(os.environ.get("TOOLATHLON_MODEL_PARAMS_FILE", ""))
    # Prompts and tools are left out: they belong to the task. The settings may hold keys.
    settings = [
        type(agent).__name__,
        agent.agent_config.to_dict(),
        agent.agent_config.generation.reasoning,
        params.read_text() if params.is_file() else None,
        task.max_steps_under_single_turn_mode,
        task.single_turn_mode,
        task.cn_mode,
    ]
    about = {
        "task_dir": task.task_dir,
        "run": root.name if root.name.endswith(name) else name,
        "agent": agent.agent_config.model.short_name,
        "config": hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest(),
        "nonce": uuid.uuid4().hex,
    }
    (root / SIDECAR).write_text(json.dumps(about))
    return about


class _Watcher:
    def __init__(self, agent: Any, link: Link) -> None:
        self._agent = agent
        self._link = link
        self._response: Any = None
        # Toolathlon's own counts start again after a context reset.
        self._steps = 0
        self._stopped = False

    def attach(self) -> None:
        agent = self._agent
        get_response, save_results = agent.agent.model.get_response, agent.save_results
        is_over = agent.termination_checker

        async def respond(*args: Any, **kwargs: Any) -> Any:
            self._response = response = await get_response(*args, **kwargs)
            with self._link.guard("response"):
                if not any(item.type == "function_call" for item in response.output):
                    self._feed([], last=True)  # the SDK will not call `_after_tools` for it
            return response

        async def save() -> None:
            with self._link.guard("end"):
                agent.stats["earlyeval"] = self._link.end(completed=not self._stopped)
            await save_results()

        agent.agent.model.get_response = respond
        agent.agent.tool_use_behavior = self._after_tools
        agent.save_results = save
        # Without this, a simulated user would answer the stop and set the agent going again.
        agent.termination_checker = lambda *args: self._stopped or is_over(*args)

    async def _after_tools(self, _context: Any, results: list[Any]) -> Any:
        """The only hook that comes between a step's results and the next request."""
        from agents import ToolsToFinalOutputResult

        agent = self._agent
        with self._link.guard("step"):
            cap = agent.task_config.max_steps_under_single_turn_mode
            last = agent.single_turn_mode and self._steps + 1 == cap
            if self._feed([result.run_item.raw_item for result in results], last=last) and not last:
                self._stopped = True
                # Stopped, but not successful, so that the verifier skips the half-done work.
                agent.task_status = type(agent.task_status).INTERRUPTED
                # Of the states that a resumed sweep leaves alone, the one nearest the truth.
                agent.status_manager.update_running("max_turn_exceeded")
        return ToolsToFinalOutputResult(self._stopped, "Stopped early." if self._stopped else None)

    def _feed(self, results: list[Json], *, last: bool) -> bool:
        self._steps += 1
        usage = self._response.usage
        replies = [{"role": "tool", "content": result["output"]} for result in results]
        step: Json = {"messages": [_message(self._response.output), *replies]}
        if usage.input_tokens:  # zero if the provider reports none
            step["input_tokens"], step["output_tokens"] = usage.input_tokens, usage.output_tokens
            step["cached_tokens"] = getattr(usage, "cached_input_tokens", None)
        return self._link.feed(step, last=last)


def _message(output: list[Any]) -> Json:
    """A model's response, as the assistant message that `traj_log.json` will hold for it."""
    parts = [part for item in output if item.type == "message" for part in item.content]
    thinking = [part.pure_thinking_str for part in parts if part.type == "reasoning_content"]
    return {
        "role": "assistant",
        "content": " ".join(part.text for part in parts if part.type == "output_text"),
        "thinking": thinking[-1] if thinking else None,
        "tool_calls": [
            {"function": {"name": item.name, "arguments": item.arguments}}
            for item in output
            if item.type == "function_call"
        ],
    }
