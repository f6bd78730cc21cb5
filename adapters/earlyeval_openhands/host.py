"""What the hooks for each generation of OpenHands have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from attrs import define

if TYPE_CHECKING:
    from earlyeval_adapter import Sweep, Watch

HOST = "openhands"

# Not keys, endpoints or time-outs, which change from one day of a sweep to the next.
_LLM_SETTINGS = (
    "model",
    "temperature",
    "top_p",
    "top_k",
    "reasoning_effort",
    "extended_thinking_budget",
    "max_input_tokens",
    "max_output_tokens",
    "native_tool_calling",
)


@define
class Slot:
    """A benchmark's instance. The first agent to start in it is its run."""

    sweep: Sweep
    task: str
    run: str
    watch: Watch | None = None
    #: Set by whatever took the slot. Ends the run's record.
    close: Callable[[], None] | None = None

    def start(self, prompt: str = "") -> Watch:
        self.watch = self.sweep.watch(self.task, run=self.run, prompt=prompt)
        return self.watch

    def finish(self) -> dict[str, Any]:
        """The stamp for its row. An instance that failed to start counts in the score too."""
        if self.close:
            self.close()
        watch = self.watch or self.start()
        watch.end()
        return self.stamp(watch)

    def stamp(self, watch: Watch) -> dict[str, Any]:
        return {**watch.stamp(), "task": self.task or self.sweep.monitor.task}


#: What a new agent is part of: a benchmark's instance, nothing (True), or else something that is
#: not to be watched (False), such as another agent's run or a critic's retry.
scope: ContextVar[Slot | bool] = ContextVar("earlyeval_openhands", default=True)


@contextmanager
def within(value: Slot | bool) -> Iterator[None]:
    token = scope.set(value)
    try:
        yield
    finally:
        scope.reset(token)


def llm_settings(llm: Any) -> dict[str, Any]:
    return {name: getattr(llm, name, None) for name in _LLM_SETTINGS}
