from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.errors import InputError

if TYPE_CHECKING:
    from earlyeval_adapter.records import RunRecord, SweepRecord
    from earlyeval_adapter.report.compare import Comparison
    from earlyeval_adapter.report.sweep import Report


@click.command()
@click.argument("names", nargs=-1, metavar="[SWEEP]...")
@_options.html_option
@click.option(
    "--check",
    is_flag=True,
    help="Exit 0 to promote, 1 to roll back, or 3 if more audits are needed.",
)
@click.option(
    "--direction",
    "heads",
    type=click.Choice(["success", "failure"]),
    callback=lambda _ctx, _param, head: [head] if head else [],
    help="Check only flags with this verdict. [default: the policy's heads]",
)
@_options.json_option
def report(
    names: tuple[str, ...], html: Path | None, check: bool, heads: list[str], as_json: bool
) -> None:
    """Show a live sweep's savings and score, and whether to promote.

    SWEEP is a name or an id, by default the latest. Further sweeps are compared with the first.
    """
    from earlyeval_adapter.ledger.home import Home
    from earlyeval_adapter.ledger.store import Ledger
    from earlyeval_adapter.report.compare import compare
    from earlyeval_adapter.report.gate import EXIT_CODES, worst
    from earlyeval_adapter.report.sweep import read_report

    home = Home()
    ledger = Ledger(home.ledger)
    known = ledger.sweeps() if home.ledger.exists() else []
    if not known:
        raise InputError(f"{home.ledger}: no sweep has run yet. Start one with `earlyeval run`")
    chosen = {sweep.id: sweep for sweep in [*map(ledger.find_sweep, names)] or known[-1:]}
    ledger.close()
    # A name means its latest sweep, so the user should see any others that it could have meant.
    others = [s for s in known[::-1] if s.id not in chosen and (not names or s.name in names)]
    reports = [read_report(home, sweep, heads) for sweep in chosen.values()]
    comparisons = [compare(reports[0].records, other.records) for other in reports[1:]]
    decision = worst(report.gate.decision for report in reports)

    if html:
        from earlyeval_adapter.report.page import report_page, write_page

        _options.refuse_to_overwrite(html, [home.ledger])
        write_page(html, report_page(reports, comparisons))
    if as_json:
        data = _json(reports, comparisons, others)
        _show.print_json(data | {"decision": decision, "disabled": home.disabled})
    else:
        _print(reports, comparisons, check=check)
        _list(others)
        if home.disabled:
            _show.say(["", "Stopping is disabled. `earlyeval enable` turns it on."])
    if check:
        raise SystemExit(EXIT_CODES[decision])


def _print(reports: Sequence[Report], comparisons: Sequence[Comparison], *, check: bool) -> None:
    from earlyeval_adapter.report import tables, words

    names = tables.labels(reports)
    for report in reports:
        _show.say([""] if report is not reports[0] else [])
        _show.say([words.title(report), *words.closing_lines(report)], lead=True)
        for table in [] if check else tables.report_tables(report):
            _show.show_table(table)
        _show.say([""])
        _show.say(words.gate_lines(report.gate), lead=True)
    first, *rest = names.values()
    for name, comparison in zip(rest, comparisons, strict=True):
        _show.say([""])
        _show.say(words.comparison_lines(comparison, first, name), lead=True)
        if comparison.finish:
            _show.show_table(tables.finish_table(comparison.finish, names), shorten=True)


def _list(sweeps: Sequence[SweepRecord]) -> None:
    from earlyeval_adapter.report.tables import Table

    rows = [
        [s.name, s.id, s.agent, s.policy["name"], f"{datetime.fromtimestamp(s.opened):%F %R}"]
        for s in sweeps
    ]
    if rows:
        headers = ["Name", "Id", "Agent", "Policy", "Started"]
        _show.show_table(Table("Other sweeps", headers, rows, left=5), shorten=True)


def _json(
    reports: Sequence[Report], comparisons: Sequence[Comparison], others: Sequence[SweepRecord]
) -> dict[str, Any]:
    from attrs import asdict

    from earlyeval_adapter.report import words

    def named(run: RunRecord) -> dict[str, Any]:
        names = {"sweep": run.sweep, "task": run.task, "run": run.run, "attempt": run.attempt}
        return names | ({**asdict(run.flag), "reason": run.flag.reason} if run.flag else {})

    sweeps = [
        asdict(report.sweep)
        | asdict(report, filter=lambda field, _: field.name not in ("sweep", "records"))
        | {
            "wrong_flags": [*map(named, report.wrong_flags)],
            "proven_wrong": [*map(named, report.proven_wrong)],
            "blind": words.blindness(report),
            "notes": [*words.notes(report)],
        }
        for report in reports
    ]
    compared = [
        {"first": reports[0].sweep.id, "second": other.sweep.id}
        | asdict(comparison, recurse=False)
        | {"finish": [*map(named, comparison.finish)]}
        for other, comparison in zip(reports[1:], comparisons, strict=True)
    ]
    return {"sweeps": sweeps, "comparisons": compared, "others": [*map(asdict, others)]}
