"""The `earlyeval` command. Each sub-command is the function of that name in its own module."""

from __future__ import annotations

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from earlyeval_adapter.errors import EarlyEvalError
from earlyeval_adapter.text import plain


class _Commands(click.Group):
    """Imports a command only when it is asked for, to keep start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in iter_modules(__path__) if module.name[0] != "_"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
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
    """Stop agent evaluation runs once their result is plain."""
