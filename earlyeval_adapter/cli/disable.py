from __future__ import annotations

import click

from earlyeval_adapter.cli import _shared


@click.command()
@_shared.json_option
def disable(as_json: bool) -> None:
    """Stop all stopping, in sweeps that are already running too."""
    from earlyeval_adapter.ledger.home import Home

    Home().set_disabled(True)
    if as_json:
        _shared.print_json({"disabled": True})
    else:
        click.echo("No run will be stopped until `earlyeval enable`.")
