"""Help for testing adapters and agent loops."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

#: Settings that stop a `write_model` task at `min_step`, from a sweep's first run on.
EAGER = ("warmup=0", "success_threshold=0.7", "failure_threshold=0.7", "enforce=1")
#: Settings that skip every run.
SKIP_ALL = (*EAGER, "min_step=0", "heads=failure", "failure_threshold=0", "unknown_tasks=judge")


def write_model(
    path: Path, *, easy: Iterable[str] = (), hard: Iterable[str] = (), even: Iterable[str] = ()
) -> Path:
    """Train a real model on a made-up table of 40 agents' results, and save it at `path`.

    Nearly all agents solve the `easy` tasks, nearly none the `hard` ones, and half the `even` ones.
    """
    from earlyeval_adapter.models.base import Training
    from earlyeval_adapter.models.file import save_model
    from earlyeval_adapter.models.train import Trainer
    from earlyeval_adapter.schema import Run

    rates = dict.fromkeys(easy, (5, 5)) | dict.fromkeys(hard, (0, 0)) | dict.fromkeys(even, (2, 3))
    two = [
        [
            Run(task=task, run="", resolved=n < pair[odd])
            for task, pair in rates.items()
            for n in range(5)
        ]
        for odd in (0, 1)
    ]
    outcomes = {f"agent-{number}": two[number % 2] for number in range(40)}
    save_model(Trainer("default", Training(examples=(), outcomes=outcomes)).fit([]), path)
    return path
