"""The commands that read results: `report` and `compare`."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click
from attrs import asdict, evolve, frozen

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.errors import EarlyEvalError, InputError
from earlyeval_adapter.launch.labels import label_from_folder
from earlyeval_adapter.ledger.changes import open_ledger
from earlyeval_adapter.ledger.memory import model_of
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.records import VERDICTS, RunRecord, SweepRecord, Verdict
from earlyeval_adapter.report import compare as comparing
from earlyeval_adapter.report import gate, tables, text
from earlyeval_adapter.report.compare import MARGIN, Comparison
from earlyeval_adapter.report.sweep import Report, read_report
from earlyeval_adapter.report.tables import Table
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.text import plain

if TYPE_CHECKING:
    from earlyeval_adapter.replay.summary import OverSeeds

_DATE, _POINTS = click.DateTime(["%Y-%m-%d"]), click.FloatRange(0, 100)


@frozen
class _Job:
    report: Report
    #: The jobs of its name, up to itself. The earlier ones are read only if they are to be shown.
    series: list[Report]
    gate: gate.Gate
    #: Of a job that stopped nothing: what each shipped policy would have done.
    trials: dict[str, OverSeeds]

    @property
    def policies(self) -> Table:
        rows = [
            {"Policy": name, "Saved": tables.percent(trial.saved.mean)}
            | tables.saved_cells(trial.savings)
            | {"Error": f"{error.points.mean:.1f}", "Random subset": f"{error.random_subset:.1f}"}
            for name, trial in self.trials.items()
            if (error := trial.error) and trial.stops
        ]
        note = "Errors are points from the full score, beside a random subset's at the same cost."
        return tables.keyed("What other policies would have done", rows, note)

    def json(self) -> dict[str, object]:
        series = [*map(text.report_json, self.series)]
        policies = {name: asdict(trial) for name, trial in self.trials.items()}
        jobs = series if len(series) > 1 else []
        return series[-1] | {"jobs": jobs, "gate": asdict(self.gate), "policies": policies}


@click.command()
@click.argument("names", nargs=-1, metavar="[SWEEP]...")
@click.option("--details", is_flag=True, help="Add tables: savings, wrong flags and other jobs.")
@click.option("--since", type=_DATE, metavar="YYYY-MM-DD", help="Add up the savings since then.")
@click.option("--check", is_flag=True, help="Exit 0 to promote, 1 to roll back, or 3 to wait.")
@click.option("--direction", type=click.Choice(VERDICTS), help="Check only flags of this verdict.")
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
        whole = bool(check or html or as_json)
        jobs = [_read_job(ledger, sweep, direction, whole=whole) for sweep in chosen.values()]
        related = [s for s in known if not names or s.name in {c.name for c in chosen.values()}]
        listed = [s for s in related if (s.opened >= since.timestamp() if since else details)]
        recent = [_read(ledger, sweep) for sweep in listed]
    first, *rest = reports = [job.report for job in jobs]
    compared = [(first.sweep, b.sweep, comparing.compare(first.records, b.records)) for b in rest]
    answers = [[text.total_line(recent, f"{since:%F}")]] if since else []
    answers += [[*comparing.comparison_lines(*each)] for each in compared]
    answers += [[*gate.gate_lines(job.gate)] for job in jobs if check]
    decision = gate.worst(job.gate.decision for job in jobs)

    if csv:
        with replacing(csv) as file:
            file.write(tables.runs_csv(recent if since else reports).encode())
    if html:
        from earlyeval_adapter.report.page import render, write_page

        series = recent or jobs[0].series
        write_page(html, render("report.html", answers=answers, jobs=jobs, series=series))
    if as_json:
        others = [s for s in related[::-1] if s.id not in chosen and (not names or s.name in names)]
        saved = {"jobs": [*map(text.report_json, recent)], **text.total_saved(recent)}
        _show.print_json(
            {
                "sweeps": [job.json() for job in jobs],
                "comparisons": [_comparison_json(*each) for each in compared],
                "others": [*map(asdict, others)],
                "since": since and {"date": f"{since:%F}", **saved},
                "decision": decision,
                "disabled": ledger.home.disabled,
            }
        )
    else:
        for lines in answers:
            _show.say([*lines, ""], lead=True)
        for job in jobs:
            found = job.report
            _show.say(
                [*text.closing_lines(found), f"  {text.history_line(found.sweep)}"], lead=True
            )
            more = [tables.savings_table(found), tables.wrong_table(found)] if details else []
            for table in (job.policies, *more):
                _show.show_table(table)
        _show.show_table(tables.jobs_table(recent))
        if ledger.home.disabled:
            _show.say(["", "Stopping is disabled. `earlyeval enable` turns it on."])
    if check:
        raise SystemExit(gate.EXIT_CODES[decision])


@click.command()
@click.argument("base")
@click.argument("new")
@click.option("--margin", type=_POINTS, default=MARGIN, help="Points of loss to rule out (5).")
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
    if as_json:
        _show.print_json(_comparison_json(old, latest, found))
    else:
        _show.say(comparing.comparison_lines(old, latest, found), lead=True)
        _show.show_table(tables.changes_table(found), shorten=not details)
    raise SystemExit(comparing.EXIT_CODES[found.decision])


def _read(ledger: Ledger, sweep: SweepRecord) -> Report:
    label_from_folder(ledger, sweep)
    return read_report(ledger, sweep)


def _read_job(ledger: Ledger, sweep: SweepRecord, head: Verdict | None, *, whole: bool) -> _Job:
    found = _read(ledger, sweep)
    named = ledger.series(sweep.name)
    earlier = named[: [job.id for job in named].index(sweep.id)] if whole else []
    series = [*(_read(ledger, job) for job in earlier), found]
    trials = {}
    if found.counts.graded and not sweep.policy["enforce"]:
        from earlyeval_adapter.replay.summary import try_policies

        try:
            model = model_of(ledger, sweep)
            trials = try_policies(found.records, model, planned=bool(sweep.planned))
        except EarlyEvalError as error:  # the score needs no model, so it is still shown
            click.echo(plain(f"Other policies cannot be tried on this job. {error}"), err=True)
    return _Job(found, series, gate.gate(series, [head] if head else []), trials)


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
    saved = read_sweeps([Path(path)], lambda _: None)
    _show.say_skipped(skipped for sweep in saved for skipped in sweep.skipped)
    saved = [sweep for sweep in saved if sweep.runs]
    found = [s for s in saved if not agent or agent in (s.name, s.runs[0][0].agent)]
    if len(found) != 1:
        listed = ", ".join(sweep.name for sweep in saved[:3]) + ", ..." * (len(saved) > 3)
        raise InputError(f"{name}: pick one sweep with {path}:NAME. It holds {listed}")
    records = [comparing.as_record(number, run) for number, (run, _) in enumerate(found[0].runs)]
    return SweepRecord(id=name, name=found[0].name), records


def _comparison_json(old: SweepRecord, new: SweepRecord, found: Comparison) -> dict[str, object]:
    finish = [*map(text.run_json, found.finish)]
    return {"first": old.id, "second": new.id, **asdict(evolve(found, finish=())), "finish": finish}
