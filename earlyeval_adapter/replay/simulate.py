"""One sweep on a clock that ticks once a step, through the same rules as a live one."""

from __future__ import annotations

import heapq
import random
from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import evolve, frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.models.base import Floats, Predictor
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.policy.rules import Scores
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.policy.view import View
from earlyeval_adapter.schema import Run
from earlyeval_adapter.usage import Usage

PILOT = 50


@frozen
class Entry:
    """A saved run, with the heads' readings of its steps."""

    run: Run
    readings: Floats
    known: bool = True

    @property
    def steps(self) -> int:
        return len(self.readings)


@frozen(kw_only=True)
class Conditions:
    #: Which outcomes the sweep learns as it goes: "live", "pilot" or "none".
    labels: str = "live"
    #: "shuffled" or "sorted".
    order: str = "shuffled"
    seed: int = 0
    in_flight: int = 8


@frozen
class Played:
    entry: Entry
    #: As the ledger would hold it. The true outcome is `entry.run.resolved`.
    record: RunRecord
    scores: Scores

    @property
    def saved(self) -> int:
        return self.entry.steps - self.record.usage.steps

    @property
    def mistaken(self) -> bool:
        """It was flagged with the wrong verdict, whether or not it was stopped."""
        return evolve(self.record, outcome=self.entry.run.resolved).wrong


def start_order(entries: Sequence[Entry], conditions: Conditions) -> list[int]:
    order = sorted(range(len(entries)), key=lambda i: (entries[i].run.task, entries[i].run.run))
    if conditions.order == "sorted":
        return order
    random.Random(conditions.seed).shuffle(order)
    attempts: Counter[str] = Counter()
    attempt = {}
    for index in order:
        attempt[index] = attempts[entries[index].run.task]
        attempts[entries[index].run.task] += 1
    return sorted(order, key=attempt.__getitem__)


def simulate(
    entries: Sequence[Entry],
    predictor: Predictor,
    policy: Policy,
    conditions: Conditions,
    price: float | None = None,
) -> list[Played]:
    """What would have become of each entry. `record.id` gives the order in which they started.

    A `price` takes the place of the one that the budget would set.
    """
    # Another seed draws other audits, as another salt would live.
    state = SweepState(evolve(policy, salt=policy.salt + conditions.seed), predictor)
    order = start_order(entries, conditions)
    pilot = set(order[:PILOT])
    played: dict[int, Played] = {}
    attempts: Counter[str] = Counter()

    def save(index: int, scores: Scores, record: RunRecord) -> None:
        played[index] = Played(entries[index], record, scores)
        state.update(record)

    def reveal(index: int) -> None:
        done = played[index]
        if not done.record.stopped:
            save(index, done.scores, evolve(done.record, outcome=done.entry.run.resolved))

    def play(index: int) -> Iterator[int]:
        """Yields the step at which this run next needs attention."""
        entry, run = entries[index], entries[index].run
        attempts[run.task] += 1
        record = RunRecord(
            id=state.runs + 1,
            sweep=run.sweep,
            run=run.run,
            task=run.task,
            attempt=attempts[run.task],
            task_status="known" if entry.known else "unseen",
            hold=state.hold(entry.known),
        )
        state.update(record)
        view = View(state, run.task, price)
        scores = view.outlook(entry.readings, 0)
        crossings = view.trigger.crossings(scores, 0)
        step, crossing = 0, next(crossings, None)
        while not record.flag:
            # Under a final view, nothing can happen between crossings.
            step = (crossing.step if crossing else entry.steps) if view.final else step + 1
            if step >= entry.steps:
                break
            yield step
            if view.outdated(state):
                view = View(state, run.task, price)
                rest = view.outlook(entry.readings[step - 1 :], step - 1)
                scores, crossings = (
                    rest.after(scores, step - 1),
                    view.trigger.crossings(rest, step - 1),
                )
                crossing = next(crossings, None)
                if record.hold == "warmup":
                    state.update(record := evolve(record, hold=""))
            if crossing and crossing.step == step:
                if flag := state.flag(record, crossing):
                    state.update(record := evolve(record, flag=flag))
                else:
                    crossing = next(crossings, None)
        steps = step if record.stopped else entry.steps
        yield steps
        save(index, scores, evolve(record, ended=True, usage=Usage(steps)))
        if conditions.labels == "live":
            reveal(index)
        elif conditions.labels == "pilot" and index in pilot:
            pilot.remove(index)
            for graded in () if pilot else order[:PILOT]:
                reveal(graded)

    # Each lane plays one run after another, on a clock of its own.
    waiting = iter(order)

    def lane() -> Iterator[int]:
        started = step = 0
        for index in waiting:
            for step in play(index):
                yield started + step
            started += step

    for _ in heapq.merge(*(lane() for _ in range(min(conditions.in_flight, len(order))))):
        pass
    return [played[index] for index in range(len(entries))]
