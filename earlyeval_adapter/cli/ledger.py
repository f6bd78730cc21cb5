"""The commands that change the ledger or the kill switch."""

from __future__ import annotations

from pathlib import Path

import click
from attrs import asdict

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.ledger.changes import open_ledger
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.settings import setting
from earlyeval_adapter.text import plural

_WORDS = {
    "changed": "changed",
    "unchanged": "already had this outcome",
    "errors": "are errors, which count as not passed",
    "stopped": "were stopped, so their marks are no outcomes",
    "ambiguous": "left out, since their task ran more than once (give their run names or logs)",
    "stale": "left out, since this report is older than they are (grade them again)",
    "unlabelled": "still have no outcome",
}


@click.command()
@_options.paths_argument
@click.option(
    "--sweep",
    metavar="NAME",
    default=lambda: setting("sweep"),
    help="The job's name or id, if PATH is not in its output folder.",
)
@_options.json_option
def label(paths: tuple[Path, ...], sweep: str, as_json: bool) -> None:
    """Give a job its outcomes, from a grader's report, a CSV or logs."""
    from earlyeval_adapter.launch.labels import apply, read_labels

    with open_ledger() as ledger:
        labels = read_labels(ledger, paths, sweep)
        sweeps = apply(ledger, labels)
    _show.say_skipped(labels.skipped)
    if as_json:
        _show.print_json({"sweeps": sweeps, "skipped": list(map(asdict, labels.skipped))})
        return
    for row in sweeps:
        rest = "".join(f"; {row[kind]} {words}" for kind, words in _WORDS.items() if row[kind])
        _show.say([f"{row['name']} ({row['id']}): {row['labelled']} labelled{rest}."])


@click.command()
@click.argument("name", metavar="SWEEP")
@click.option(
    "--job",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="The job of that name in this folder, and not the latest.",
)
@_options.json_option
def reopen(name: str, job: Path | None, as_json: bool) -> None:
    """Set skipped and stopped runs aside, for a resume to run them in full."""
    from earlyeval_adapter.launch.reopen import named, reopen

    with open_ledger() as ledger:
        done = [(sweep, reopen(ledger, sweep, job)) for sweep in named(ledger, name, job)]
    if as_json:
        rows = [{"id": s.id, "name": s.name, "reopened": [r.run for r in runs]} for s, runs in done]
        _show.print_json({"sweeps": rows})
        return
    for sweep, runs in done:
        _show.say([f"{sweep.name} ({sweep.id}): {plural(len(runs), 'stopped run')} set aside."])
    if any(runs for _, runs in done):
        click.echo("Resume the job under `earlyeval run` as before, and they will run in full.")


@click.command()
@_options.json_option
def disable(as_json: bool) -> None:
    """Stop all stopping, in jobs that are already running too."""
    # It names the folder, because a job with another EARLYEVAL_HOME is out of its reach.
    _switch(True, as_json, "No run recorded in {} will be stopped until `earlyeval enable`.")


@click.command()
@_options.json_option
def enable(as_json: bool) -> None:
    """Undo `disable`."""
    _switch(False, as_json, "Policies may stop runs again.")


def _switch(disabled: bool, as_json: bool, line: str) -> None:
    home = Home()
    home.set_disabled(disabled)
    if as_json:
        _show.print_json({"disabled": disabled})
    else:
        _show.say([line.format(home.path)])
