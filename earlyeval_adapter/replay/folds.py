"""Each sweep, read by a model that is to judge it."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.models.base import Floats
from earlyeval_adapter.models.file import Model
from earlyeval_adapter.models.train import EncodedRun, Trainer
from earlyeval_adapter.parallel import parallel_map
from earlyeval_adapter.replay.simulate import ScoredRun
from earlyeval_adapter.runs.read import SavedSweep


@frozen
class Fold:
    name: str
    model: Model
    runs: list[ScoredRun]


def with_model(sweeps: Sequence[SavedSweep[EncodedRun]], model: Model) -> list[Fold]:
    return [_fold(sweep, model, _readings(sweep, model)) for sweep in _whole(sweeps)]


def leave_out(
    sweeps: Sequence[SavedSweep[EncodedRun]],
    trainer: Trainer,
    *,
    groups: Sequence[Sequence[str]] | None = None,
    most: int | None = None,
    jobs: int = 1,
) -> list[Fold]:
    """Judge each sweep, or each group of them, by a model trained on all the others.

    More than `most` sweeps are dealt into that many groups, so that time grows only with the runs.
    """
    sweeps = _whole(sweeps)
    if len(sweeps) < 2 and not (trainer.training.outcomes or trainer.base):
        raise InputError(
            f"{sweeps[0].name} is the only sweep, so leaving it out leaves nothing to train on. "
            "Give more sweeps, --outcomes or --model"
        )
    names = [sweep.name for sweep in sweeps]
    count = min(len(names), most or len(names))
    groups = groups or [names[first::count] for first in range(count)]
    fitted = parallel_map(_hold_out, groups, sweeps, trainer, jobs=jobs, label="Training")
    return [
        _fold(sweep, model, readings[sweep.name])
        for sweep in sweeps
        for model, readings in fitted
        if sweep.name in readings
    ]


def _whole(sweeps: Sequence[SavedSweep[EncodedRun]]) -> list[SavedSweep[EncodedRun]]:
    """Runs that were really stopped have no rest to save."""
    kept = [SavedSweep(s.name, [r for r in s.runs if not r[0].stopped], s.skipped) for s in sweeps]
    if not any(sweep.runs for sweep in kept):
        raise InputError(f"{sweeps[0].name}: every run was stopped, and replay needs full runs")
    return [sweep for sweep in kept if sweep.runs]


def _hold_out(
    names: Sequence[str], sweeps: Sequence[SavedSweep[EncodedRun]], trainer: Trainer
) -> tuple[Model, dict[str, list[Floats | None]]]:
    trainer = trainer.without(names)
    try:
        model = trainer.fit([sweep for sweep in sweeps if sweep.name not in names])
    except InputError as error:
        raise InputError(f"with {', '.join(names)} left out: {error}") from error
    return model, {s.name: _readings(s, model) for s in sweeps if s.name in names}


def _readings(sweep: SavedSweep[EncodedRun], model: Model) -> list[Floats | None]:
    if not any(encoded.steps for _, encoded in sweep.runs):
        return [None] * len(sweep.runs)
    return [model.predictor.reader(run.task).read(trace.block) for run, trace in sweep.runs]


def _fold(sweep: SavedSweep[EncodedRun], model: Model, readings: list[Floats | None]) -> Fold:
    runs = [
        ScoredRun(run, model.task_status(run.task, run.checksum), encoded, rows)
        for (run, encoded), rows in zip(sweep.runs, readings, strict=True)
    ]
    return Fold(sweep.name, model, runs)
