"""One run, as the hooks for every generation of OpenHands see it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal

from attrs import Factory, define

if TYPE_CHECKING:
    from earlyeval_adapter import Step, Sweep, Watch

HOST = "openhands"

# Not keys, endpoints or time-outs, which change from one day of a job to the next.
_LLM_SETTINGS = (
    *("model", "temperature", "top_p", "top_k", "reasoning_effort", "extended_thinking_budget"),
    *("max_input_tokens", "max_output_tokens", "native_tool_calling"),
)
_TOTALS = ("cost", "seconds", "input_tokens", "cached_tokens", "output_tokens")


@define
class Instance:
    """A conversation on its own, or a benchmark's instance with a conversation for each try."""

    sweep: Sweep
    task: str
    run: str
    #: Then the runner's hook stamps the row, and says whether it was an error.
    in_benchmark: bool = False
    #: Whether steps are judged. An ACP agent's cannot be seen, and a critic's retry is too late.
    steps: bool = True
    watch: Watch | None = None
    #: The host's totals for each conversation.
    spent: dict[str, Any] = Factory(dict)
    #: Ends the latest conversation.
    close: Callable[[], None] = lambda: None

    @property
    def judges_next(self) -> bool:
        """Only the first try that takes a step is judged, so a retry keeps the run's draw."""
        return self.steps and not (self.watch and self.watch.decision.step)

    def start(self, prompt: str = "", past: Sequence[Step] = (), *, resume: bool = False) -> Watch:
        """Draw the run, if that is still to do. With `past` steps, it is too late to skip it."""
        if self.watch is None:
            self.watch = self.sweep.watch(
                self.task,
                run=self.run,
                prompt=prompt,
                steps=self.steps,
                resume=resume or bool(past),
                judge=not past,
            )
            self.watch.catch_up(past)
        elif prompt and self.judges_next:
            self.watch.begin(prompt)
        return self.watch

    def end(self, *, completed: bool = False, error: bool = False) -> None:
        parts = self.spent.values()
        totals: Any = {key: sum(part.get(key) or 0 for part in parts) or None for key in _TOTALS}
        self.start().end(completed=completed, error=error, **totals)


#: What a new agent belongs to. An agent built inside another's run is "unwatched".
Scope = Instance | Literal["script", "unwatched"]
scope: ContextVar[Scope] = ContextVar("earlyeval_openhands", default="script")


@contextmanager
def within(value: Scope) -> Iterator[None]:
    token = scope.set(value)
    try:
        yield
    finally:
        scope.reset(token)


def llm_settings(llm: Any) -> dict[str, object]:
    return {name: getattr(llm, name, None) for name in _LLM_SETTINGS}
