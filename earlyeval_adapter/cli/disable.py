from __future__ import annotations

import click

from earlyeval_adapter.cli import _options, _show


@click.command()
@_options.json_option
def disable(as_json: bool) -> None:
    """Stop all stopping, in sweeps that are already running too."""
    from earlyeval_adapter.ledger.home import Home

    home = Home()
    home.set_disabled(True)
    if as_json:
        _show.print_json({"disabled": True})
    else:
        # A sweep with another EARLYEVAL_HOME is out of its reach.
        _show.say([f"No run recorded in {home.path} will be stopped until `earlyeval enable`."])
