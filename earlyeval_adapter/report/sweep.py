"""The report on one job."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from attrs import evolve, frozen

from earlyeval_adapter.ledger.home import Fault
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.records import Hold, RunRecord, SweepRecord, Verdict
from earlyeval_adapter.report import savings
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
    #: The stopped runs that never started.
    skipped: int
    #: Lost to infrastructure. They are "graded" if the host counts them, else "ungraded".
    errors: int
    errors_left_out: int
    flags: int
    stops: dict[Verdict, int]
    #: Flags that the draw left to finish.
    audits: int
    #: Draws overruled so that the run finished, by reason.
    held: dict[Hold, int]
    unknown_tasks: int
    changed_tasks: int
    empty_steps: int


@frozen(kw_only=True)
class Report:
    sweep: SweepRecord
    records: Sequence[RunRecord]
    counts: Counts
    score: Score | None
    #: None if nothing was stopped, or if nothing tells what those runs would have used.
    savings: Savings | None
    #: Of the flags, in a job that has some and stopped none.
    would_save: Savings | None
    #: By place and kind.
    faults: dict[str, int]

    @property
    def wrong_flags(self) -> list[RunRecord]:
        return [run for run in self.records if run.wrong]

    @property
    def proven_wrong(self) -> list[RunRecord]:
        return [run for run in self.records if proven_wrong(run)]


def proven_wrong(run: RunRecord) -> bool:
    """Stopped as a failure, and yet its half-done work passed. The reverse proves nothing."""
    return run.flag is not None and run.flag.verdict == "failure" and run.partial is True


def count(records: Sequence[RunRecord]) -> Counts:
    flags = [run.flag for run in records if run.flag]
    unknown = [run for run in records if run.outcome is None and not run.stopped]
    running = sum(not (run.ended or run.error or run.awaited) for run in unknown)
    reopened = sum(run.awaited for run in unknown)
    return Counts(
        runs=len(records),
        graded=sum(run.outcome is not None for run in records),
        stopped=sum(run.stopped for run in records),
        ungraded=len(unknown) - running - reopened,
        running=running,
        reopened=reopened,
        skipped=sum(run.skipped for run in records),
        errors=sum(run.error and not run.stopped for run in records),
        errors_left_out=sum(run.error for run in unknown),
        flags=len(flags),
        stops=dict(Counter(flag.verdict for flag in flags if not flag.finished)),
        audits=sum(flag.action == "audit" for flag in flags),
        held=dict(Counter(run.draw.hold for run in records if run.draw and run.draw.hold)),
        unknown_tasks=len({run.task for run in records if run.task_status == "unseen"}),
        changed_tasks=len({run.task for run in records if run.task_status == "changed"}),
        empty_steps=sum(run.empty_steps for run in records),
    )


def summarise(
    sweep: SweepRecord, records: Sequence[RunRecord], faults: Iterable[Fault] = ()
) -> Report:
    counts = count(records)
    shadowed = counts.audits and not any(run.stopped or run.hold == "reopened" for run in records)
    launches = {run.launch for run in records} - {""}
    own = (f for f in faults if f.sweep == sweep.id or (not f.sweep and f.launch in launches))
    return Report(
        sweep=sweep,
        records=records,
        counts=counts,
        score=score(records),
        savings=savings.estimated(records) if counts.stopped else None,
        would_save=savings.if_enforced(records) if shadowed else None,
        faults=dict(Counter(fault.kind for fault in own)),
    )


def read_report(ledger: Ledger, sweep: SweepRecord) -> Report:
    awaited = (
        evolve(run, hold="reopened", ended=False, draw=None, partial=None, usage=Usage())
        for run in ledger.reopened(sweep.id)
    )
    return summarise(sweep, [*awaited, *ledger.runs(sweep.id)], ledger.home.faults())
