"""OpenHands V0 (`openhands-ai` up to 1.6): judge before each step of the agent."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import Any

from openhands.controller.agent_controller import AgentController
from openhands.core.schema import AgentState
from openhands.events import EventSource
from openhands.events.action import ChangeAgentStateAction
from openhands.events.observation import AgentThinkObservation
from openhands.events.serialization import event_to_dict

from earlyeval_adapter import Monitor, Step, Watch
from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.live.patch import around, require
from earlyeval_openhands.events import STAMP_PREFIX, V0Steps
from earlyeval_openhands.host import HOST, Slot, llm_settings, scope


def hook() -> None:
    require(AgentController, "close", "get_agent_state", tested="openhands-ai 1.6")
    around(AgentController, "__init__", _built)


def _built(build: Callable[..., None], controller: Any, /, *args: Any, **kwargs: Any) -> None:
    build(controller, *args, **kwargs)
    slot, monitor = scope.get(), launched()
    if not slot or controller.is_delegate or not monitor.watching:
        return
    with monitor.guard("attach"):
        if isinstance(slot, Slot):
            slot.sweep.discard(slot.run)  # the scripts start again after a crash
            slot.watch = None
        _Watcher(controller, slot if isinstance(slot, Slot) else _slot(controller, monitor))


def _slot(controller: Any, monitor: Monitor) -> Slot:
    agent, session = controller.agent, controller.event_stream.sid
    system = agent.get_system_message()
    config = {
        "agent": agent.name,
        "llm": llm_settings(agent.llm.config),
        "prompt": system and system.content,
        "tools": sorted(tool["function"]["name"] for tool in agent.tools),
        "max_iterations": controller.state.iteration_flag.limit_increase_amount,
    }
    sweep = monitor.sweep(host=HOST, config=config, agent=agent.llm.config.model, graded=False)
    return Slot(sweep, monitor.task or session, session)


class _Watcher:
    """A subscriber to the event stream would be a request and a tool too late."""

    def __init__(self, controller: Any, slot: Slot) -> None:
        self._controller = controller
        self._slot = slot
        self._steps = V0Steps()
        self._faulted = False
        self._past = self._new_steps()  # of a restored session
        around(controller.agent, "step", self._step)
        around(controller, "close", self._close)

    def _new_steps(self) -> list[Step]:
        new = []
        for event in reversed(self._controller.state.history):
            if event.id in self._steps.seen:
                break
            new.append(event_to_dict(event))
        return [step for event in reversed(new) for step in self._steps.add(event)]

    def _step(self, step: Callable[[Any], Any], state: Any) -> Any:
        if not self._faulted:
            self._faulted = True  # unless the end of this block is reached
            with (self._slot.watch or self._slot.sweep).guard("event"):
                steps = self._new_steps()
                watch = self._slot.watch or self._start()
                for each in steps:
                    watch.feed(each, last=not each.calls and _told_to_exit(state))
                self._faulted = False
        if self._slot.watch and self._slot.watch.stopped:
            return ChangeAgentStateAction(AgentState.STOPPED)
        return step(state)

    def _start(self) -> Watch:
        watch = self._slot.start(self._steps.prompt)
        watch.catch_up(self._past)
        return watch

    async def _close(self, close: Callable[..., Awaitable[None]], *args: Any, **kw: Any) -> None:
        if watch := self._slot.watch:
            with watch.guard("end"):
                if not self._faulted:
                    watch.catch_up([*self._new_steps(), *self._steps.close()])
            watch.end()
            with watch.guard("stamp"):
                self._note(self._slot.stamp(watch))
        await close(*args, **kw)

    def _note(self, note: dict[str, Any]) -> None:
        """Saved histories leave changes of state out, so they would not show the stop."""
        # A resumed agent would read the note, so there is none unless it changes the score.
        matters = note["stopped"] or note["finish_chance"] < 1
        if matters and self._controller.get_agent_state() != AgentState.RUNNING:
            event = AgentThinkObservation(STAMP_PREFIX + json.dumps(note))
            self._controller.event_stream.add_event(event, EventSource.ENVIRONMENT)


def _told_to_exit(state: Any) -> bool:
    message = state.get_last_user_message()
    return bool(message and message.content.strip() == "/exit")
