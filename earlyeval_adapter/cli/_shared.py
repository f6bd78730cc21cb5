"""Options and output that the commands have in common."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from earlyeval_adapter.errors import InputError

FILE = click.Path(dir_okay=False, path_type=Path)

paths_argument = click.argument(
    "paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(min=1),
    callback=lambda _ctx, _param, jobs: jobs or -1,
    envvar="EARLYEVAL_JOBS",
    help="Processes to use. [default: one a core]",
)
policy_option = click.option(
    "--policy",
    default="shadow",
    show_default=True,
    envvar="EARLYEVAL_POLICY",
    help="A policy's name or file.",
)
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    envvar="EARLYEVAL_SET",
    help="Change one value of the policy.",
)


def refuse_to_overwrite(output: Path, inputs: Iterable[Path | None]) -> None:
    if any(path and path.resolve() == output.resolve() for path in inputs):
        raise InputError(f"{output}: is also an input, and would be overwritten")


def plain(value: object) -> str:
    """Text that a terminal shows as it is: names from runs may hold escape codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, allow_nan=False))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1, title: str = ""
) -> None:
    """The first `left` columns are text, and the rest figures. None prints as a dash."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, title=Text(plain(title)), title_justify="left")
    table.pad_edge = table.show_edge = False
    for column, header in enumerate(headers):
        table.add_column(header, justify="left" if column < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else plain(cell)) for cell in row))
    console = Console()
    # A file or a pipe has no width to wrap to.
    (console if console.is_terminal else Console(width=1000)).print(table)
