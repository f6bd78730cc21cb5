"""Ledger records made to order."""

import time
from itertools import count

from attrs import evolve

from earlyeval_adapter import Monitor
from earlyeval_adapter.ledger.changes import open_ledger
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.records import Draw, RunRecord, SweepRecord
from earlyeval_adapter.usage import Usage

POLICY = load_policy("dual")
SWEEP = SweepRecord(id="abc", name="night", agent="terminus", policy=POLICY.values(), model="m+1")
_ids = count(1)


def usage(steps):
    return Usage(steps, 1000 * steps, 800 * steps, 50 * steps, 0.01 * steps, seconds=30 * steps)


def runs(number, outcome=None, *, ended=True, steps=20, **values):
    shared = {"sweep": SWEEP.id, "attempt": 1, "rule": POLICY.rule, "model": SWEEP.model}
    shared |= {"policy": POLICY.id, "ended": ended, "outcome": outcome, "usage": usage(steps)}
    shared |= {"started": time.time()}
    ids = [next(_ids) for _ in range(number)]
    return [RunRecord(**{"id": i, "run": f"r{i}", "task": f"t{i}"} | shared | values) for i in ids]


def flag(verdict, q, *, finished, remaining=10.0, hold=None):
    return Draw(
        step=5,
        chance=0.02 if verdict == "failure" else 0.98,
        finish_chance=q,
        finished=finished,
        head=verdict,
        hold=hold,
        remaining=remaining,
        usage=usage(5),
        drivers={"repeats": -0.8},
    )


def stops(number, verdict="failure", q=0.2, *, remaining=10.0, **values):
    draw = flag(verdict, q, finished=False, remaining=remaining)
    return runs(number, draw=draw, steps=5, scores=((0.1, 0.9),) * 5, **values)


def audits(number, outcome, verdict="failure", q=0.2, **values):
    draw = flag(verdict, q, finished=True, hold=values.get("hold"))
    return runs(number, outcome, draw=draw, scores=((0.1, 0.9),) * 20, **values)


def skips(number, p=0.5, q=0.5, **values):
    draw = Draw(step=0, chance=p, finish_chance=q, finished=False)
    return runs(number, draw=draw, usage=Usage(), **values)


def sampled(number, outcome, p=0.5, q=0.5, **values):
    draw = Draw(step=0, chance=p, finish_chance=q, finished=True)
    return runs(number, outcome, draw=draw, **values)


def on_same_tasks(records):
    return [evolve(run, task=f"task-{place}") for place, run in enumerate(records)]


def save(records, **values):
    sweep = evolve(SWEEP, **{"opened": time.time()} | values)
    with open_ledger() as ledger, ledger.transaction():
        ledger.save_sweep(sweep)
        for run in records:
            ledger.save(evolve(run, sweep=sweep.id))


def play(policy, name, passes, tasks=100, **options):
    """The records of a live job whose first tasks pass."""
    sweep = Monitor(None, policy, **options).sweep(name)
    for number in range(tasks):
        watch = sweep.watch(f"task-{number}", steps=False)
        if not watch.stopped:
            watch.end(cost=1.0, seconds=60)
            watch.grade(number < passes)
    with open_ledger() as ledger:
        return ledger.runs(sweep.id)
