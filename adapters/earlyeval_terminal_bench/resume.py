"""Bringing the ledger in line with a job that is started again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.runs.files import UNREADABLE
from earlyeval_adapter.schema import Run


def reconcile(
    sweep: Sweep, kept: Mapping[Path, bool | None], read: Callable[[Path], Iterable[Run]]
) -> None:
    """`kept` has the folder of each trial that the harness will not run again, with its mark."""
    records = {record.run: record for record in sweep.records()}
    for name in records.keys() - {folder.name for folder in kept}:
        sweep.discard(name)
    for folder, mark in kept.items():
        record = records.get(folder.name)
        if mark is None or (record and (record.outcome, record.partial) != (None, None)):
            continue
        # It ran unwatched, or the job was killed between the harness's write and ours.
        runs: Iterable[Run] = ()
        with suppress(*UNREADABLE):
            runs = list(read(folder))
        for run in runs:
            if record or not run.stopped:  # a stop that this ledger lacks must not get an outcome
                with sweep.watch(
                    run.task, run=folder.name, prompt=run.prompt, checksum=run.checksum
                ) as watch:
                    watch.catch_up(run.steps)
        if runs or (record and record.usage.steps):  # else the agent never began
            sweep.grade(folder.name, mark)
