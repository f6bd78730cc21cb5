"""A conversation that runs in this process."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earlyeval_adapter.live.patch import around
from earlyeval_openhands.events import usage_by_response
from earlyeval_openhands.host import within
from earlyeval_openhands.logs import STAMP_FILE
from earlyeval_openhands.watcher import Watcher

if TYPE_CHECKING:
    from earlyeval_adapter import Watch


class LocalWatcher(Watcher):
    NEEDS = ("_on_event", "_base_callback", "arun")

    def _listen(self) -> None:
        # The SDK takes callbacks only in its constructor. It calls the first of these, which it
        # builds anew from the second when hooks or plugins are loaded.
        around(self._conversation, "_on_event", self._callback)
        around(self._conversation, "_base_callback", self._callback)
        around(self._conversation, "arun", self._arun)
        _tell_of_steps(self._conversation.agent.__class__)

    def _callback(self, others: Callable[[Any], None], event: Any) -> None:
        others(event)
        self._on_event(event)

    def _arrived(self, event: Any) -> list[Any]:
        if getattr(event, "llm_response_id", None):
            metrics = self._conversation.agent.llm.metrics
            priced = len(metrics.costs) == len(metrics.token_usages)
            used = [usage.model_dump() for usage in metrics.token_usages[-1:]]
            costs = [cost.model_dump() for cost in metrics.costs[-1:] if priced]
            self._steps.usage |= usage_by_response({"token_usages": used, "costs": costs})
        return [event]

    def _stepped(self) -> None:
        """No event says that a response whose calls were all invalid has no more to come."""
        if (draft := self._steps.draft) and draft.calls and not draft.waiting:
            self._judge(self._steps.close)

    def _halt(self) -> None:
        # Not `interrupt()`, which can hang concurrent `arun()` loops on SDK 1.34.
        self._conversation.pause()

    def _show_finished(self) -> None:
        with self._conversation.state as state:
            state.execution_status = type(state.execution_status).FINISHED

    async def _arun(self, arun: Callable[[], Awaitable[None]]) -> None:
        if not self.active:
            await arun()
        elif self._may_run():
            try:
                with within(False):
                    await arun()
            finally:
                self._returned()

    def _end(self, watch: Watch) -> None:
        super()._end(watch)
        with watch.guard("stamp"):
            folder = self._conversation.state.persistence_dir
            if watch.sweep.monitor.watching and folder and Path(folder).is_dir():
                Path(folder, STAMP_FILE).write_text(json.dumps(self._slot.stamp(watch)))


@cache
def _tell_of_steps(agent_class: type) -> None:
    """On the class, because agents are frozen, and shared between conversations."""

    def stepped(conversation: Any) -> None:
        if watcher := getattr(conversation, "_earlyeval", None):
            watcher._stepped()

    def step(original: Any, agent: Any, conversation: Any, *args: Any, **kwargs: Any) -> None:
        original(agent, conversation, *args, **kwargs)
        stepped(conversation)

    async def astep(original: Any, agent: Any, conversation: Any, *args: Any, **kw: Any) -> None:
        await original(agent, conversation, *args, **kw)
        stepped(conversation)

    around(agent_class, "step", step)
    around(agent_class, "astep", astep)
