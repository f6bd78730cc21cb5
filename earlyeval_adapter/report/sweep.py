"""The report on one sweep."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from attrs import evolve, frozen

from earlyeval_adapter.ledger.home import Fault, Home
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.report import savings
from earlyeval_adapter.report.gate import Gate, gate, proven_wrong
from earlyeval_adapter.report.savings import Savings
from earlyeval_adapter.report.score import Score, score
from earlyeval_adapter.usage import Usage


@frozen(kw_only=True)
class Counts:
    runs: int
    #: Every run is one of these five. The ledger cannot tell a lost run from a running one.
    graded: int
    stopped: int
    ungraded: int
    running: int
    #: Reopened, and yet to end.
    reopened: int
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
class Job:
    """One of the output folders that a sweep's name joins."""

    folder: str
    #: The `earlyeval run` that it last ran under.
    launch: str
    counts: Counts
    score: Score | None


@frozen(kw_only=True)
class Report:
    sweep: SweepRecord
    records: Sequence[RunRecord]
    counts: Counts
    score: Score | None
    #: Empty unless there are several. The one that last started a run comes last.
    jobs: list[Job]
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
    unended = sum(not run.ended for run in records)
    reopened = sum(run.awaited for run in records)
    return Counts(
        runs=len(records),
        graded=graded,
        stopped=stopped,
        ungraded=len(records) - graded - stopped - unended,
        running=unended - reopened,
        reopened=reopened,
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
    shadowed = counts.audits and not any(run.stopped or run.hold == "reopened" for run in records)
    launches = {run.launch for run in records} - {""}
    own = (f for f in faults if f.sweep == sweep.id or (not f.sweep and f.launch in launches))
    return Report(
        sweep=sweep,
        records=records,
        counts=counts,
        score=score(records, tripped=bool(sweep.tripped)),
        jobs=_jobs(records, tripped=bool(sweep.tripped)),
        savings=savings.estimated(records) if counts.stopped else None,
        would_save=savings.if_enforced(records) if shadowed else None,
        gate=gate(sweep, records, heads),
        faults=dict(Counter(fault.kind for fault in own)),
    )


def read_report(home: Home, sweep: SweepRecord, heads: Sequence[str] = ()) -> Report:
    ledger = Ledger(home.ledger)
    try:
        records = [*map(_to_come, ledger.reopened(sweep.id)), *ledger.runs(sweep.id)]
    finally:
        ledger.close()
    return summarise(sweep, records, home.faults(), heads)


def _to_come(reopened: RunRecord) -> RunRecord:
    """The run that will take its place."""
    return evolve(reopened, hold="reopened", ended=False, flag=None, partial=None, usage=Usage())


def _jobs(records: Sequence[RunRecord], *, tripped: bool) -> list[Job]:
    by_job = defaultdict(list)
    for run in sorted(records, key=lambda run: run.id):
        by_job[run.job].append(run)
    jobs = [
        Job(
            folder=runs[-1].folder,
            launch=runs[-1].launch,
            counts=count(runs),
            score=score(runs, tripped=tripped),
        )
        for runs in sorted(by_job.values(), key=lambda runs: runs[-1].id)
    ]
    return jobs if len(jobs) > 1 else []
