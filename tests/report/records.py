"""Ledger records made to order."""

from itertools import count

from attrs import evolve

from earlyeval_adapter.records import Flag, RunRecord, SweepRecord
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.usage import Usage

POLICY = load_policy("dual")
SWEEP = SweepRecord(id="abc", name="night", agent="terminus", policy=POLICY.values(), model="m+1")
_ids = count(1)


def usage(steps):
    return Usage(steps, 1000 * steps, 800 * steps, 50 * steps, 0.01 * steps)


def runs(number, outcome=None, *, flag=None, ended=True, steps=20, **values):
    shared = {"sweep": SWEEP.id, "attempt": 1, "policy": POLICY.id, "model": SWEEP.model}
    shared |= {"ended": ended, "outcome": outcome, "flag": flag, "usage": usage(steps)}
    ids = [next(_ids) for _ in range(number)]
    return [RunRecord(**{"id": i, "run": f"r{i}", "task": f"t{i}"} | shared | values) for i in ids]


def flag(verdict, action, chance, *, risk=0.02, remaining=10.0):
    return Flag(
        step=5,
        verdict=verdict,
        risk=risk,
        remaining=remaining,
        action=action,
        finish_chance=chance,
        usage=usage(5),
        drivers={"repeats": -0.8},
    )


def stops(number, verdict="failure", chance=0.2, *, risk=0.02, remaining=10.0, **values):
    raised = flag(verdict, "stop", chance, risk=risk, remaining=remaining)
    return runs(number, flag=raised, steps=5, scores=((0.1, 0.9),) * 5, **values)


def audits(number, outcome, verdict="failure", chance=0.2, **values):
    raised = flag(verdict, values.get("hold") or "audit", chance)
    return runs(number, outcome, flag=raised, scores=((0.1, 0.9),) * 20, **values)


def on_same_tasks(records):
    return [evolve(run, task=f"task-{place}") for place, run in enumerate(records)]


def save(home, records, **values):
    sweep = evolve(SWEEP, **values)
    ledger = Ledger(home / "ledger.sqlite")
    with ledger.transaction():
        ledger.save_sweep(sweep)
        for run in records:
            ledger.save(evolve(run, sweep=sweep.id))
    ledger.close()
