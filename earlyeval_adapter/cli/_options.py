"""Options that the commands have in common."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import click

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.settings import setting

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
    metavar="NAME",
    default=lambda: setting("policy") or "shadow",
    envvar="EARLYEVAL_POLICY",
    help="A policy's name or file. [default: shadow, which stops nothing]",
)
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    envvar="EARLYEVAL_SET",
    help="Change one value of the policy.",
)
html_option = click.option(
    "--html", type=FILE, envvar="EARLYEVAL_HTML", help="Also write one self-contained page."
)


def refuse_to_overwrite(output: Path, inputs: Iterable[Path | None]) -> None:
    if any(path and path.resolve() == output.resolve() for path in inputs):
        raise InputError(f"{output}: is also an input, and would be overwritten")
