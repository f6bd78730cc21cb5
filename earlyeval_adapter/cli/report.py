"""The commands that read results: `report` and `compare`."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import click
from attrs import asdict, evolve, frozen

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.errors import EarlyEvalError, InputError
from earlyeval_adapter.launch.labels import label_from_folder
from earlyeval_adapter.ledger.changes import open_ledger
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.records import VERDICTS, RunRecord, SweepRecord, Verdict
from earlyeval_adapter.report import compare as comparing
from earlyeval_adapter.report import gate, tables, text
from earlyeval_adapter.report.sweep import Report, read_report
from earlyeval_adapter.report.tables import Table
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.text import plain


@frozen
class _Job:
    """A job, with what its report needs from the rest of the ledger."""

    report: Report
    #: The jobs of its name, up to itself. Read only if they are to be shown.
    series: list[Report]
    gate: gate.Gate
    #: Of a job that stopped nothing: what each shipped policy would have done.
    policies: Table | None
    trials: dict[str, object]

    def details(self) -> list[Table]:
        savings = self.report.savings or self.report.would_save
        title = "Saved" if self.report.savings else "What stopping flagged runs would save"
        found = [tables.savings_table(title, savings)] if savings else []
        return found + [tables.jobs_table("The series", self.series)] * (len(self.series) > 1)


@click.command()
@click.argument("names", nargs=-1, metavar="[SWEEP]...")
@click.option("--details", is_flag=True, help="Add tables: savings, wrong flags and other jobs.")
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Add up the savings of jobs since this date.",
)
@click.option(
    "--check", is_flag=True, help="Exit 0 to promote, 1 to roll back, or 3 to wait for more audits."
)
@click.option(
    "--direction",
    type=click.Choice(VERDICTS),
    help="Check only flags with this verdict. [default: the policy's heads]",
)
@click.option("--csv", type=_options.FILE, help="Also write a row for each run.")
@_options.html_option
@_options.json_option
def report(
    names: tuple[str, ...],
    details: bool,
    since: datetime | None,
    check: bool,
    direction: Verdict | None,
    csv: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Show a job's score and what it saved.

    SWEEP is a job's name, id or folder, by default the latest job. Any further ones are compared
    with the first.
    """
    with open_ledger() as ledger:
        known = ledger.sweeps() if ledger.path.exists() else []
        if not known:
            raise InputError(f"{ledger.path}: no job has run yet. Start one with `earlyeval run`")
        for output, other in ((csv, html), (html, None)):
            if output:
                _options.refuse_to_overwrite(output, [ledger.path, other])
        chosen = {sweep.id: sweep for sweep in [*map(ledger.find_sweep, names)] or known[-1:]}
        whole = bool(details or check or html or as_json)
        jobs = [_read_job(ledger, sweep, direction, whole=whole) for sweep in chosen.values()]
        related = [s for s in known if not names or s.name in {c.name for c in chosen.values()}]
        recent = [_read(ledger, s) for s in related if since and s.opened >= since.timestamp()]
    first, *rest = reports = [job.report for job in jobs]
    labels = _labels(list(chosen.values()))
    comparisons = [comparing.compare(first.records, other.records) for other in rest]
    compared = [
        ([*comparing.comparison_lines(found, labels[0], label)], found, label)
        for found, label in zip(comparisons, labels[1:], strict=True)
    ]
    answers = [(lines, tables.changes_table(c, labels[0], label)) for lines, c, label in compared]
    if since:
        total = text.total_line(recent, f"{since:%F}")
        answers.insert(0, ([total], tables.jobs_table("Jobs", recent)))
    advice = [[*gate.gate_lines(job.gate)] if check else [] for job in jobs]
    decision = gate.worst(job.gate.decision for job in jobs)

    if csv:
        with replacing(csv) as file:
            file.write(tables.runs_csv(recent if since else reports).encode())
    if html:
        from earlyeval_adapter.report.page import render, write_page

        pages = list(zip(jobs, advice, strict=True))
        write_page(
            html, render("report.html", title=", ".join(labels), answers=answers, jobs=pages)
        )
    if as_json:
        others = [s for s in related[::-1] if s.id not in chosen and (not names or s.name in names)]
        saved = {"jobs": [*map(text.report_json, recent)], **text.total_saved(recent)}
        _show.print_json(
            {
                "sweeps": [*map(_job_json, jobs)],
                "comparisons": [
                    _comparison_json(found, first.sweep.id, other.sweep.id)
                    for found, other in zip(comparisons, rest, strict=True)
                ],
                "others": [*map(asdict, others)],
                "since": since and {"date": f"{since:%F}", **saved},
                "decision": decision,
                "disabled": ledger.home.disabled,
            }
        )
    else:
        for lines, table in answers:
            _print(lines, [table], shorten=not (details or since))
        for job, lines in [] if since and not check else zip(jobs, advice, strict=True):
            _show.say([""] if answers or job is not jobs[0] else [])
            _print_job(job, lines, details=details)
        if details and not names:
            others = [s for s in known[::-1] if s.name != first.sweep.name]
            rows = [[s.name, s.id, s.agent, tables.when(s.opened)] for s in others]
            _print([], [Table("Other jobs", ["Name", "Job", "Agent", "Started"], rows, left=4)])
        if ledger.home.disabled:
            _show.say(["", "Stopping is disabled. `earlyeval enable` turns it on."])
    if check:
        raise SystemExit(gate.EXIT_CODES[decision])


@click.command()
@click.argument("base")
@click.argument("new")
@click.option(
    "--margin",
    type=click.FloatRange(0, 100),
    default=comparing.MARGIN,
    show_default=True,
    metavar="POINTS",
    help="The largest loss that is acceptable.",
)
@click.option("--details", is_flag=True, help="List every task that changed.")
@_options.json_option
def compare(base: str, new: str, margin: float, details: bool, as_json: bool) -> None:
    """Say whether NEW scores worse than BASE.

    Each is a job's name, id or folder, or saved logs, or a results table. PATH:AGENT picks one
    agent of several. The same name twice means the last two jobs of that name.

    Exits 1 if NEW is worse, 0 if it is not worse by more than the margin, and 3 if undecided.
    """
    if math.isnan(margin):
        raise InputError("--margin must be a number of points")
    with open_ledger() as ledger:
        series = ledger.series(base) if base == new and ledger.path.exists() else []
        names = [job.id for job in series[-2:]] if len(series) > 1 else [base, new]
        (old, old_runs), (latest, new_runs) = (_read_side(ledger, name) for name in names)
    if old.id == latest.id:
        click.echo("Both sides are the same runs, so this says nothing of a change.", err=True)
    found = comparing.compare(old_runs, new_runs, margin)
    first, second = _labels([old, latest])
    if as_json:
        _show.print_json(_comparison_json(found, old.id, latest.id))
    else:
        changes = tables.changes_table(found, first, second)
        _print([*comparing.comparison_lines(found, first, second)], [changes], shorten=not details)
    raise SystemExit(comparing.EXIT_CODES[found.decision])


def _read(ledger: Ledger, sweep: SweepRecord) -> Report:
    label_from_folder(ledger, sweep)
    return read_report(ledger, sweep)


def _read_job(ledger: Ledger, sweep: SweepRecord, head: Verdict | None, *, whole: bool) -> _Job:
    found = _read(ledger, sweep)
    named = ledger.series(sweep.name)
    earlier = named[: [job.id for job in named].index(sweep.id)] if whole else []
    series = [*(_read(ledger, job) for job in earlier), found]
    job = _Job(found, series, gate.gate(series, [head] if head else []), None, {})
    if sweep.policy["enforce"] or not found.counts.graded:
        return job
    from earlyeval_adapter.ledger.memory import model_of
    from earlyeval_adapter.replay.summary import try_policies

    try:
        trials = try_policies(found.records, model_of(ledger, sweep), planned=bool(sweep.planned))
    except EarlyEvalError as problem:  # the score needs no model, so it is still shown
        click.echo(plain(f"Other policies cannot be tried on this job. {problem}"), err=True)
        return job
    rows = [
        {"Policy": name, "Saved": tables.percent(trial.saved.mean)}
        | tables.saved_cells(trial.savings)
        | {"Score error": f"{error.points.mean:.1f}", "Random subset": f"{error.random_subset:.1f}"}
        for name, trial in trials.items()
        if (error := trial.error) and trial.stops
    ]
    note = "Errors are points from the full score, beside a random subset's at the same cost."
    table = tables.keyed("What other policies would have done", rows, note=note)
    return evolve(job, policies=table, trials={name: asdict(t) for name, t in trials.items()})


def _read_side(ledger: Ledger, name: str) -> tuple[SweepRecord, Sequence[RunRecord]]:
    """A job of the ledger if there is one, or else saved runs."""
    path, _, agent = (name, "", "") if os.path.lexists(name) else name.partition(":")
    try:
        if not ledger.path.exists():
            raise InputError(f"{name}: no such file or folder, and no job has run yet")
        sweep = ledger.find_sweep(name)
        return sweep, _read(ledger, sweep).records
    except InputError:
        if not os.path.lexists(path):
            raise
    from earlyeval_adapter.runs.read import read_sweeps

    saved = read_sweeps([Path(path)], lambda _: None)
    _show.say_skipped(skipped for sweep in saved for skipped in sweep.skipped)
    saved = [sweep for sweep in saved if sweep.runs]
    found = [s for s in saved if not agent or agent in (s.name, s.runs[0][0].agent)]
    if len(found) != 1:
        listed = ", ".join(sweep.name for sweep in saved[:3]) + ", ..." * (len(saved) > 3)
        raise InputError(f"{name}: pick one sweep with {path}:NAME. It holds {listed}")
    records = [comparing.as_record(number, run) for number, (run, _) in enumerate(found[0].runs)]
    return SweepRecord(id=name, name=found[0].name), records


def _labels(sweeps: Sequence[SweepRecord]) -> list[str]:
    alike = len({sweep.name for sweep in sweeps}) < len(sweeps)
    return [f"{sweep.name} ({sweep.id})" if alike else sweep.name for sweep in sweeps]


def _print(lines: Sequence[str], shown: Sequence[Table | None], *, shorten: bool = True) -> None:
    _show.say(lines, lead=True)
    for table in shown:
        if table and table.rows:
            _show.show_table(table, shorten=shorten)


def _print_job(job: _Job, advice: Sequence[str], *, details: bool) -> None:
    found = job.report
    _print([*advice, ""] if advice else [], [])
    _print([*text.closing_lines(found), f"  {text.history_line(found.sweep)}"], [job.policies])
    if details:
        wrong = tables.flags_table("Wrong flags", found.wrong_flags)
        proven = tables.flags_table("Stopped as failing, yet passed", found.proven_wrong)
        _print([], [*job.details(), wrong, proven], shorten=False)


def _job_json(job: _Job) -> dict[str, object]:
    series = [*map(text.report_json, job.series)]
    more = {"gate": asdict(job.gate), "policies": job.trials}
    return {**series[-1], "jobs": series if len(series) > 1 else [], **more}


def _comparison_json(found: comparing.Comparison, first: str, second: str) -> dict[str, object]:
    finish = [*map(text.run_json, found.finish)]
    return {"first": first, "second": second, **asdict(evolve(found, finish=())), "finish": finish}
