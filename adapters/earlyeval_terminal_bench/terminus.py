"""Terminus-2 under Harbor: judged before each model request, and stopped by leaving its loop.

The agent then returns normally. Harbor retries a trial that raised, and leaves a cancelled one out
of its mean, where stopping likely failures would raise the score.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from earlyeval_adapter.live.patch import around, require
from earlyeval_terminal_bench.host import TESTED, Stop
from earlyeval_terminal_bench.steps import log_of
from earlyeval_terminal_bench.watched import WatchedTrial

# Summarising comes first in a step and makes three requests, but it can be switched off.
_GATES = ("_check_proactive_summarization", "_handle_llm_interaction")
_BULK = {"metrics": {"prompt_token_ids", "completion_token_ids", "logprobs"}}


def watcher(agent: type) -> Callable[[WatchedTrial], object]:
    require(agent, "_run_agent_loop", *_GATES, tested=TESTED)
    return _Gate


class _Gate:
    def __init__(self, watched: WatchedTrial) -> None:
        self._watched = watched
        self._agent = watched.trial.agent
        self._entries: list[Any] = []
        self._read = 0
        around(self._agent, "_run_agent_loop", self._loop)
        for name in _GATES:
            around(self._agent, name, self._before_request)

    async def _loop(self, method: Any, *args: Any, **kwargs: Any) -> None:
        try:
            await method(*args, **kwargs)
        except Stop:
            self._agent._n_episodes -= 1  # it had counted the episode that we refused
        finally:
            self._catch_up(ended=True)

    async def _before_request(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        self._catch_up(ended=False)
        if self._watched.stopped:
            raise Stop
        return await method(*args, **kwargs)

    def _catch_up(self, *, ended: bool) -> None:
        """From memory, because the file is not written after a reply that cannot be parsed."""
        with self._watched.guard("step"):
            if self._entries is not self._agent._trajectory_steps:  # a new stage, or a summary
                self._entries, self._read = self._agent._trajectory_steps, 0
            new = [entry.model_dump(exclude=_BULK) for entry in self._entries[self._read :]]
            self._read += len(new)
            # Terminus says twice that it is done, and must not be stopped in between.
            last = ended or self._agent._pending_completion
            log = log_of({"steps": new})
            self._watched.feed(log.prompt, log.steps, last=last)
