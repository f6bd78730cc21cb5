"""What the commands print: sentences, tables and JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from earlyeval_adapter.text import plain

if TYPE_CHECKING:
    from earlyeval_adapter.report.tables import Table
    from earlyeval_adapter.schema import Skipped

_MOST_ROWS = 20


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> None:
    """The first `left` columns are text, and the rest figures. None prints as a dash."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, header in enumerate(headers):
        table.add_column(header, justify="left" if column < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else plain(cell)) for cell in row))
    console = Console()
    # A file or a pipe has no width to wrap to.
    (console if console.is_terminal else Console(width=1000)).print(table)


def say_skipped(skipped: Iterable[Skipped], *, err: bool = True) -> None:
    lines = [f"Skipped {run.path}: {run.reason}" for run in skipped]
    if more := lines[_MOST_ROWS:]:
        lines[_MOST_ROWS:] = [
            f"Skipped {len(more):,} more, which `earlyeval inspect --json` lists."
        ]
    for line in lines:
        click.echo(plain(line), err=err)


def say(lines: Iterable[str], *, lead: bool = False) -> None:
    """`lead`: the first line is the answer."""
    for number, line in enumerate(lines):
        click.secho(plain(line), bold=(lead and not number) or None)


def show_table(table: Table, *, shorten: bool = False) -> None:
    if not (rows := table.rows[:_MOST_ROWS] if shorten else table.rows):
        return
    say(["", table.title])
    # On two lines, the headers of figures leave more room for names.
    stacked = ["\n".join(header.rsplit(" ", 1)) for header in table.headers[table.left :]]
    print_table([*table.headers[: table.left], *stacked], rows, left=table.left)
    if more := len(table.rows) - len(rows):
        say([f"{more:,} more are in --json."])
    if table.note:
        say([table.note])
