"""Sentences and tables on a terminal, where text from runs must stay text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from earlyeval_adapter.cli._shared import FILE, plain, print_table

if TYPE_CHECKING:
    from earlyeval_adapter.report.tables import Table

_MOST_ROWS = 20

html_option = click.option(
    "--html", type=FILE, envvar="EARLYEVAL_HTML", help="Also write one self-contained page."
)


def say(lines: Iterable[str], *, lead: bool = False) -> None:
    """`lead`: the first line is the answer."""
    for number, line in enumerate(lines):
        click.secho(plain(line), bold=(lead and not number) or None)


def show(table: Table, *, shorten: bool = False) -> None:
    rows = table.rows[:_MOST_ROWS] if shorten else table.rows
    say(["", table.title])
    # On two lines, the headers of figures leave more room for names.
    stacked = ["\n".join(header.rsplit(" ", 1)) for header in table.headers[table.left :]]
    print_table([*table.headers[: table.left], *stacked], rows, left=table.left)
    if more := len(table.rows) - len(rows):
        say([f"{more:,} more are in --json and --html."])
    if table.note:
        say([table.note])
