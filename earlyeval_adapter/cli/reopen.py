from __future__ import annotations

import click

from earlyeval_adapter.cli import _shared


@click.command()
@click.argument("name", metavar="SWEEP")
@_shared.json_option
def reopen(name: str, as_json: bool) -> None:
    """Set stopped runs aside, so that the host's resume runs them in full."""
    from earlyeval_adapter.launch.reopen import named, reopen
    from earlyeval_adapter.ledger.home import Home
    from earlyeval_adapter.ledger.store import Ledger
    from earlyeval_adapter.report.words import some

    ledger = Ledger(Home().ledger)
    done = [(sweep, reopen(ledger, sweep)) for sweep in named(ledger, name)]
    if as_json:
        rows = [{"id": s.id, "name": s.name, "reopened": [r.run for r in runs]} for s, runs in done]
        _shared.print_json({"sweeps": rows})
        return
    for sweep, runs in done:
        line = f"{sweep.name} ({sweep.id}): {some(len(runs), 'stopped run')} set aside."
        click.echo(_shared.plain(line))
    if any(runs for _, runs in done):
        click.echo("Resume the job under `earlyeval run`, and they will run in full.")
