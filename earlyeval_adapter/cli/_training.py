"""The options that `train` and `replay` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

from earlyeval_adapter.cli._options import FILE

F = TypeVar("F", bound=Callable[..., Any])


def _numbers(_ctx: click.Context, _param: click.Parameter, given: list[str]) -> dict[str, float]:
    pairs = (option.partition("=") for option in given)
    try:
        return {key.strip(): float(value) for key, _, value in pairs}
    except ValueError:
        raise click.BadParameter("expected KEY=NUMBER") from None


def training_options(command: F) -> F:
    """Adds the keyword arguments of `Trainer.from_files`."""
    options = [
        click.option(
            "--recipe",
            type=click.Choice(["default", "paper"]),
            default="default",
            envvar="EARLYEVAL_RECIPE",
            help="How to build the model.",
        ),
        click.option(
            "--outcomes",
            type=FILE,
            multiple=True,
            envvar="EARLYEVAL_OUTCOMES",
            help="A table of other agents' results: agent, task, resolved.",
        ),
        click.option(
            "--references",
            type=FILE,
            envvar="EARLYEVAL_REFERENCES",
            help="SWE-bench tasks with their gold patches, as JSON Lines.",
        ),
        click.option("--from", "base", metavar="MODEL", help="Add to this model's history."),
        click.option(
            "--option",
            "options",
            multiple=True,
            metavar="KEY=NUMBER",
            callback=_numbers,
            help="Change one setting of the recipe.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
