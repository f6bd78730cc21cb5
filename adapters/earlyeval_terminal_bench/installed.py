"""Agents that run in the sandbox: followed through their logs, and stopped by killing them.

Cancelling such an agent is not enough. No signal reaches the container, where it would go on
spending, and on changing files under the verifier.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.live.patch import around
from earlyeval_terminal_bench.saved import read_log
from earlyeval_terminal_bench.steps import ATIF_LOG, MINI_LOG, Log
from earlyeval_terminal_bench.tail import Tail
from earlyeval_terminal_bench.watched import WatchedTrial

_MARK = "EARLYEVAL_AGENT"
# Children inherit the mark, also those that detach. Repeated, in case one forked meanwhile.
_KILL = """for round in 1 2 3 4 5; do
  found=$(grep -lsF {mark} /proc/[0-9]*/environ | cut -d/ -f3)
  [ -n "$found" ] || break
  kill -KILL $found 2>/dev/null
done"""
#: For the kill, and then for the agent's own clean-up, such as copying its logs out.
_GRACE_SECONDS = 60


def watcher(agent: Any, *, streamed: bool) -> Callable[[WatchedTrial], object]:
    from harbor.agents.installed.base import BaseInstalledAgent
    from harbor.agents.installed.mini_swe_agent import MiniSweAgent

    if issubclass(agent, MiniSweAgent):
        return partial(_Follower, name=MINI_LOG, streamed=False)
    if getattr(agent, "live_trajectory", False):
        return partial(_Follower, name=ATIF_LOG, streamed=False)
    never = BaseInstalledAgent.remote_session_logs_dir
    if getattr(agent, "remote_session_logs_dir", never) is never:
        raise SetupError(
            f"the agent {agent.name()} keeps no log that can be read while it runs. These can be "
            "watched: terminus-2, mini-swe-agent, and with --stream claude-code, codex and fx"
        )
    if not streamed:
        raise SetupError(f"the agent {agent.name()} can only be watched with Harbor's --stream")
    return partial(_Follower, name=ATIF_LOG, streamed=True)


class _Follower:
    def __init__(self, watched: WatchedTrial, *, name: str, streamed: bool) -> None:
        self._watched = watched
        self._trial = watched.trial
        self._name = name
        self._streamed = streamed
        self._fed = 0
        self._ran = False
        around(self._trial.agent, "run", self._run)
        around(self._trial, "_sync_agent_output", self._read_the_rest)

    async def _run(self, method: Any, instruction: str, environment: Any, context: Any) -> None:
        if self._watched.stopped:
            return  # in an earlier stage
        if not self._trial.config.agent.resume_trajectory:
            self._fed = 0
        self._ran = True
        mark = uuid.uuid4().hex
        with environment.scoped_exec_env({_MARK: mark}):  # the task takes the scope with it
            agent = asyncio.create_task(
                method(instruction=instruction, environment=environment, context=context)
            )
        try:
            with self._watched.guard("step"):
                tail = Tail(self._trial, self._name, streamed=self._streamed)
                await self._follow(agent, tail)
                if self._watched.stopped:
                    await _kill(agent, environment, mark)
                    await tail.mend()
            if not self._watched.stopped:
                await agent
        finally:
            agent.cancel()  # also passes on Harbor's own time-out
            await asyncio.gather(agent, return_exceptions=True)

    async def _follow(self, agent: asyncio.Task[None], tail: Tail) -> None:
        while not (agent.done() or self._watched.stopped):
            if log := await tail.read():
                self._feed(log, last=log.finished or agent.done())
            if not self._watched.stopped:
                await asyncio.wait([agent], timeout=tail.interval)

    def _feed(self, log: Log, *, last: bool) -> None:
        steps = log.steps[self._fed : -1 if log.partial and not last else None]
        self._fed += len(steps)
        self._watched.feed(log.prompt, steps, last=last)

    async def _read_the_rest(self, method: Any, target: Any) -> None:
        """Harbor has now fetched the whole log, with the steps since we last looked."""
        await method(target)
        ran, self._ran = self._ran, False
        path = self._trial.paths.agent_dir / self._name
        with self._watched.guard("log"):
            if ran and (path.exists() or target.exception_info is None):
                self._feed(await asyncio.to_thread(read_log, path, path.parent), last=True)


async def _kill(agent: asyncio.Task[None], environment: Any, mark: str) -> None:
    # As the agent's user: in a container, even root cannot read another user's environment.
    await environment.exec(_KILL.format(mark=f"{_MARK}={mark}"), timeout_sec=_GRACE_SECONDS)
    await asyncio.wait([agent], timeout=_GRACE_SECONDS)
    if not agent.done():
        raise SetupError("the agent's processes could not be ended; does the sandbox have /proc?")
