"""Plays one saved sweep on a clock. Every decision is the judge's, as in a live job."""

from __future__ import annotations

import heapq
import math
import random
from collections import Counter, deque
from collections.abc import Sequence
from typing import Generic, Literal

from attrs import define, evolve, frozen

from earlyeval_adapter.models.train import EncodedRun
from earlyeval_adapter.policy.judge import Judge
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.protocols import Features, Floats, Predictor
from earlyeval_adapter.records import RunRecord, TaskStatus
from earlyeval_adapter.schema import Run, task_key
from earlyeval_adapter.usage import Usage

#: How many runs are graded under `labels = "pilot"`.
PILOT = 50


@frozen(kw_only=True)
class Conditions:
    #: Which outcomes the job learns while it runs.
    labels: Literal["live", "pilot", "none"] = "live"
    order: Literal["shuffled", "sorted"] = "shuffled"
    #: Shuffles the runs, and is added to the policy's salt.
    seed: int = 0
    in_flight: int = 8


@frozen
class ScoredRun:
    """A saved run as a model has read it. A row of a results table needs only `run`."""

    run: Run
    task_status: TaskStatus = "known"
    encoded: EncodedRun | None = None
    #: The heads' output, a row a step. None if the job's steps cannot be seen.
    readings: Floats | None = None

    @property
    def steps(self) -> int:
        return (self.run.step_count or 0) if self.readings is None else len(self.readings)

    def usage(self, step: int | None = None) -> Usage:
        """Of the whole run, or up to `step`. The host's totals are shared out over the steps."""
        if step == 0:
            return Usage()
        run, encoded = self.run, self.encoded
        totals = [run.input_tokens, run.cached_tokens, run.output_tokens, run.cost]
        share = step / self.steps if step else 1.0
        if encoded and encoded.steps:
            so_far, sums = encoded.usage[[(step or self.steps) - 1, -1]].tolist()
            totals = [_part(*column, share) for column in zip(totals, so_far, sums, strict=True)]
        sent, cached, written, cost = totals
        return Usage(
            steps=step or self.steps,
            input_tokens=round(sent or 0),
            cached_tokens=round(min(cached or 0, sent or 0)),
            output_tokens=round(written or 0),
            cost=cost,
            estimated=bool(encoded and encoded.estimated) and run.input_tokens is None,
            seconds=run.seconds and run.seconds * share,
        )


def _part(total: float | None, so_far: float, summed: float, share: float) -> float | None:
    """So much of the host's total as the steps so far are of all steps, by their own counts."""
    if total is None:
        return None if math.isnan(so_far) else so_far
    return total * (so_far / summed if summed > 0 else share)


@frozen
class ReplayedRun:
    saved: ScoredRun
    #: As the ledger would hold it when the job ends. The true outcome is `saved.run.resolved`.
    record: RunRecord
    #: The success and failure scores after each step.
    scores: Sequence[tuple[float, float]] = ()

    @property
    def graded(self) -> RunRecord:
        """The record once every run that finished has been graded."""
        outcome = None if self.record.stopped else self.saved.run.resolved
        return (
            self.record if self.record.outcome == outcome else evolve(self.record, outcome=outcome)
        )

    @property
    def mistaken(self) -> bool:
        """Its draw had the wrong verdict, whether or not it was stopped."""
        draw, passed = self.record.draw, self.saved.run.resolved
        return draw is not None and passed is not None and passed != (draw.verdict == "success")


def simulate(
    runs: Sequence[ScoredRun],
    predictor: Predictor[Features],
    policy: Policy,
    conditions: Conditions,
    max_risk_per_step: float | None = None,
) -> list[ReplayedRun]:
    """What would have become of each run. `record.id` gives the order in which they started.

    `max_risk_per_step` takes the place of the line that the budget would set.
    """
    state = SweepState(policy, predictor, policy.salt + conditions.seed)
    job = _Job(runs, state, conditions, max_risk_per_step)
    waiting = deque(start_order(runs, conditions))
    events: list[tuple[float, int, _Active[Features]]] = []
    for slot in range(min(conditions.in_flight, len(runs))):
        active = job.start(waiting.popleft(), 0.0)
        heapq.heappush(events, (active.time, slot, active))
    while events:
        now, slot, active = heapq.heappop(events)
        if active.due is not None:
            job.decide(active, active.due)
        else:
            job.end(active)
            if not waiting:
                continue
            active = job.start(waiting.popleft(), now)
        heapq.heappush(events, (active.time, slot, active))
    return [job.replayed[index] for index in range(len(runs))]


def start_order(runs: Sequence[ScoredRun], conditions: Conditions) -> list[int]:
    """Shuffled, all first attempts still come before all second ones, as hosts run them."""
    order = sorted(range(len(runs)), key=lambda i: (runs[i].run.task, runs[i].run.run))
    if conditions.order == "sorted":
        return order
    random.Random(conditions.seed).shuffle(order)
    attempts: Counter[str] = Counter()
    attempt = {}
    for index in order:
        task = task_key(runs[index].run.task)
        attempt[index] = attempts[task] = attempts[task] + 1
    return sorted(order, key=attempt.__getitem__)


def _durations(runs: Sequence[ScoredRun]) -> list[float]:
    """In the first unit that most of the runs have: seconds, steps, cost, or one tick each."""
    for amounts in (
        [saved.run.seconds for saved in runs],
        [saved.steps or None for saved in runs],
        [saved.run.cost for saved in runs],
    ):
        if 2 * amounts.count(None) < len(runs):
            return [amount or 0 for amount in amounts]
    return [1] * len(runs)


@define
class _Active(Generic[Features]):
    """A run in flight, and the next thing to happen to it."""

    index: int
    judge: Judge[Features]
    record: RunRecord
    started: float
    #: The step at which the judge is next asked. None if the run's end comes first.
    due: int | None = None
    time: float = 0.0


class _Job(Generic[Features]):
    """Does for the judge what a host and the ledger do in a live job."""

    def __init__(
        self,
        runs: Sequence[ScoredRun],
        state: SweepState[Features],
        conditions: Conditions,
        max_risk_per_step: float | None,
    ) -> None:
        self._runs = runs
        self._state = state
        self._labels = conditions.labels
        self._max_risk_per_step = max_risk_per_step
        self._durations = _durations(runs)
        self._attempts: Counter[str] = Counter()
        self._pilot: list[int] = []
        self.replayed: dict[int, ReplayedRun] = {}

    def start(self, index: int, now: float) -> _Active[Features]:
        saved, run = self._runs[index], self._runs[index].run
        self._attempts[task_key(run.task)] += 1
        record = RunRecord(
            id=self._state.runs + 1,
            sweep=run.sweep,
            run=run.run,
            task=run.task,
            attempt=self._attempts[task_key(run.task)],
            task_status=saved.task_status,
        )
        self._state.update(record)
        judge = Judge(self._state, run.task, self._max_risk_per_step)
        record = judge.start(record, steps=saved.readings is not None)
        self._state.update(record)
        if saved.readings is not None and not record.stopped:
            judge.read(saved.readings, blank=saved.encoded.blank if saved.encoded else 0)
        active = _Active(index, judge, record, now)
        self._schedule(active, 0)
        return active

    def decide(self, active: _Active[Features], step: int) -> None:
        record = active.judge.decide(active.record, step)
        if record.draw:
            usage = self._runs[active.index].usage(step)
            record = evolve(record, draw=evolve(record.draw, usage=usage), usage=usage)
        if record is not active.record:
            self._state.update(record)
            active.record = record
        self._schedule(active, step)

    def end(self, active: _Active[Features]) -> None:
        saved, record = self._runs[active.index], active.record
        if record.stopped:
            record = evolve(record, ended=True)
        else:
            outcome = saved.run.resolved if self._labels == "live" else None
            usage, error = saved.usage(), saved.run.error
            record = evolve(record, ended=True, usage=usage, error=error, outcome=outcome)
        self._state.update(record)
        self.replayed[active.index] = ReplayedRun(saved, record, active.judge.scores)
        if self._labels == "pilot" and record.id <= PILOT:
            self._pilot.append(active.index)
            if len(self._pilot) == min(PILOT, len(self._runs)):
                self._grade_pilot()

    def _grade_pilot(self) -> None:
        for index in sorted(self._pilot, key=lambda index: self.replayed[index].record.id):
            self.replayed[index] = evolve(self.replayed[index], record=self.replayed[index].graded)
            self._state.update(self.replayed[index].record)

    def _schedule(self, active: _Active[Features], step: int) -> None:
        saved, duration = self._runs[active.index], self._durations[active.index]
        due = None if saved.readings is None else active.judge.due(active.record, step)
        # A decision on the last step would save nothing, so the judge is not asked for one.
        active.due = due if due is not None and due < saved.steps else None
        last = step if active.record.stopped else active.due
        elapsed = duration if last is None else duration * last / max(saved.steps, 1)
        active.time = active.started + elapsed
