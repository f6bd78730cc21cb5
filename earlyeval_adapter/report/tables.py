"""A report in tables, shared by the terminal and the page."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.report.savings import MEASURES, Savings, Share
from earlyeval_adapter.report.score import Score
from earlyeval_adapter.report.sweep import Job, Report
from earlyeval_adapter.report.words import span

MEASURE_NAMES = ("Cost", "Steps", "Uncached input", "Cached input", "Output")


@frozen
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    #: This many columns are text, and the rest figures.
    left: int = 1
    note: str = ""


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.1f}%"


def signed(value: float | None) -> str | None:
    return None if value is None else f"{value:+.1f}" if value else "0.0"


def drivers(pushes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {push:+.2f}" for name, push in pushes.items())


def shares(savings: Savings) -> list[Share | None]:
    return [getattr(savings, measure) for measure in MEASURES]


def savings_table(report: Report) -> Table | None:
    savings = report.savings or report.would_save
    if savings is None:
        return None
    mark = "~" if savings.estimated else ""
    rows = [
        [name, f"{mark}{share.saved:{form}}", f"{mark}{share.total:{form}}", percent(share.percent)]
        for name, share in zip(MEASURE_NAMES, shares(savings), strict=True)
        for form in [",.2f" if name == "Cost" else ",.0f"]
        if share
    ]
    notes = {
        "~ marks an estimate: the rest of a stopped run never happened.": savings.estimated,
        "Some token counts are estimated from the length of the text.": savings.tokens_estimated,
    }
    title = "Saved by the stops" if report.savings else "What stopping at the flags would save"
    note = " ".join(note for note, applies in notes.items() if applies)
    return Table(title, ["", "Saved", "Of", "Share"], rows, note=note)


def score_table(score: Score | None) -> Table | None:
    if score is None or score.basis == "full" or score.headline is None:
        return None
    rows = [
        ["With verdicts", percent(score.with_verdicts), None],
        ["The host's own" + (", at least" if score.unmarked else ""), percent(score.host), None],
    ]
    if score.interval:
        rows.append(["Unbiased, from the audits", percent(score.corrected), span(score.interval)])
    rows.append(["Assuming nothing", None, span(score.range)])
    return Table("The score, counted each way", ["", "Score", "Interval"], rows)


def jobs_table(jobs: Sequence[Job]) -> Table | None:
    rows = [
        [
            job.folder or None,
            job.counts.runs,
            job.counts.stopped,
            percent(job.score.headline) if job.score else None,
            span(job.score.interval or job.score.range) if job.score else None,
        ]
        for job in jobs
    ]
    headers = ["Folder", "Runs", "Stopped", "Score", "Interval"]
    return Table("The score of each job", headers, rows) if rows else None


def flag_table(title: str, runs: Iterable[RunRecord]) -> Table | None:
    rows = [
        [run.task, run.run, run.flag.reason, drivers(run.flag.drivers) or None]
        for run in runs
        if run.flag
    ]
    return Table(title, ["Task", "Run", "Reason", "Driven by"], rows, left=4) if rows else None


def report_tables(report: Report) -> list[Table]:
    tables = [
        score_table(report.score),
        jobs_table(report.jobs),
        savings_table(report),
        flag_table("Wrong flags", report.wrong_flags),
        flag_table("Stops proven wrong: their partial work passed", report.proven_wrong),
    ]
    return [table for table in tables if table]


def finish_table(runs: Iterable[RunRecord], names: Mapping[str, str]) -> Table:
    rows = [[names[run.sweep], run.task, run.run, *_standing(run)] for run in runs]
    return Table("Runs to finish", ["Sweep", "Task", "Run", "Counted as", "Risk"], rows, left=4)


def _standing(run: RunRecord) -> tuple[str, str | None]:
    if run.flag and run.stopped:
        return run.flag.verdict, percent(100 * run.flag.risk)
    return "failure (ungraded)", None


def labels(reports: Sequence[Report]) -> dict[str, str]:
    """What to call each sweep, by its id. Two agents in one job have one name."""
    sweeps = [report.sweep for report in reports]
    alike = len({sweep.name for sweep in sweeps}) < len(sweeps)
    return {s.id: f"{s.name} ({s.id})" if alike else s.name for s in sweeps}
