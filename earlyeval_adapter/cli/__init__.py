"""The `earlyeval` command. Each sub-command is the function of that name in one of its modules."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from earlyeval_adapter.errors import EarlyEvalError
from earlyeval_adapter.text import plain

#: In the order that `--help` lists them.
_MODULES = {
    "run": "run",
    "report": "report",
    "compare": "report",
    "replay": "replay",
    "policies": "run",
    "label": "ledger",
    "reopen": "ledger",
    "disable": "ledger",
    "enable": "ledger",
    "serve": "run",
    "inspect": "logs",
    "convert": "logs",
    "train": "train",
    "models": "train",
}


class _Commands(click.Group):
    """Imports a command only when it is asked for, to keep start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__name__}.{_MODULES[cmd_name]}")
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
