from __future__ import annotations

from pathlib import Path

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.text import plain


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--job",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Only this one of the jobs that the sweep joins.",
)
@_options.json_option
def reopen(name: str, job: Path | None, as_json: bool) -> None:
    """Set stopped runs aside, for a resume to run them in full."""
    from earlyeval_adapter.launch.reopen import named, reopen
    from earlyeval_adapter.ledger.home import Home
    from earlyeval_adapter.ledger.store import Ledger
    from earlyeval_adapter.report.words import some

    ledger = Ledger(Home().ledger)
    done = [(sweep, reopen(ledger, sweep, job)) for sweep in named(ledger, name, job)]
    if as_json:
        rows = [{"id": s.id, "name": s.name, "reopened": [r.run for r in runs]} for s, runs in done]
        _show.print_json({"sweeps": rows})
        return
    for sweep, runs in done:
        line = f"{sweep.name} ({sweep.id}): {some(len(runs), 'stopped run')} set aside."
        click.echo(plain(line))
    if any(runs for _, runs in done):
        click.echo("Resume the job with early stopping as before, and they will run in full.")
