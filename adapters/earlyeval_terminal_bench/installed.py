"""Agents that run in the sandbox: followed through their logs, and stopped by killing them.

Cancelling such an agent is not enough. No signal reaches the container, where it would go on
spending, and on changing files under the verifier.
"""

from __future__ import annotations

import asyncio
import json
import shlex
import uuid
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from earlyeval_adapter.hosts import SetupError, around
from earlyeval_adapter.runs.files import MAX_BYTES
from earlyeval_terminal_bench.saved import read_log
from earlyeval_terminal_bench.steps import ATIF_LOG, MINI_LOG, Log, log_of

if TYPE_CHECKING:
    from earlyeval_terminal_bench.plugin import WatchedTrial

_MARK = "EARLYEVAL_AGENT"
# Children inherit the mark, also those that detach. Repeated, in case one forked meanwhile.
_KILL = """for round in 1 2 3 4 5; do
  found=$(grep -lsF {mark} /proc/[0-9]*/environ | cut -d/ -f3)
  [ -n "$found" ] || break
  kill -KILL $found 2>/dev/null
done"""
#: For a command of ours, and for a killed agent's own clean-up, such as copying its logs out.
_GRACE_SECONDS = 60
#: These agents rewrite their whole log at each step, so a longer log is read less often. Parsing
#: a megabyte takes about 10 ms, so a trial takes about 1% of a core however long its log is.
BYTES_PER_SECOND = 2**20


def log_follower(agent: Any, *, streamed: bool) -> partial[_Installed] | None:
    """None if the agent keeps no log that can be read while it runs."""
    from harbor.agents.installed.base import BaseInstalledAgent as Base
    from harbor.agents.installed.mini_swe_agent import MiniSweAgent

    if issubclass(agent, MiniSweAgent):
        return partial(_Installed, name=MINI_LOG, streamed=False)
    if getattr(agent, "live_trajectory", False):
        return partial(_Installed, name=ATIF_LOG, streamed=False)
    # Harbor streams the sessions of some agents that it cannot convert.
    if streamed and issubclass(agent, Base):
        needed = ("remote_session_logs_dir", "convert_trajectory")
        if all(getattr(agent, name) is not getattr(Base, name) for name in needed):
            return partial(_Installed, name=ATIF_LOG, streamed=True)
    return None


class _Installed:
    def __init__(self, watched: WatchedTrial, *, name: str, streamed: bool) -> None:
        self._watched = watched
        self._watch = watched.watch
        self._trial = watched.trial
        self._name = name
        self._streamed = streamed
        self._fed = 0
        self._ran = False
        around(self._trial.agent, "run", self._run)
        around(self._trial, "_sync_agent_output", self._read_the_rest)

    async def _run(self, method: Any, instruction: str, environment: Any, context: Any) -> None:
        if self._watch.stopped:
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
            with self._watch.guard("step"):
                tail = Tail(self._trial, self._name, streamed=self._streamed)
                await self._follow(agent, tail)
                if self._watch.stopped:
                    await _kill(agent, environment, mark)
                    await tail.mend()
            if not self._watch.stopped:
                await agent
        finally:
            agent.cancel()  # also passes on Harbor's own time-out
            await asyncio.gather(agent, return_exceptions=True)

    async def _follow(self, agent: asyncio.Task[None], tail: Tail) -> None:
        """Until there is a verdict. A run has only one, so an audit needs no more looks."""
        while not (agent.done() or self._watch.decision.verdict):
            await asyncio.wait([agent], timeout=tail.pause)
            if log := await tail.read():
                self._feed(log, last=log.finished or agent.done())

    def _feed(self, log: Log, *, last: bool) -> None:
        steps = log.steps[self._fed : -1 if log.partial and not last else None]
        self._fed += len(steps)
        self._watched.feed(log.prompt, steps, last=last)

    async def _read_the_rest(self, method: Any, target: Any) -> None:
        """Harbor has now fetched the whole log, with the steps since we last looked."""
        await method(target)
        ran, self._ran = self._ran, False
        path = self._trial.paths.agent_dir / self._name
        with self._watch.guard("log"):
            if ran and (path.exists() or target.exception_info is None):
                self._feed(await asyncio.to_thread(read_log, path, path.parent), last=True)


async def _kill(agent: asyncio.Task[None], environment: Any, mark: str) -> None:
    # As the agent's user: in a container, even root cannot read another user's environment.
    await environment.exec(_KILL.format(mark=f"{_MARK}={mark}"), timeout_sec=_GRACE_SECONDS)
    await asyncio.wait([agent], timeout=_GRACE_SECONDS)
    if not agent.done():
        raise SetupError("the agent's processes could not be ended; does the sandbox have /proc?")


class Tail:
    """A log that an agent is still writing, on this machine or inside the sandbox."""

    def __init__(self, trial: Any, name: str, *, streamed: bool) -> None:
        self._environment = trial.agent_environment
        self._remote = trial.agent.environment_logs_dir / name
        self._local: Path | None = None
        self._streamed = streamed
        if streamed and trial.result.step_results:
            self._local = trial.paths.step_agent_dir(trial.result.step_results[-1].step_name) / name
        elif streamed or self._environment.is_path_mounted(
            self._remote.parent, trial.paths.agent_dir
        ):
            self._local = trial.paths.agent_dir / name
        #: Seconds until the next look. One into the sandbox costs a command there.
        self.pause = self._least_pause = 0.1 if self._local else 1.0
        self._whole = b""
        self._torn = False

    async def read(self) -> Log | None:
        """The log, if it has changed and is not in the middle of being written."""
        try:
            size, data = await (
                self._read_local(self._local) if self._local else self._read_remote()
            )
        except Exception:  # each kind of sandbox has its own errors, and the next look may work
            return None
        self.pause = max(self._least_pause, len(data) / BYTES_PER_SECOND)
        if size > MAX_BYTES:
            raise SetupError(f"{self._remote}: too large to follow")
        if size == len(self._whole):
            return None
        try:
            # In a thread, since all of a job's trials share one event loop.
            document = await asyncio.to_thread(json.loads, data)
        except ValueError:
            self._torn = True
            return None
        self._whole, self._torn = data, False
        return await asyncio.to_thread(log_of, document)

    async def mend(self) -> None:
        """An agent that was killed as it rewrote its log gets the last whole version back."""
        await self.read()
        if self._torn and not self._streamed:
            with TemporaryDirectory() as folder:
                (copy := Path(folder, self._remote.name)).write_bytes(self._whole)
                await self._environment.upload_file(copy, str(self._remote))

    async def _read_local(self, path: Path) -> tuple[int, bytes]:
        # The sandbox can write here, so a link could lead to any file of this machine.
        size = path.stat().st_size if path.is_file() and not path.is_symlink() else 0
        if size in (0, len(self._whole)) or size > MAX_BYTES:
            return size, b""
        data = await asyncio.to_thread(path.read_bytes)
        return len(data), data

    async def _read_remote(self) -> tuple[int, bytes]:
        path = shlex.quote(str(self._remote))
        command = (
            f"size=$([ -f {path} ] && wc -c < {path} || echo 0); echo $size; "
            f"[ $size -eq {len(self._whole)} -o $size -gt {MAX_BYTES} ] || cat {path}"
        )
        done = await self._environment.exec(command, timeout_sec=_GRACE_SECONDS)
        size, _, text = done.stdout.partition("\n")
        return int(size), text.encode()
