"""The `earlyeval` command. Each sub-command is the function of that name in one of its modules."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from earlyeval_adapter.errors import EarlyEvalError
from earlyeval_adapter.text import plain

#: Each command's module, and its line in `--help`.
_COMMANDS = {
    "run": ("run", "Run your own evaluation, unedited, under a policy."),
    "report": ("report", "Show a job's score and what it saved."),
    "compare": ("report", "Say whether a change made the score worse."),
    "replay": ("replay", "Try a policy on saved runs or a table of results."),
    "policies": ("run", "List the policies that can be named."),
    "label": ("ledger", "Give a job its outcomes afterwards."),
    "reopen": ("ledger", "Have a resume run what was skipped or stopped."),
    "disable": ("ledger", "Stop all stopping, at once."),
    "enable": ("ledger", "Undo `disable`."),
    "serve": ("run", "Judge runs over HTTP, for several machines."),
    "inspect": ("logs", "Show what can be read from saved runs."),
    "convert": ("logs", "Write saved runs in the common schema."),
    "train": ("train", "Make an outcome predictor of your own."),
    "models": ("train", "List the bundled predictors."),
}


class _Commands(click.Group):
    """Imports a command only when it is asked for, to keep start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EarlyEvalError as error:
            click.echo(f"earlyeval: {plain(error)}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="earlyeval-adapter")
def main() -> None:
    """Get an agent's benchmark score for a part of the cost."""
