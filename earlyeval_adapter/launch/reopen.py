"""Setting a sweep's stopped runs aside, so that the host's own resume runs them in full."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from pkgutil import resolve_name

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.ledger.job import job_of
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.runs.files import reason


def named(ledger: Ledger, name: str, only: Path | None = None) -> list[SweepRecord]:
    """One job with two agents is two sweeps of one name, and its resume runs both."""
    latest = ledger.find_sweep(name)
    jobs = ({job_of(only)} if only else {run.job for run in ledger.runs(latest.id)}) - {""}
    found = [
        sweep
        for sweep in ledger.sweeps()
        if name in (sweep.id, sweep.name) and any(run.job in jobs for run in ledger.runs(sweep.id))
    ]
    if only and not found:
        raise InputError(f"{only}: is not the folder of a job of {name!r}")
    return found or [latest]


def reopen(ledger: Ledger, sweep: SweepRecord, only: Path | None = None) -> list[RunRecord]:
    """The host's files move first, so that after an interruption the same call ends the work.

    `only` is the folder of the one job to reopen, wherever it is now.
    """
    runs = ledger.runs(sweep.id)
    folders = {run.job: Path(run.folder) for run in runs if run.folder}  # the latest place
    if only:
        folders = {job_of(only): only.absolute()}
        runs = [run for run in runs if run.job and run.job in folders]
    stopped = defaultdict(list)
    for run in runs:
        if run.stopped:
            stopped[run.job].append(run)
    adapter = adapters().get(sweep.host)
    try:
        for job in stopped.keys() & folders.keys():
            if sweep.host and not adapter:
                raise InputError(f"{sweep.name}: the {sweep.host} adapter is not installed")
            # Another job may have taken the folder since, with finished runs of the same names.
            if job_of(folders[job]) != job:
                raise InputError(
                    f"{folders[job]}: has been moved or emptied since {sweep.name} ran. "
                    "Give the folder of the job to reopen with --job"
                )
        for job, batch in stopped.items():
            if adapter and adapter.reopen and job in folders:
                resolve_name(adapter.reopen)(folders[job], [run.run for run in batch])
            with ledger.transaction():
                for run in batch:
                    ledger.change(run.id, set_aside="reopened")
    except OSError as error:
        raise InputError(f"{error.filename}: {reason(error)}") from error
    return [run for batch in stopped.values() for run in batch]
