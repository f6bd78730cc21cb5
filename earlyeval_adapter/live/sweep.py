"""`Sweep` and `Watch`, which hosts call. No method raises: after a fault, the run finishes."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from attrs import asdict, evolve

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.live.guard import Guard
from earlyeval_adapter.protocols import RunSession, SweepSession
from earlyeval_adapter.records import Decision, End, RunRecord, Stamp, Start, stamp_of
from earlyeval_adapter.schema import Run, Step


class Sweep:
    """One job. Made by `Monitor.sweep`, and safe to share between threads."""

    def __init__(
        self, session: SweepSession | None, guard: Guard, *, folder: Path | None, task: str
    ) -> None:
        """`session` is None when nothing is watched. `task` is that of runs that name none."""
        self.folder = folder
        self._session = session
        self._guard = guard
        self._task = task

    @property
    def id(self) -> str:
        return self._session.id if self._session else ""

    def watch(
        self,
        task: str | None = None,
        *,
        run: str | None = None,
        prompt: str = "",
        checksum: str | None = None,
        steps: bool = True,
        resume: bool = False,
        judge: bool = True,
    ) -> Watch:
        """Start a run. If the watch is `stopped` at once, the run is skipped: do not begin it.

        `steps=False` says that no steps will be fed, so the run is judged now or never, and
        `judge=False` that it is too late to skip it. A `run` name that has not ended is resumed,
        and with `resume` so is one that has.
        """
        start = Start(task=str(task or self._task), run=str(run or uuid.uuid4().hex), prompt=prompt)
        return self.start(evolve(start, checksum=checksum, steps=steps, resume=resume, judge=judge))

    def start(self, start: Start) -> Watch:
        session, guard = None, evolve(self._guard, run=start.run)
        with guard("start"):
            Run(
                task=start.task, run=start.run, prompt=start.prompt, checksum=start.checksum
            ).check()
            session = self._session.start(start) if self._session else None
        return Watch(session, guard, start)

    def grade(self, run: str, resolved: bool, *, error: bool = False) -> None:
        """Give the latest run of that name its result, as `Watch.grade` does."""
        with self.guard("grade"):
            if self._session:
                self._session.grade(str(run), _outcome(resolved), error=error)

    def discard(self, run: str) -> None:
        """The host threw this run away. The task's next run takes its attempt and its draw."""
        with self.guard("discard"):
            if self._session:
                self._session.discard(str(run))

    def records(self, run: str | None = None) -> list[RunRecord]:
        """This folder's runs in start order, or only the latest of that name."""
        with self.guard("records"):
            return self._session.records(run) if self._session else []
        return []

    def record(self, run: str) -> RunRecord | None:
        return next(iter(self.records(run)), None)

    def guard(self, where: str) -> AbstractContextManager[None]:
        return self._guard(where)


class Watch:
    """One run. Made by `Sweep.watch`. Feed it from one thread at a time."""

    def __init__(self, session: RunSession | None, guard: Guard, start: Start) -> None:
        self.run = start.run
        self.task = start.task
        #: There was a fault inside `guard`, so a step may be missing and none is judged.
        self.faulted = False
        self._session = session
        self._guard = guard
        self._end = End()
        self._began = time.monotonic()
        self._seconds: float | None = None

    @property
    def decision(self) -> Decision:
        return self._session.decision if self._session else Decision()

    @property
    def stopped(self) -> bool:
        return self.decision.stop

    def begin(self, prompt: str) -> None:
        """The agent starts now, on a prompt that was not known when the watch was made."""
        self._began = time.monotonic()
        with self.guard("start"):
            if self._session:
                self._session.begin(prompt)

    def feed(self, step: Step, *, last: bool = False) -> Decision:
        """Judge the run after one more step. `last`: the agent has finished, so it is too late."""
        self._advance([step], judge=not last)
        # It is going on, even if it had ended a turn or met an outage.
        self._seconds, self._end = None, evolve(self._end, error=False)
        return self.decision

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Take in the steps that a resumed run made before, without judging them."""
        self._advance(steps, judge=False)

    def end(
        self,
        *,
        completed: bool = False,
        error: bool = False,
        cost: float | None = None,
        seconds: float | None = None,
        input_tokens: int | None = None,
        cached_tokens: int | None = None,
        output_tokens: int | None = None,
    ) -> None:
        """The run is over. The amounts are the host's own totals. It may be called again.

        `completed`: the agent finished by itself before a stop reached it. `error`: the run was
        lost to infrastructure, and unless it is graded, it is left out of the score.
        """
        with self._guard("end"):
            self._seconds = self._seconds or self._elapsed()
            given = End(
                cost=cost,
                seconds=seconds,
                input_tokens=input_tokens,
                cached_tokens=cached_tokens,
                output_tokens=output_tokens,
            )
            totals = asdict(given, filter=lambda _, value: not isinstance(value, bool | None))
            end = evolve(self._end, completed=completed, error=error or self._end.error)
            with self._guard("totals"):  # an impossible amount must not cost the run its end
                Run(task="", run="", **totals).check()
                end = evolve(end, **totals)
            self._end = end
            if self._session:
                self._session.end(evolve(end, seconds=end.seconds or self._seconds))

    def grade(self, resolved: bool, *, error: bool = False) -> None:
        """End the run with its verifier's result. On a stopped run, that is no outcome.

        `error`: the run was lost to infrastructure, and the host counts it all the same.
        """
        self.end()
        with self._guard("grade"):
            if self._session:
                self._session.grade(_outcome(resolved), error=error)

    def stamp(self) -> Stamp:
        """Our record for the host's own log, so that no reader takes a stop for a failure."""
        if self._session:
            return self._session.stamp
        return stamp_of(Start(task=self.task, run=self.run).unrecorded(), Decision())

    def guard(self, where: str) -> AbstractContextManager[None]:
        """Wrap the translation of steps in this."""
        return self._guard(where, then=self._stop_scoring)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # An interrupted run has not ended, so that a resume goes on with it.
        if kind is None or issubclass(kind, Exception):
            self.end()

    def _advance(self, steps: Sequence[Step], *, judge: bool) -> None:
        with self.guard("step"):
            if self._session:
                for step in steps:
                    self._session.advance(step, judge=judge)

    def _stop_scoring(self) -> None:
        self.faulted = True
        if self._session:
            self._session.stop_scoring()

    def _elapsed(self) -> float | None:
        """No agent ends within a second. Such a run was recorded afterwards, or never began."""
        seconds = time.monotonic() - self._began
        return seconds if seconds >= 1 else None


def _outcome(resolved: object) -> bool:
    """As a truth value, a verifier's None would be a failure and its "false" a pass."""
    if resolved not in (True, False):
        raise SetupError(f"an outcome is true or false, not this {type(resolved).__name__}")
    return bool(resolved)
