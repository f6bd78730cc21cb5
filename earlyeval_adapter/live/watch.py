"""One live run: feed it steps, get decisions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

from attrs import evolve, frozen

from earlyeval_adapter.live.guard import guard
from earlyeval_adapter.models.base import explain
from earlyeval_adapter.policy.rules import Crossing, Scores
from earlyeval_adapter.policy.view import View
from earlyeval_adapter.usage import Meter

if TYPE_CHECKING:
    from earlyeval_adapter.records import Flag, RunRecord
    from earlyeval_adapter.live.sweep import Sweep
    from earlyeval_adapter.models.file import Model
    from earlyeval_adapter.policy.state import SweepState
    from earlyeval_adapter.schema import Step


@frozen(kw_only=True)
class Decision:
    #: End the run now. Once true, it stays true.
    stop: bool
    #: Steps completed.
    step: int
    #: "success" or "failure" once the run is flagged, whether or not it is stopped.
    verdict: str | None
    #: The scores after this step. None if the run is not being scored.
    success: float | None
    failure: float | None
    policy: str
    model: str
    reason: str


class Watch:
    """Made by `Sweep.watch`. No method raises: after a fault, the run is left to finish."""

    def __init__(self, sweep: Sweep, run: str) -> None:
        self.sweep = sweep
        self.run = run
        #: None when the run is not being watched.
        self.record: RunRecord | None = None
        self._ledger = sweep.monitor.ledger
        self._policy = sweep.monitor.policy.id
        self._scoring = False
        self._meter = Meter("")
        self._empty_steps = 0
        self._scores: list[tuple[float, float]] = []

    def start(self, record: RunRecord, model: Model, prompt: str, state: SweepState) -> None:
        self.record = record
        self._meter = Meter(prompt)
        self._encode = model.predictor.encoder(prompt)
        self._reader = model.predictor.reader(record.task)
        self._look(state)
        self._scoring = True

    def feed(self, step: Step, *, last: bool = False) -> Decision:
        """Judge the run after one more step. `last`: the agent has finished, so it is too late."""
        self._advance([step], judge=not last)
        return self.decision

    def catch_up(self, steps: Sequence[Step]) -> None:
        """Take in the steps that a resumed run made before, without judging them."""
        self._advance(steps, judge=False)

    @property
    def stopped(self) -> bool:
        return self.record is not None and self.record.stopped

    @property
    def decision(self) -> Decision:
        flag, model = self._flag, self.sweep.monitor.model
        scored = self._scores and (self._scoring or self.stopped)
        success, failure = self._scores[-1] if scored else (None, None)
        return Decision(
            stop=self.stopped,
            step=flag.step if flag and self.stopped else self._meter.usage.steps,
            verdict=flag.verdict if flag else None,
            success=success,
            failure=failure,
            policy=self._policy,
            model=model.id if model else "",
            reason=flag.reason if flag else "no flag" if self._scoring else "not being scored",
        )

    def end(self, *, completed: bool = False) -> None:
        """The run is over. `completed`: the agent finished by itself before a stop reached it."""
        if self.record is None:
            return
        with self.guard("end"):
            values = self._progress()
            if completed and self.stopped:
                values |= {"flag": None, "scores": ()}
            self.record = self._ledger.change(self.record.id, ended=True, **values)

    def grade(self, resolved: bool) -> None:
        """End the run with its verifier's result. On a stopped run, that is no outcome."""
        self.end()
        self.sweep.grade(self.run, resolved)

    def stamp(self) -> dict[str, Any]:
        """Our record for the host's own log, so that no reader takes a stop for a failure."""
        decision, flag = self.decision, self._flag
        return {
            "format": 1,
            "sweep": self.sweep.id,
            "run": self.run,
            "stopped": decision.stop,
            "verdict": decision.verdict,
            "step": flag.step if flag else None,
            "finish_chance": flag.finish_chance if flag else 1.0,
            "policy": decision.policy,
            "model": decision.model,
            "reason": decision.reason,
        }

    def guard(self, where: str) -> AbstractContextManager[None]:
        """After a fault in here, a step may be missing, so the run is scored no further."""
        monitor = self.sweep.monitor
        scope = {"launch": monitor.launch, "sweep": self.sweep.id, "run": self.run}
        return guard(monitor.home, where, then=self._stop_scoring, **scope)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    @property
    def _flag(self) -> Flag | None:
        return self.record.flag if self.record else None

    def _stop_scoring(self) -> None:
        self._scoring = False

    def _look(self, state: SweepState) -> None:
        assert self.record
        self._view = View(state, self.record.task)
        if self.record.hold == "warmup" and not self._flag and not state.hold(known=True):
            self.record = self._ledger.change(self.record.id, hold="")

    def _advance(self, steps: Sequence[Step], *, judge: bool) -> None:
        with self.guard("step"):
            before = self._meter.usage.steps
            for step in steps:
                self._meter.add(step)
                self._empty_steps += step.empty
            if not steps or not self._scoring or self.stopped:
                return
            if judge and not self._flag and not self._view.final:
                with self._ledger.connected():
                    if self._view.outdated(state := self.sweep.state()):
                        self._look(state)
            scores = self._view.outlook(self._reader.read(self._encode(steps)), before)
            self._scores += zip(scores.success.tolist(), scores.failure.tolist(), strict=True)
            crossings = list(self._view.trigger.crossings(scores, before))
            # Steps that all arrive empty mean a broken translation, and history alone is no judge.
            if judge and crossings and not self._flag and self._empty_steps <= before:
                self._raise_flag(crossings[0], scores)

    def _raise_flag(self, crossing: Crossing, scores: Scores) -> None:
        assert self.record
        if self.sweep.state().flag(self.record, crossing) is None:
            return  # over budget, found without waiting for the write lock
        drivers = explain(self._reader, scores, 0, crossing.verdict)
        with self._ledger.transaction():
            record = self._ledger.get(self.record.id)
            if record.flag is None and record.outcome is None:
                disabled = self.sweep.monitor.home.disabled
                if flag := self.sweep.state().flag(record, crossing, disabled=disabled):
                    flag = evolve(flag, usage=self._meter.usage, drivers=drivers)
                    values = self._progress() | {"flag": flag, "scores": self._trace()}
                    ended = flag.action == "stop"
                    record = self._ledger.change(record.id, ended=ended, **values)
        # Only now that the transaction is safe on disk may the decision say stop.
        self.record = record

    def _progress(self) -> dict[str, Any]:
        assert self.record
        if self._meter.usage.steps < self.record.usage.steps:
            return {}  # resumed, and not yet as far as it was
        values: dict[str, Any] = {"usage": self._meter.usage, "empty_steps": self._empty_steps}
        return values | {"scores": self._trace()} if self._flag and self._scores else values

    def _trace(self) -> tuple[tuple[float, float], ...]:
        return tuple((round(success, 4), round(failure, 4)) for success, failure in self._scores)
