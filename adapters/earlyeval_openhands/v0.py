"""OpenHands V0 (`openhands-ai` up to 1.6): judge before each step of the agent."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any

from openhands.controller.agent_controller import AgentController
from openhands.core.schema import AgentState
from openhands.events import EventSource
from openhands.events.action import ChangeAgentStateAction
from openhands.events.observation import AgentThinkObservation
from openhands.events.serialization import event_to_dict

from earlyeval_adapter import Step, Watch
from earlyeval_adapter.hosts import around, launched, require
from earlyeval_openhands.events import STAMP_PREFIX, V0Steps, total_usage
from earlyeval_openhands.instance import HOST, Instance, llm_settings, scope
from earlyeval_openhands.output import is_infrastructure


def hook() -> None:
    require(AgentController, "close", "get_agent_state", tested="openhands-ai 1.6")
    around(AgentController, "__init__", _built)


def _built(build: Callable[..., None], controller: Any, /, *args: Any, **kwargs: Any) -> None:
    build(controller, *args, **kwargs)
    if (owner := scope.get()) != "unwatched" and not controller.is_delegate and launched().watching:
        with launched().guard("attach"):
            _Watcher(controller, owner if isinstance(owner, Instance) else _instance(controller))


def _instance(controller: Any) -> Instance:
    agent, session, monitor = controller.agent, controller.event_stream.sid, launched()
    system = agent.get_system_message()
    config = {
        "agent": agent.name,
        "llm": llm_settings(agent.llm.config),
        "prompt": system and system.content,
        "tools": sorted(tool["function"]["name"] for tool in agent.tools),
        "max_iterations": controller.state.iteration_flag.limit_increase_amount,
    }
    sweep = monitor.sweep(host=HOST, config=config, agent=agent.llm.config.model, graded=False)
    return Instance(sweep, monitor.task or session, session)


class _Watcher:
    """Wraps the agent's step. A subscriber to the events would be a request and a tool too late."""

    def __init__(self, controller: Any, instance: Instance) -> None:
        self._controller = controller
        self._instance = instance
        self._judged = instance.judges_next
        self._watch: Watch | None = None
        self._steps = V0Steps()
        around(controller.agent, "step", self._step)
        around(controller, "close", self._close)

    def _new_steps(self) -> list[Step]:
        history, steps = reversed(self._controller.state.history), self._steps
        new = list(takewhile(lambda event: event.id not in steps.seen, history))
        return [step for event in reversed(new) for step in steps.add(event_to_dict(event))]

    def _step(self, step: Callable[[Any], Any], state: Any) -> Any:
        if not (watch := self._watch):
            past = []  # of a restored session
            with self._instance.sweep.guard("start"):
                past = self._new_steps()
            resume = bool(self._steps.stamp)
            self._watch = watch = self._instance.start(self._steps.prompt, past, resume=resume)
        if self._judged and not watch.faulted:
            with watch.guard("event"):
                said = getattr(state.get_last_user_message(), "content", "").strip()
                for each in self._new_steps():
                    watch.feed(each, last=not each.calls and said == "/exit")
        return ChangeAgentStateAction(AgentState.STOPPED) if watch.stopped else step(state)

    async def _close(self, close: Callable[..., Awaitable[None]], *args: Any, **kw: Any) -> None:
        controller, instance = self._controller, self._instance
        if watch := self._watch:
            with watch.guard("end"):
                instance.spent[controller.id] = total_usage(controller.agent.llm.metrics.get())
                if self._judged and not watch.faulted:
                    for each in (*self._new_steps(), *self._steps.close()):
                        watch.feed(each, last=True)
            with watch.guard("stamp"):
                lost = is_infrastructure(controller.state.last_error)
                instance.end(error=lost and not instance.in_benchmark)
                # Saved histories leave changes of state out, so they would not show the stop. A
                # resumed agent would read the stamp, so there is none unless it bears on the score.
                stamp, over = watch.stamp(), controller.get_agent_state() != AgentState.RUNNING
                if over and (stamp["finish_chance"] < 1 or self._steps.stamp):
                    event = AgentThinkObservation(STAMP_PREFIX + json.dumps(stamp))
                    controller.event_stream.add_event(event, EventSource.ENVIRONMENT)
        await close(*args, **kw)
