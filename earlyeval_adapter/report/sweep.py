"""The report on one sweep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from attrs import frozen

from earlyeval_adapter.ledger.home import Fault, Home
from earlyeval_adapter.ledger.records import RunRecord, SweepRecord
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.report import savings
from earlyeval_adapter.report.gate import Gate, gate, proven_wrong
from earlyeval_adapter.report.savings import Savings
from earlyeval_adapter.report.score import Score, score


@frozen(kw_only=True)
class Counts:
    runs: int
    #: Every run is one of these four. The ledger cannot tell a lost run from a running one.
    graded: int
    stopped: int
    ungraded: int
    running: int
    flags: int
    #: By verdict.
    stops: dict[str, int]
    #: Flags that the draw left to finish.
    audits: int
    #: Flags left to finish for another reason, by that reason.
    held: dict[str, int]
    unknown_tasks: int
    changed_tasks: int
    empty_steps: int


@frozen(kw_only=True)
class Report:
    sweep: SweepRecord
    records: Sequence[RunRecord]
    counts: Counts
    score: Score | None
    #: Of the stops. None if there were none, or if nothing tells how long they would have run.
    savings: Savings | None
    #: Of the flags, in a sweep that has some and stopped none.
    would_save: Savings | None
    gate: Gate
    #: By place and kind.
    faults: dict[str, int]

    @property
    def wrong_flags(self) -> list[RunRecord]:
        return [run for run in self.records if run.wrong]

    @property
    def proven_wrong(self) -> list[RunRecord]:
        return [run for run in self.records if proven_wrong(run)]


def count(records: Sequence[RunRecord]) -> Counts:
    flags = [run.flag for run in records if run.flag]
    held = Counter(flag.action for flag in flags)
    stopped, audits = held.pop("stop", 0), held.pop("audit", 0)
    graded = sum(run.outcome is not None for run in records)
    running = sum(not run.ended for run in records)
    return Counts(
        runs=len(records),
        graded=graded,
        stopped=stopped,
        ungraded=len(records) - graded - stopped - running,
        running=running,
        flags=len(flags),
        stops=dict(Counter(flag.verdict for flag in flags if flag.action == "stop")),
        audits=audits,
        held=dict(held),
        unknown_tasks=len({run.task for run in records if run.task_status == "unseen"}),
        changed_tasks=len({run.task for run in records if run.task_status == "changed"}),
        empty_steps=sum(run.empty_steps for run in records),
    )


def summarise(
    sweep: SweepRecord,
    records: Sequence[RunRecord],
    faults: Iterable[Fault] = (),
    heads: Sequence[str] = (),
) -> Report:
    """`heads` narrows the gate to some directions."""
    counts = count(records)
    launches = {run.launch for run in records} - {""}
    own = (f for f in faults if f.sweep == sweep.id or (not f.sweep and f.launch in launches))
    return Report(
        sweep=sweep,
        records=records,
        counts=counts,
        score=score(records, tripped=bool(sweep.tripped)),
        savings=savings.estimated(records) if counts.stopped else None,
        would_save=savings.if_enforced(records) if counts.audits and not counts.stopped else None,
        gate=gate(sweep, records, heads),
        faults=dict(Counter(f"{fault.where}: {fault.error}" for fault in own)),
    )


def read_report(home: Home, sweep: SweepRecord, heads: Sequence[str] = ()) -> Report:
    ledger = Ledger(home.ledger)
    try:
        return summarise(sweep, ledger.runs(sweep.id), home.faults(), heads)
    finally:
        ledger.close()
