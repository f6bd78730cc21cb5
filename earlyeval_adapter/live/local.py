"""Jobs that are judged in this process, and recorded in the ledger that other processes share."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from attrs import Factory, define, evolve

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.ledger import memory
from earlyeval_adapter.ledger.changes import Change, Progress, writing
from earlyeval_adapter.ledger.home import Fault
from earlyeval_adapter.ledger.jobs import Opening, current_job, find_run, prompt_digest
from earlyeval_adapter.ledger.store import Busy, Ledger
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.models.file import Model, bundled_models
from earlyeval_adapter.policy.baseline import Baseline
from earlyeval_adapter.policy.judge import Judge
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.records import Decision, End, RunRecord, Stamp, Start, SweepRecord, stamp_of
from earlyeval_adapter.schema import Step
from earlyeval_adapter.usage import Meter

#: How long a run waits for another process's write: in a thread, and on an event loop.
WAIT_SECONDS, LOOP_WAIT_SECONDS = 1.0, 0.1
#: After a wait in vain, nothing waits again for this long.
_IMPATIENT_SECONDS = 10.0


class _Job:
    """One job's model and state, kept in step with the ledger."""

    def __init__(
        self, ledger: Ledger, sweep: SweepRecord, policy: Policy, model: Model, tasks: Sequence[str]
    ) -> None:
        self.sweep = sweep
        self.model = model
        self.state = SweepState(policy, model.predictor, sweep.salt, tasks)
        if sweep.baseline:
            self.state.baseline = Baseline(ledger.runs(sweep.baseline))
        self._ledger = ledger
        self._revision = 0
        if policy.reads_steps:
            _warm_up(model)

    def sync(self) -> None:
        """Hold the ledger's connection from here until the state has been used."""
        state = self.state
        for revision, record in self._ledger.changes(self.sweep.id, self._revision):
            state.update(record)
            self._revision = revision
        state.disabled = self._ledger.home.disabled
        state.budget.tripped = state.budget.tripped or self.sweep.tripped


def _warm_up(model: Model) -> None:
    """Import any head's libraries before a step has to, and undo what they set for the agent."""
    before = set(os.environ)
    model.predictor.reader("").read(model.predictor.encoder("")([Step()]))
    for name in os.environ.keys() - before:
        if name.startswith("KMP_"):
            os.environ.pop(name, None)


@define
class Shared:
    """What a job's folders have in common in one process. There may be a folder for each task."""

    job: _Job | None = None
    #: The topics that have been warned of.
    said: set[str] = Factory(set)


class LocalSweep:
    def __init__(
        self,
        ledger: Ledger,
        policy: Policy,
        pinned: Model | None,
        opening: Opening,
        *,
        tasks: Sequence[str],
        graded: bool,
        shared: Shared,
    ) -> None:
        self.ledger = ledger
        self.policy = policy
        self.opening = opening
        self._pinned = pinned
        self._tasks = tasks
        self._graded = graded
        self._shared = shared
        self._impatient_until = 0.0
        if opening.whole:
            with suppress(SetupError), ledger.transaction(self.wait()):
                if job := current_job(ledger, opening)[0]:
                    ledger.save_sweep(evolve(job, resumed_by=opening.launch))
        if ledger.home.disabled:
            self._say("disabled", "stopping is disabled. `earlyeval enable` turns it on")

    @property
    def id(self) -> str:
        if self._shared.job:
            return self._shared.job.sweep.id
        with suppress(SetupError):
            if job := current_job(self.ledger, self.opening)[0]:
                return job.id
        return self.opening.job.key

    def start(self, start: Start) -> LocalRun:
        change = Change(
            opening=self.opening,
            run=start.run,
            start=evolve(start, prompt=""),
            prompt=prompt_digest(start.prompt),
        )
        return LocalRun(self, start, self.record(change))

    def grade(self, run: str, resolved: bool, *, error: bool) -> None:
        self.record(Change(opening=self.opening, run=run, resolved=resolved, error=error))

    def discard(self, run: str) -> None:
        self.record(Change(opening=self.opening, run=run, discard=True))

    def records(self, run: str | None = None) -> list[RunRecord]:
        if run is not None:
            return [*filter(None, [find_run(self.ledger, self.opening, run)])]
        job, _ = current_job(self.ledger, self.opening)
        return [*filter(self.opening.owns, self.ledger.runs(job.id))] if job else []

    def wait(self) -> float:
        """How long the caller may be kept waiting for the ledger."""
        if time.monotonic() < self._impatient_until:
            return 0.0
        asyncio = sys.modules.get("asyncio")
        return LOOP_WAIT_SECONDS if asyncio and asyncio._get_running_loop() else WAIT_SECONDS

    def record(self, change: Change) -> RunRecord | None:
        """The run's new record. None if there is no such run, or if the change has to wait."""
        try:
            with writing(self.ledger, self.wait()):
                record = change.apply(self.ledger)
                if record and change.resolved is not None:
                    self._check_breaker()
        except SetupError as error:
            change.defer(self.ledger.home)
            self.note_trouble(error, change.run)
            return None
        self._impatient_until = 0.0
        if record is None and change.resolved is not None:
            self._say("dropped", f"an outcome was dropped, since no run is named {change.run!r}")
        return record

    def note_trouble(self, error: SetupError, run: str) -> None:
        """Nothing is lost while the ledger cannot be written, but nothing can be stopped."""
        if self.wait() and isinstance(error, Busy):
            self._impatient_until = time.monotonic() + _IMPATIENT_SECONDS
        self._say("ledger", f"{error}. Runs finish, and are recorded once it can be written")
        kind, launch = type(error).__name__, self.opening.launch
        self.ledger.home.count(Fault(where="ledger", error=kind, launch=launch, run=run))

    def job_of(self, run: RunRecord) -> _Job:
        """The run's job, with the history that knows its task."""
        last = self._shared.job
        job = last if last and last.sweep.id == run.sweep else None
        if job and (self._pinned or job.model.task_status(run.task, None) == "known"):
            return job
        with self.ledger.transaction():
            stored = self.ledger.sweep(run.sweep)
            assert stored
            if (sweep := self._with_history(stored, run)) != stored:
                self.ledger.save_sweep(sweep)
        history = (sweep.model_source, sweep.learned_from)
        if job is None or history != (job.sweep.model_source, job.sweep.learned_from):
            model = self._pinned or memory.model_of(self.ledger, sweep)
            with self.ledger.transaction():
                sweep = evolve(self.ledger.sweep(sweep.id) or sweep, model=model.id)
                self.ledger.save_sweep(sweep)
            job = self._shared.job = _Job(self.ledger, sweep, self.policy, model, self._tasks)
        return job

    def explain_hold(self, run: RunRecord, state: SweepState[object], *, steps: bool) -> None:
        """Say once why runs like this one cannot be stopped."""
        if not steps and self.policy.reads_steps:
            fate = "finishes" if run.hold == "no-steps" else "is judged once, before it starts"
            self._say("steps", f"this agent's steps cannot be seen as it runs, so each run {fate}")
        if run.hold == "unknown-task":
            self._say(
                "unknown",
                f"task {run.task!r} has no history in this version, so such runs finish. "
                "The policy `sampled` needs none",
            )
        elif run.hold == "warmup" and (
            not self._graded or state.ended - state.outcomes >= 2 * self.policy.warmup
        ):
            self._say(
                "ungraded",
                f"this policy stops nothing before {self.policy.warmup} runs are graded, and "
                "nothing is grading them. Use `earlyeval run --grade`, or the policy `sampled`",
            )

    def _with_history(self, sweep: SweepRecord, run: RunRecord) -> SweepRecord:
        if self._pinned:
            return evolve(sweep, model_source=self.opening.job.model_source, learned_from=())
        if sweep.model_source and sweep.model_source not in bundled_models():
            sweep = evolve(sweep, model_source="")  # an earlier launch pinned a file
        return memory.with_history(self.ledger, sweep, run, () if self._shared.job else self._tasks)

    def _check_breaker(self) -> None:
        if (job := self._shared.job) is None or job.sweep.tripped:
            return
        job.sync()
        if tripped := job.state.budget.check_breaker():
            stored = self.ledger.sweep(job.sweep.id) or job.sweep
            job.sweep = self.ledger.save_sweep(evolve(stored, tripped=tripped))
            self._say("breaker", f"this job stops no more runs: {tripped}")

    def _say(self, topic: str, message: str) -> None:
        if topic not in self._shared.said:
            self._shared.said.add(topic)
            log.warning(message)


class LocalRun:
    def __init__(self, sweep: LocalSweep, start: Start, record: RunRecord | None) -> None:
        """`record` is None if the start is waiting for the ledger. The run then finishes."""
        self._sweep = sweep
        self._ledger = sweep.ledger
        self._record = record or start.unrecorded()
        self._change = Change(opening=sweep.opening, run=start.run, id=self._record.id)
        self._prompt = start.prompt
        self._meter = Meter(start.prompt)
        self._empty_steps = self._blank = 0
        self._job: _Job | None = None
        self._judge: Judge[object] | None = None
        self._scoring = False
        if record:
            try:
                self._admit(start)
            except SetupError as error:
                sweep.note_trouble(error, start.run)

    @property
    def decision(self) -> Decision:
        record, judge = self._record, self._judge
        draw = record.draw
        success = failure = None
        if judge and (self._scoring or record.stopped):
            chance = judge.forecast.chance
            success, failure = judge.scores[-1] if judge.scores else (chance, 1 - chance)
        return Decision(
            stop=record.stopped,
            step=draw.step if draw and record.stopped else self._meter.usage.steps,
            verdict=draw.verdict if draw and (draw.head or record.stopped) else None,
            success=success,
            failure=failure,
            policy=self._sweep.policy.id,
            model=record.model,
            reason=draw.reason if draw else "no flag" if self._scoring else "not being scored",
        )

    @property
    def stamp(self) -> Stamp:
        return stamp_of(self._record, self.decision)

    def begin(self, prompt: str) -> None:
        if not self._meter.usage.steps:
            self._prompt, self._meter = prompt, Meter(prompt)

    def advance(self, step: Step, *, judge: bool) -> None:
        done = self._meter.add(step).steps
        self._empty_steps += step.empty
        self._blank += self._empty_steps == done
        if not (self._scoring and self._job and self._judge) or self._record.stopped:
            return
        if done == 1:
            predictor = self._job.model.predictor
            self._encode = predictor.encoder(self._prompt)
            self._reader = predictor.reader(self._record.task)
        self._judge.read(self._reader.read(self._encode([step])), blank=self._blank)
        if judge and self._judge.due(self._record, done - 1) == done:
            try:
                self._decide(self._job, self._judge, done)
            except SetupError as error:
                self._sweep.note_trouble(error, self._record.run)

    def stop_scoring(self) -> None:
        self._scoring = False

    def end(self, end: End) -> None:
        self._apply(evolve(self._change, progress=self._progress(), end=end))
        if end.completed and self._record.stopped:  # the change is waiting
            self._record = evolve(self._record, draw=None)

    def grade(self, resolved: bool, *, error: bool) -> None:
        self._apply(evolve(self._change, resolved=resolved, error=error))

    def _apply(self, change: Change) -> None:
        self._record = self._sweep.record(change) or self._record

    def _admit(self, start: Start) -> None:
        """Forecast the run, and draw it if that is to be done before it starts."""
        record, policy = self._record, self._sweep.policy
        # A fork waits for the connection. One in the middle of a large product would hang OpenBLAS.
        with self._ledger.connected():
            job = self._sweep.job_of(record)
        with self._ledger.transaction():
            job.sync()
            judge = Judge(job.state, record.task)
            if record.chance is None and record.draw is None:  # else it was resumed or retried
                status = job.model.task_status(record.task, start.checksum)
                record = evolve(
                    record,
                    policy=policy.id,
                    rule=policy.rule,
                    model=job.model.id,
                    task_status=status,
                )
                record = judge.start(record, steps=start.steps)
                if not start.judge:
                    record = evolve(record, draw=None)
                record = self._ledger.save(evolve(record, ended=record.ended or record.skipped))
        # Only now that it is on disk may the decision say stop.
        self._record, self._job, self._judge = record, job, judge
        self._scoring = True
        self._sweep.explain_hold(record, job.state, steps=start.steps)

    def _decide(self, job: _Job, judge: Judge[object], step: int) -> None:
        wait = self._sweep.wait()
        with self._ledger.connected(wait):
            job.sync()
            proposed = judge.decide(self._record, step)
        if proposed is self._record:
            return  # as at most steps, and found without the write lock
        flag = proposed.flag
        drivers = judge.drivers(self._reader, 0, flag.verdict) if flag else {}
        with writing(self._ledger, wait):
            job.sync()
            stored = self._ledger.get(self._record.id)
            record = judge.decide(stored, step)
            if record.draw and not stored.draw:
                draw = evolve(record.draw, usage=self._meter.usage, drivers=drivers)
                record = self._progress().onto(evolve(record, draw=draw, ended=False))
            self._ledger.save(record)
        self._record = record

    def _progress(self) -> Progress:
        scores = self._judge.scores if self._judge else []
        return Progress(
            usage=self._meter.usage,
            empty_steps=self._empty_steps,
            scores=tuple((round(success, 4), round(failure, 4)) for success, failure in scores),
        )
