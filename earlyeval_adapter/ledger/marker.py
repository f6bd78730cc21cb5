"""The file that ties a job's output folder to its records in the ledger."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from pathlib import Path

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.records import RunRecord

#: Not hidden, so that `rm -r folder/*` takes it too.
MARKER = "earlyeval-job.txt"
#: Hosts make their output folder up to this many levels below the one that they are given.
_DEPTH = 4


def token_of(folder: Path) -> str:
    """Empty unless a job has run in this folder."""
    marker = folder / MARKER
    try:
        text = marker.read_text(errors="replace") if marker.is_file() else ""
    except OSError as error:
        raise InputError(f"{marker}: {error.strerror}") from error
    # If several processes raced to append, the first line won.
    return text.partition("\n")[0].strip()


def mark(folder: Path) -> str:
    """The folder's token, made on first use. An emptied folder thus gets a new one."""
    marker = folder / MARKER
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with marker.open("a") as file:
            if not file.tell():
                file.write(uuid.uuid4().hex + "\n")
    except OSError as error:
        raise SetupError(f"{marker}: {error.strerror}") from error
    return token_of(folder)


def folders_of(runs: Iterable[RunRecord]) -> dict[str, Path]:
    """Where each of these runs' output folders last was, by its token."""
    return {run.shard: Path(run.folder) for run in runs if run.folder}


def markers_near(path: Path) -> list[Path]:
    """Those of the jobs that `path` holds, or else that of the job that holds it."""
    for depth in range(_DEPTH + 1):
        if markers := sorted(path.glob("[!.]*/" * depth + MARKER)):
            return markers
    return [above / MARKER for above in path.resolve().parents if token_of(above)][:1]
