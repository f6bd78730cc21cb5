from __future__ import annotations

from pathlib import Path

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.text import plain

_WORDS = {
    "changed": "changed",
    "unchanged": "already had this outcome",
    "stopped": "were stopped, so their marks are no outcomes",
    "ambiguous": "left out, since their task ran more than once (give the job's own folder)",
    "stale": "left out, since this report is older than they are (grade them again)",
    "unlabelled": "still have no outcome",
}


@click.command()
@_options.paths_argument
@click.option(
    "--sweep",
    metavar="NAME",
    envvar="EARLYEVAL_SWEEP",
    help="The sweep's name or id, if PATH is not in its output folder.",
)
@_options.json_option
def label(paths: tuple[Path, ...], sweep: str | None, as_json: bool) -> None:
    """Give a sweep its outcomes, from a grader's report or logs."""
    from attrs import asdict

    from earlyeval_adapter.launch.labels import apply, read_labels
    from earlyeval_adapter.ledger.home import Home
    from earlyeval_adapter.ledger.store import Ledger

    ledger = Ledger(Home().ledger)
    labels = read_labels(ledger, paths, sweep)
    sweeps = apply(ledger, labels)
    _show.say_skipped(labels.skipped)
    if as_json:
        _show.print_json({"sweeps": sweeps, "skipped": list(map(asdict, labels.skipped))})
        return
    for row in sweeps:
        rest = "".join(f"; {row[kind]} {words}" for kind, words in _WORDS.items() if row[kind])
        click.echo(plain(f"{row['name']} ({row['id']}): {row['labelled']} labelled{rest}."))
