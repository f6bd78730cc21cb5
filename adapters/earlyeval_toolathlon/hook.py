"""Attaches to Toolathlon's agent, and skips or ends its loop when told to.

The launcher also copies this into Toolathlon's `configs/`, for containers. Every process there
imports it, and the stdout of one picks docker or podman. So it needs only the standard library,
and prints nothing to stdout.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, partialmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earlyeval_adapter.client import Client, Json, RemoteRun

if TYPE_CHECKING:
    from earlyeval_toolathlon.live import LocalRun

#: In a task's output folder. It names the run and its job, to the host and the container alike.
SIDECAR = "earlyeval.json"
#: Beside the copy of this file, one for each `earlyeval run` that is under way in the checkout.
SERVERS = "server-*.json"
#: Of the states that a resumed sweep does not run again, the one nearest to a stop.
STOPPED = "max_turn_exceeded"
#: The launcher loads its model at the first request, which took over 2 seconds on a busy machine.
_WAIT = 10.0


def activate() -> None:
    """In a container. Toolathlon is still at its imports, so wait until it calls `asyncio.run`."""

    def hook_and_run(*args: Any, **kwargs: Any) -> Any:
        task_agent = getattr(sys.modules.get("utils.roles.task_agent"), "TaskAgent", None)
        # Where the package itself is installed, it watches in process and needs no server.
        if task_agent and not hasattr(task_agent, "_earlyeval"):
            install(task_agent, partial(_connect, servers))
        return run(*args, **kwargs)

    if servers := [json.loads(path.read_bytes()) for path in Path(__file__).parent.glob(SERVERS)]:
        run, asyncio.run = asyncio.run, hook_and_run


def _connect(servers: list[Json], agent: Any) -> _ServedRun | None:
    with suppress(Exception):
        about = describe(agent, [server["launch"] for server in servers])
        start = {"task": about["task_dir"].rpartition("/")[2], "prompt": agent.task_config.task_str}
        clients = (Client(server["url"], server["token"], timeout=_WAIT) for server in servers)
        runs = [_ServedRun(client, about, about["run"], **start) for client in clients]
        # A server takes only the runs of its own launch. One that was silent may yet answer.
        return max((run for run in runs if not run.refused), key=lambda run: run.started)
    print("earlyeval: this run's steps cannot be watched, and it goes on", file=sys.stderr)
    return None


class _ServedRun(RemoteRun):
    @contextmanager
    def guard(self, where: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.refused = True  # a step may be missing, so no more are sent
            name = type(error).__name__
            print(f"earlyeval: fault in {where} ({name}); the run goes on", file=sys.stderr)


def install(task_agent: Any, connect: Callable[[Any], LocalRun | _ServedRun | None]) -> None:
    """Watch each `TaskAgent` through the run that `connect` gives for it."""
    if not hasattr(task_agent, "_earlyeval"):
        # The decoupled loop never calls `run`, and a crash can come before the loop.
        wrappers = {"run": _run, "run_interaction_loop": _loop, "save_results": _save}
        for name, wrapper in wrappers.items():
            setattr(task_agent, name, partialmethod(wrapper, getattr(task_agent, name)))
    task_agent._earlyeval = staticmethod(connect)


def describe(agent: Any, launches: list[str]) -> Json:
    """The sidecar that the scheduler of one of these launches left, or else a new one."""
    task, about = agent.task_config, {}
    sidecar = Path(task.task_root, SIDECAR)
    with suppress(OSError, ValueError):
        about = json.loads(sidecar.read_bytes())
    if about.get("launch") not in launches:
        limits = [task.max_steps_under_single_turn_mode, task.single_turn_mode, task.cn_mode]
        loop = type(agent).__name__
        about = identify(sidecar.parent, task.task_dir, loop, agent.agent_config, limits)
        sidecar.write_text(json.dumps(about))
    return about


def identify(folder: Path, task_dir: str, loop: str, config: Any, limits: list[Any]) -> Json:
    """Prompts and tools belong to the task, so they are left out. The rest may hold keys."""
    task, file = task_dir.rpartition("/")[2], Path(os.getenv("TOOLATHLON_MODEL_PARAMS_FILE", ""))
    params = file.read_text() if file.is_file() else None
    settings = [loop, config.to_dict(), config.generation.reasoning, params, *limits]
    return {
        "task_dir": task_dir,
        "run": folder.name if folder.name.endswith(task) else task,
        "agent": config.model.short_name,
        "config": hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest(),
        "nonce": uuid.uuid4().hex,
    }


def _watcher(agent: Any) -> _Watcher | None:
    if "_earlyeval_watcher" not in vars(agent):
        link = agent._earlyeval(agent)
        agent._earlyeval_watcher = link and _Watcher(agent, link)
    watcher: _Watcher | None = agent._earlyeval_watcher
    return watcher


async def _run(agent: Any, run: Any) -> Any:
    if not ((watcher := _watcher(agent)) and watcher.skip()):
        return await run(agent)
    agent.user_cost, agent.agent_cost = agent.get_cost_summary()
    await agent.save_results()
    return agent.task_status


async def _loop(agent: Any, loop: Any, *args: Any, **kwargs: Any) -> None:
    if watcher := _watcher(agent):
        if watcher.skip():
            return
        watcher.attach()
    await loop(agent, *args, **kwargs)


async def _save(agent: Any, save_results: Any) -> None:
    if watcher := _watcher(agent):
        watcher.end()
    await save_results(agent)


class _Watcher:
    def __init__(self, agent: Any, link: LocalRun | _ServedRun) -> None:
        self._agent, self._link = agent, link
        self._response: Any = None
        # Toolathlon's own counts start again after a context reset.
        self._steps = 0
        self._stopped = False

    def skip(self) -> bool:
        with self._link.guard("skip"):
            if self._link.stopped:
                self._agent.status_manager.update_preprocess("done")
                self._stop()
        return self._stopped

    def attach(self) -> None:
        agent = self._agent

        async def respond(*args: Any, **kwargs: Any) -> Any:
            self._response = response = await get_response(*args, **kwargs)
            with self._link.guard("response"):
                if not any(item.type == "function_call" for item in response.output):
                    self._feed([], last=True)  # the SDK will not call `_after_tools` for it
            return response

        with self._link.guard("attach"):
            get_response, is_over = agent.agent.model.get_response, agent.termination_checker
            agent.agent.model.get_response = respond
            agent.agent.tool_use_behavior = self._after_tools
            # Without this, a simulated user would answer the stop and set the agent going again.
            agent.termination_checker = lambda *args: self._stopped or is_over(*args)

    def end(self) -> None:
        with self._link.guard("end"):
            spent = self._agent.agent_cost
            # Toolathlon forgets some requests, as `read.totals` says. The steps have the tokens.
            cost = spent["total_cost"] if spent["total_requests"] >= self._steps else None
            stamp = self._link.end(completed=not self._stopped, cost=cost or None)
            self._agent.stats["earlyeval"] = stamp

    def _stop(self) -> None:
        self._stopped = True
        # Not successful, so that the verifier passes over the half-done work.
        self._agent.task_status = type(self._agent.task_status).INTERRUPTED
        self._agent.status_manager.update_running(STOPPED)

    async def _after_tools(self, _context: Any, results: list[Any]) -> Any:
        """The only hook that comes between a step's results and the next request."""
        from agents import ToolsToFinalOutputResult

        with self._link.guard("step"):
            cap = self._agent.task_config.max_steps_under_single_turn_mode
            last = self._agent.single_turn_mode and self._steps + 1 == cap
            if self._feed([result.run_item.raw_item for result in results], last=last) and not last:
                self._stop()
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
