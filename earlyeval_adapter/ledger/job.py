"""The file that ties a job's output folder to its records in the ledger."""

from __future__ import annotations

import uuid
from pathlib import Path

from earlyeval_adapter.errors import InputError, SetupError

#: Not hidden, so that `rm -r folder/*` takes it too.
MARKER = "earlyeval-job.txt"


def job_of(folder: Path) -> str:
    """The token of the job that ran in this folder, if one did."""
    marker = folder / MARKER
    try:
        text = marker.read_text(errors="replace") if marker.is_file() else ""
    except OSError as error:
        raise InputError(f"{marker}: {error.strerror}") from error
    # If several processes raced to append, the first line won.
    return text.partition("\n")[0].strip()


def start_job(folder: Path) -> str:
    """The folder's token, made on first use. An emptied folder thus gets a new one."""
    marker = folder / MARKER
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with marker.open("a") as file:
            if not file.tell():
                file.write(uuid.uuid4().hex + "\n")
    except OSError as error:
        raise SetupError(f"{marker}: {error.strerror}") from error
    return job_of(folder)
