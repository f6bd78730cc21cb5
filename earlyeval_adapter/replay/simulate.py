"""Plays one saved sweep on a clock. Every decision is the judge's, as in a live job."""

from __future__ import annotations

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, Literal

from attrs import evolve, frozen

from earlyeval_adapter.models.train import EncodedRun
from earlyeval_adapter.policy.baseline import Baseline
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
    #: The host says beforehand which tasks it will run, though not in what order.
    planned: bool = True


@frozen(slots=False)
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

    @cached_property
    def total(self) -> Usage:
        return self.usage()

    def usage(self, step: int | None = None) -> Usage:
        """Of the whole run, or up to `step`. The host's totals are shared out over the steps."""
        run, encoded = self.run, self.encoded
        totals = [run.input_tokens, run.cached_tokens, run.output_tokens, run.cost]
        share = step / self.steps if step else 1.0
        so_far = sums = [math.nan] * len(totals)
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


_Runs = Sequence[ScoredRun]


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
    #: It holds the scores after each step.
    judge: Judge[Any]

    @property
    def graded(self) -> RunRecord:
        """The record once every run that finished has been graded."""
        record, outcome = self.record, None if self.record.stopped else self.saved.run.resolved
        return record if record.outcome == outcome else evolve(record, outcome=outcome)

    @property
    def mistaken(self) -> bool:
        """Its draw had the wrong verdict, whether or not it was stopped."""
        draw, passed = self.record.draw, self.saved.run.resolved
        return draw is not None and passed is not None and passed != (draw.verdict == "success")


def simulate(
    runs: _Runs,
    predictor: Predictor[Features],
    policy: Policy,
    conditions: Conditions,
    max_risk_per_step: float | None = None,
    baseline: Baseline | None = None,
) -> list[ReplayedRun]:
    """What would have become of each run. `record.id` gives the order in which they started.

    `max_risk_per_step` takes the place of the line that the budget would set.
    """
    planned = sorted(saved.run.task for saved in runs) if conditions.planned else []
    state = SweepState(policy, predictor, policy.salt + conditions.seed, planned)
    state.baseline = baseline
    job = _Job(runs, state, conditions, max_risk_per_step)
    # Every worker starts a run before anything else happens.
    clock = [(-1.0, slot, job.work()) for slot in range(min(conditions.in_flight, len(runs)))]
    while clock:
        _, slot, worker = heapq.heappop(clock)
        if (time := next(worker, None)) is not None:
            heapq.heappush(clock, (time, slot, worker))
    return [job.replayed[index] for index in range(len(runs))]


def start_order(runs: _Runs, conditions: Conditions) -> list[int]:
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


def _durations(runs: _Runs) -> list[float]:
    """In the first unit that most of the runs have: seconds, steps, cost, or one tick each."""
    for amounts in (
        [saved.run.seconds for saved in runs],
        [saved.steps or None for saved in runs],
        [saved.run.cost for saved in runs],
    ):
        if 2 * amounts.count(None) < len(runs):
            return [amount or 0 for amount in amounts]
    return [1] * len(runs)


class _Job(Generic[Features]):
    """Does for the judge what a host and the ledger do in a live job."""

    def __init__(
        self, runs: _Runs, state: SweepState[Features], how: Conditions, line: float | None
    ) -> None:
        self._runs, self._state, self._labels, self._line = runs, state, how.labels, line
        self._waiting, self._durations = iter(start_order(runs, how)), _durations(runs)
        self._attempts: Counter[str] = Counter()
        self._pilot: dict[int, int] = {}
        self.replayed: dict[int, ReplayedRun] = {}

    def work(self) -> Iterator[float]:
        """One of the host's workers. It yields the time at which it next acts."""
        now = 0.0
        for index in self._waiting:
            saved, duration = self._runs[index], self._durations[index]
            (record, judge), step = self._start(saved), 0
            # A decision on the last step would save nothing, so the judge is not asked for one.
            while judge.scores and (due := judge.due(record, step)) and due < saved.steps:
                yield now + duration * due / saved.steps
                record, step = judge.decide(record, due), due
                if record.draw:
                    usage = saved.usage(step)
                    record = evolve(record, draw=evolve(record.draw, usage=usage), usage=usage)
                self._state.update(record)
            now += duration * step / max(saved.steps, 1) if record.stopped else duration
            yield now
            self._end(index, record, judge)

    def _start(self, saved: ScoredRun) -> tuple[RunRecord, Judge[Features]]:
        run = saved.run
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
        judge = Judge(self._state, run.task, self._line)
        record = judge.start(record, steps=saved.readings is not None)
        self._state.update(record)
        if saved.readings is not None and not record.stopped:
            judge.read(saved.readings, blank=saved.encoded.blank if saved.encoded else 0)
        return record, judge

    def _end(self, index: int, record: RunRecord, judge: Judge[Features]) -> None:
        saved = self._runs[index]
        if record.stopped:
            record = evolve(record, ended=True)
        else:
            outcome, error = saved.run.resolved if self._labels == "live" else None, saved.run.error
            record = evolve(record, ended=True, usage=saved.total, error=error, outcome=outcome)
        self._state.update(record)
        self.replayed[index] = ReplayedRun(saved, record, judge)
        if self._labels == "pilot" and record.id <= PILOT:
            self._pilot[record.id] = index
            if len(self._pilot) == min(PILOT, len(self._runs)):
                for _, at in sorted(self._pilot.items()):
                    self.replayed[at] = evolve(self.replayed[at], record=self.replayed[at].graded)
                    self._state.update(self.replayed[at].record)
