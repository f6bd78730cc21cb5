"""The SWE-bench batch runner's output folder: predictions to grade, and runs to do again."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import read_json, replacing
from earlyeval_mini_swe_agent.read import STOPPED

PREDICTIONS = "preds.json"


def rows(folder: Path, runs: Sequence[str]) -> dict[str, str]:
    """Each finished run's prediction, in the form that the SWE-bench harness takes."""
    try:
        predictions = read_json(folder / PREDICTIONS)
    except InputError:
        return {}  # the runner rewrites the file in place after each run
    return {run: json.dumps(predictions[run]) for run in runs if run in predictions}


def reopen(folder: Path, runs: Sequence[str]) -> None:
    """The runner does again whatever has no prediction."""
    predictions = read_json(folder / PREDICTIONS) if (folder / PREDICTIONS).exists() else {}
    for run in runs:
        predictions.pop(run, None)
        if (folder / run).is_dir():
            (folder / STOPPED / run).mkdir(parents=True, exist_ok=True)
            (folder / run).replace(tempfile.mkdtemp(dir=folder / STOPPED / run))
    with replacing(folder / PREDICTIONS) as file:
        file.write(json.dumps(predictions, indent=2).encode())
