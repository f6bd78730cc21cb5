from __future__ import annotations

import click

from earlyeval_adapter.cli import _options, _show


@click.command()
@_options.json_option
def enable(as_json: bool) -> None:
    """Undo `disable`."""
    from earlyeval_adapter.ledger.home import Home

    Home().set_disabled(False)
    if as_json:
        _show.print_json({"disabled": False})
    else:
        click.echo("Policies may stop runs again.")
