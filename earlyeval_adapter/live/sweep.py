"""One live sweep, kept in step with the ledger that its other processes also write."""

from __future__ import annotations

import time
import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import evolve

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.live.guard import guard, log
from earlyeval_adapter.live.watch import Watch
from earlyeval_adapter.policy.state import SweepState

if TYPE_CHECKING:
    from earlyeval_adapter.live.monitor import Monitor
    from earlyeval_adapter.models.file import Model


class Sweep:
    """Made by `Monitor.sweep`. Safe to share between threads; no method raises inside a run."""

    def __init__(self, monitor: Monitor, about: SweepRecord, job: str, folder: Path | None) -> None:
        self.monitor = monitor
        self.id = about.id
        self.name = about.name
        self.job = job
        self.folder = folder
        self._state = monitor.model and SweepState(monitor.policy, monitor.model.predictor)
        self._about = about
        self._saved = False
        self._revision = 0
        self._said: set[str] = set()

    def open(self, *, graded: bool) -> None:
        if self.monitor.model is None:
            return
        with self.guard("ledger"):
            self._save(self.monitor.model)
            state = self.state()
            if not graded and state.hold(known=True):
                self._say_ungraded(state)
            if self.monitor.home.disabled:
                self._say("stopping is disabled. `earlyeval enable` turns it on")

    def watch(
        self,
        task: str | None = None,
        *,
        run: str | None = None,
        prompt: str = "",
        checksum: str | None = None,
    ) -> Watch:
        """Start watching a run. A `run` name that the sweep already has resumes that record."""
        watch = Watch(self, run or uuid.uuid4().hex)
        if (model := self.monitor.model) is None:
            return watch
        ledger, task = self.monitor.ledger, str(task or self.monitor.task or "")
        with watch.guard("start"), ledger.connected():
            self._save(model)
            state = self.state()
            status = model.task_status(task, checksum)
            with ledger.transaction():
                record = ledger.run(self.id, self.job, watch.run) or ledger.add(
                    RunRecord(
                        id=0,
                        attempt=0,
                        sweep=self.id,
                        run=watch.run,
                        task=task,
                        job=self.job,
                        folder=str(self.folder or ""),
                        policy=self.monitor.policy.id,
                        model=model.id,
                        started=time.time(),
                        task_status=status,
                        hold=state.hold(known=status == "known"),
                    )
                )
                record = ledger.change(record.id, launch=self.monitor.launch)
            watch.start(record, model, prompt, state)
            if record.hold == "unknown-task":
                self._say(
                    f"the model has not seen task {task!r}, or this version of it, so such runs "
                    "finish. Add full runs with `earlyeval train --from`, or name it with --task",
                    topic="unknown",
                )
            elif (
                record.hold == "warmup" and state.ended - state.outcomes >= 2 * state.policy.warmup
            ):
                self._say_ungraded(state)
        return watch

    def grade(self, run: str, resolved: bool) -> None:
        """Give a run its verifier's result. On a stopped run, that is only a partial mark."""
        with self.guard("grade"):
            # As a truth value, a verifier's None would be a failure and its "false" a pass.
            if resolved not in (True, False):
                raise SetupError(f"an outcome is true or false, not this {type(resolved).__name__}")
            self._grade(run, bool(resolved))

    def discard(self, run: str) -> None:
        """The host threw this run away. The task's next run takes over its attempt."""
        with self.guard("discard"):
            if record := self.record(run):
                self.monitor.ledger.change(record.id, set_aside="discarded")

    def record(self, run: str) -> RunRecord | None:
        return self.monitor.ledger.run(self.id, self.job, run) if self._state else None

    def records(self) -> list[RunRecord]:
        """This job's runs, in start order."""
        runs = self.monitor.ledger.runs(self.id) if self._state else []
        return [record for record in runs if record.job == self.job]

    def guard(self, where: str) -> AbstractContextManager[None]:
        return guard(self.monitor.home, where, launch=self.monitor.launch, sweep=self.id)

    def state(self) -> SweepState:
        """The sweep's totals, brought up to date with what any process has written."""
        state, ledger = self._state, self.monitor.ledger
        assert state, "nothing is watched"
        with ledger.connected():
            for revision, record in ledger.changes(self.id, self._revision):
                state.update(record)
                self._revision = revision
            saved = ledger.sweep(self.id)
            if saved and saved.tripped:
                state.tripped = saved.tripped
            elif saved and state.check_breaker():
                ledger.save_sweep(evolve(saved, tripped=state.tripped))
        if state.tripped:
            self._say(
                f"the breaker has tripped, so this sweep stops no more runs: {state.tripped}. "
                "See `earlyeval report`, and add this agent's runs with `earlyeval train --from`"
            )
        return state

    def _grade(self, run: str, resolved: bool) -> None:
        if record := self.record(run):
            self.monitor.ledger.grade(record.id, resolved)
            self.state()
        elif self.monitor.watching:
            self._say(f"an outcome was dropped, since no run is named {run!r}", topic="dropped")

    def _save(self, model: Model) -> None:
        """Each run tries again if this fails: a stop in a sweep with no record is in no report."""
        if self._saved:
            return
        ledger, policy = self.monitor.ledger, self.monitor.policy
        record = evolve(self._about, policy=policy.values(), model=model.id, opened=time.time())
        with ledger.transaction():
            old = ledger.sweep(self.id)
            ledger.save_sweep(evolve(record, tripped=old.tripped if old else ""))
        self._saved = True

    def _say_ungraded(self, state: SweepState) -> None:
        if self.monitor.graded:
            return
        self._say(
            f"this sweep can only be shadowed: it has {state.outcomes} of the "
            f"{state.policy.warmup} outcomes that it needs before a stop, and nothing is grading "
            "it. Add --grade to `earlyeval run`, use `earlyeval label`, or call `grade`",
            topic="ungraded",
        )

    def _say(self, message: str, topic: str = "") -> None:
        """Tell the user once."""
        if (topic or message) not in self._said:
            self._said.add(topic or message)
            log.warning(message, sweep=self.name)
