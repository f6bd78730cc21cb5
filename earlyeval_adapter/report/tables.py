"""Reports as tables: for the terminal, the page and spreadsheets."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from attrs import frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.report.compare import Comparison
from earlyeval_adapter.report.estimate import credit_runs
from earlyeval_adapter.report.savings import Savings
from earlyeval_adapter.report.sweep import Report
from earlyeval_adapter.report.text import dollars, span
from earlyeval_adapter.text import plain

_CSV_HEADER = (
    "job,name,agent,task,run,attempt,started,status,resolved,credit,chance,finish_chance,"
    "verdict,draw_step,steps,cost,seconds,input_tokens,cached_tokens,output_tokens"
)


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
    return None if value is None else f"{value:+.1f}" if round(value, 1) else "0.0"


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.2f}"


def drivers(pushes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {push:+.2f}" for name, push in pushes.items() if round(push, 2))


def savings_table(report: Report) -> Table:
    title = "Saved" if report.savings else "What stopping every flagged run would save"
    if not (savings := report.savings or report.would_save):
        return Table(title, [], [])
    whole = "{:,.0f}".format
    measures = [
        ("Cost", savings.cost, dollars),
        ("Agent hours", savings.seconds, hours),
        ("Steps", savings.steps, whole),
        ("Uncached input tokens", savings.input_tokens, whole),
        ("Cached input tokens", savings.cached_tokens, whole),
        ("Output tokens", savings.output_tokens, whole),
    ]
    rows = [
        [name, written(share.saved), written(share.total), percent(share.percent)]
        for name, share, written in measures
        if share and share.total
    ]
    note = "Some token counts are estimated from the length of the text." * savings.tokens_estimated
    return Table(title, ["", "Saved", "Full sweep", "Share"], rows, note=note)


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%F %R}"


def keyed(title: str, rows: Sequence[Mapping[str, object]], note: str = "") -> Table:
    """From rows by header. Columns with nothing in them are left out."""
    headers = [key for key in (rows[0] if rows else ()) if any(r[key] is not None for r in rows)]
    return Table(title, headers, [[row[key] for key in headers] for row in rows], note=note)


def saved_cells(savings: Savings | None) -> dict[str, str | None]:
    cost, seconds = (savings.cost, savings.seconds) if savings else (None, None)
    return {
        "Dollars saved": dollars(cost.saved) if cost else None,
        "Agent hours saved": hours(seconds.saved) if seconds else None,
    }


def jobs_table(jobs: Iterable[Report]) -> Table:
    rows = [
        {"Name": job.sweep.name, "Score": percent(job.score.headline if job.score else None)}
        | {"95% interval": span(job.score.interval) if job.score and job.counts.stopped else None}
        | saved_cells(job.savings)
        | {"Runs": f"{job.counts.runs:,}", "Policy": job.sweep.policy["name"]}
        | {"Started": when(job.sweep.opened), "Job": job.sweep.id}
        for job in jobs
    ]
    return keyed("Jobs", rows)


def wrong_table(report: Report) -> Table:
    wrong = [*report.wrong_flags, *report.proven_wrong]
    rows = [[r.task, r.run, r.flag.reason, drivers(r.flag.drivers)] for r in wrong if r.flag]
    return Table("Wrong flags", ["Task", "Run", "Reason", "Driven by"], rows, left=4)


def changes_table(found: Comparison) -> Table:
    rows = [
        [c.task, "{} of {}".format(*c.first), "{} of {}".format(*c.second)] for c in found.changed
    ]
    lost = sum(change.gain < 0 for change in found.changed)
    title = f"Of the tasks that both finished, {lost:,} got worse and {len(rows) - lost:,} better"
    return Table(title, ["Task", "Passes before", "Passes after"], rows)


def runs_csv(reports: Iterable[Report]) -> str:
    """A row a run. No cell can be taken for a formula."""
    text = io.StringIO()
    text.write(f"{_CSV_HEADER}\r\n")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for report in reports:
        sweep = report.sweep
        credit = {c.run.id: round(c.value, 6) for c in credit_runs(report.records)}
        for run in report.records:
            names = map(_inert, [sweep.id, sweep.name, sweep.agent, run.task, run.run])
            draw, used = run.draw, run.usage
            row: list[object] = [*names, run.attempt, when(run.started), _status(run)]
            row += [None if run.outcome is None else int(run.outcome), credit.get(run.id)]
            row += [draw.chance, draw.finish_chance] if draw else [run.chance, 1]
            row += [run.flag and run.flag.verdict, draw and draw.step, used.steps, used.cost]
            row += [used.seconds, used.input_tokens, used.cached_tokens, used.output_tokens]
            writer.writerow(row)
    return text.getvalue()


def _inert(name: str) -> str:
    """Spreadsheets show a cell that starts with an apostrophe as text."""
    name = plain(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _status(run: RunRecord) -> str:
    if run.stopped:
        return "skipped" if run.skipped else "stopped"
    if run.error or run.outcome is not None:
        return "error" if run.error else "passed" if run.outcome else "failed"
    return "ungraded" if run.ended else "reopened" if run.awaited else "running"
