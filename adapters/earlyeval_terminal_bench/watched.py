"""One Harbor trial in the ledger, whatever its agent."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from earlyeval_adapter.live.patch import around
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.live.watch import Watch
from earlyeval_adapter.schema import Step
from earlyeval_terminal_bench.saved import STAMP, harbor_run, task_of


class WatchedTrial:
    """The stages of a multi-step task are one run, as they earn one reward."""

    def __init__(self, trial: Any, sweep: Sweep) -> None:
        from harbor.trial.hooks import TrialEvent

        self.trial = trial
        self._sweep = sweep
        self._watch: Watch | None = None
        # A retry has the name of the attempt that it deleted.
        sweep.discard(trial.config.trial_name)
        around(trial, "_sync_agent_output", self._stamp)
        trial.add_hook(TrialEvent.END, self._end)

    @property
    def stopped(self) -> bool:
        return self._watch is not None and self._watch.stopped

    def feed(self, prompt: str, steps: Sequence[Step], *, last: bool) -> None:
        """`last`: the agent is finishing by itself, so a stop would only cost its outcome."""
        watch = self._started(prompt)
        for step in steps:
            watch.feed(step, last=last)

    def guard(self, where: str) -> AbstractContextManager[None]:
        return (self._watch or self._sweep).guard(where)

    def _started(self, prompt: str = "") -> Watch:
        """Started late, for the prompt as the agent's log has it, which is what training read."""
        if self._watch is None:
            result = self.trial.result
            self._watch = self._sweep.watch(
                task_of(result.task_name),
                run=result.trial_name,
                prompt=prompt,
                checksum=result.task_checksum,
            )
        return self._watch

    async def _stamp(self, method: Any, target: Any) -> None:
        # Any earlier, and Harbor would find the context used and skip its tokens and trajectory.
        try:
            await method(target)
        finally:
            with self.guard("stamp"):
                if (context := target.agent_result) is not None:
                    context.metadata = {**(context.metadata or {}), STAMP: self._started().stamp()}

    async def _end(self, event: Any) -> None:
        with self.guard("end"):  # Harbor ends the whole job on an exception here
            result = event.result.model_dump(include={"verifier_result", "reward_valid"})
            if (passed := harbor_run(result, "").resolved) is not None:
                self._started().grade(passed)
            elif self._watch:
                self._watch.end()
