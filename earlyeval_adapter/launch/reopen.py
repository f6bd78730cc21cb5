"""Setting a job's stopped runs aside, so that the host's own resume runs them in full."""

from __future__ import annotations

from pathlib import Path
from pkgutil import resolve_name

from attrs import evolve

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.ledger.changes import writing
from earlyeval_adapter.ledger.marker import folders_of, token_of
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.runs.files import reason


def named(ledger: Ledger, name: str, only: Path | None = None) -> list[SweepRecord]:
    """A folder with two agents holds two jobs of one name, and its resume runs both."""
    latest = ledger.find_sweep(name)
    shards = {token_of(only)} if only else {run.shard for run in ledger.runs(latest.id)}
    found = [
        sweep
        for sweep in ([latest] if name == latest.id else ledger.series(latest.name))
        if any(run.shard and run.shard in shards for run in ledger.runs(sweep.id))
    ]
    if only and not found:
        raise InputError(f"{only}: is not the folder of a job of {name!r}")
    return found or [latest]


def reopen(ledger: Ledger, sweep: SweepRecord, only: Path | None = None) -> list[RunRecord]:
    """The host's files move first, so that after an interruption the same call ends the work.

    `only` is the one folder to reopen, wherever it is now.
    """
    runs = ledger.runs(sweep.id)
    folders = folders_of(runs)
    if only:
        folders = {token_of(only): only.absolute()}
        runs = [run for run in runs if run.shard in folders]
    stopped = [run for run in runs if run.stopped]
    folders = {run.shard: folders[run.shard] for run in stopped if run.shard in folders}
    adapter = adapters().get(sweep.host)
    if folders and sweep.host and not adapter:
        raise InputError(f"{sweep.name}: the {sweep.host} adapter is not installed")
    for shard, folder in folders.items():
        # Another job may have taken the folder since, with finished runs of the same names.
        if token_of(folder) != shard:
            raise InputError(
                f"{folder}: has been moved or emptied since {sweep.name} ran. "
                "Give the folder of the job to reopen with --job"
            )
    try:
        for shard, folder in folders.items():
            if adapter and adapter.reopen:
                resolve_name(adapter.reopen)(folder, [r.run for r in stopped if r.shard == shard])
    except OSError as error:
        raise InputError(f"{error.filename}: {reason(error)}") from error
    with writing(ledger):
        for run in runs:
            if run.stopped:
                ledger.save(evolve(run, set_aside="reopened"))
            elif run.draw:  # it no longer stands for any that were stopped
                ledger.save(evolve(run, draw=evolve(run.draw, finish_chance=1.0)))
    return stopped
