"""Gives each saved sweep a model to be judged by: one that is named, or one of the other sweeps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.models.default.history import Results
from earlyeval_adapter.models.file import Model, blank_model, bundled_for, load_model
from earlyeval_adapter.models.train import EncodedRun, Trainer
from earlyeval_adapter.parallel import parallel_map
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.replay.simulate import Conditions, ReplayedRun, ScoredRun, simulate
from earlyeval_adapter.runs.read import SavedSweep
from earlyeval_adapter.schema import Run

Sweep = SavedSweep[EncodedRun]
_Counts = Mapping[str, tuple[int, int]]
#: The most models to train where there are steps. Heads take seconds to fit, and history far less.
_MOST_WITH_HEADS = 12
#: Two agents rarely agree on every task, once passes times failures reach this. By judgement.
_TELLING = 150


@frozen
class Fold:
    name: str
    model: Model
    runs: list[ScoredRun]
    #: Runs that were really stopped. They have no rest to save, so they are not in `runs`.
    left_out: int = 0
    #: The model was trained on these runs.
    seen: bool = False
    #: Gives each sweep its own salt, as live jobs have. With one, their errors would go together.
    place: int = 0

    def play(self, policy: Policy, how: Conditions, line: float | None = None) -> list[ReplayedRun]:
        policy = evolve(policy, salt=policy.salt + (self.place << 32))
        return simulate(self.runs, self.model.predictor, policy, how, line)


def with_model(sweeps: Sequence[Sweep], model: Model) -> list[Fold]:
    placed = enumerate(_playable(sweeps))
    return [evolve(_fold(s, model), seen=_has_seen(model, s), place=place) for place, s in placed]


def leave_out(
    sweeps: Sequence[Sweep],
    trainer: Trainer,
    *,
    groups: Sequence[Sequence[str]] | None = None,
    most: int | None = None,
    jobs: int = 1,
) -> list[Fold]:
    """Judge each sweep, or each group of them, by a model trained on the others of its benchmark.

    More than `most` sweeps are dealt into that many groups, so that time grows only with the runs.
    """
    sweeps, base = _playable(sweeps), trainer.base
    if seen := [sweep.name for sweep in sweeps if base and _has_seen(base, sweep)]:
        raise InputError(f"{seen[0]} cannot be held out: the --from model was trained on it")
    logs = {sweep.name for sweep in sweeps if _has_steps(sweep)}
    most = most or (_MOST_WITH_HEADS if logs else len(sweeps))
    benchmarks = {sweep.name: _benchmark(sweep) for sweep in sweeps}
    groups = groups or [
        names[first::most]
        for benchmark in dict.fromkeys(benchmarks.values())
        for names in [[name for name in benchmarks if benchmarks[name] == benchmark]]
        for first in range(min(most, len(names)))
    ]
    graded = {**trainer.training.outcomes, **{sweep.name: _graded(sweep) for sweep in sweeps}}
    results = Results().plus(graded).counts
    plans = []
    for names in groups:
        hidden = set(names)
        for name in names:
            # The reader has already compared logs with logs, by their steps.
            hidden |= _copies(name, results[name], results) - (logs if name in logs else set())
        if own := benchmarks[names[0]]:  # another benchmark may use the same task ids
            hidden |= {name for name, other in benchmarks.items() if other not in (own, "")}
        plans.append((names, hidden))
    tabled = set()
    if not logs and not any(run.error or run.checksum for s in sweeps for run, _ in s.runs):
        # A table fits quickest as plain outcomes, and without being sent to workers.
        trainer = evolve(trainer, training=evolve(trainer.training, outcomes=graded))
        tabled, jobs = set(graded), 1
    made = parallel_map(_held, plans, sweeps, trainer, tabled, jobs=jobs, label="Training")
    named = {fold.name: fold for folds in made for fold in folds}
    return [evolve(named[s.name], place=place) for place, s in enumerate(sweeps) if s.name in named]


def _held(
    plan: tuple[Sequence[str], set[str]], sweeps: list[Sweep], trainer: Trainer, tabled: set[str]
) -> list[Fold]:
    names, hidden = plan
    held = [sweep for sweep in sweeps if sweep.name in names]
    try:
        model = trainer.without(hidden).fit([s for s in sweeps if s.name not in hidden | tabled])
    except InputError as error:
        if trainer.recipe != "default":
            raise InputError(f"with {held[0].name} left out: {error}") from error
        return [_fold(sweep, _first_model(sweep)) for sweep in held]
    return [_fold(sweep, model) for sweep in held]


def _first_model(sweep: Sweep) -> Model:
    """With too little else to learn from, a sweep is played as a user's first job would be."""
    name = bundled_for(_benchmark(sweep), [run.task for run, _ in sweep.runs])
    return model if name and not _has_seen(model := load_model(name), sweep) else blank_model()


def _fold(sweep: Sweep, model: Model) -> Fold:
    runs, readable = [], _has_steps(sweep)
    for run, encoded in (pair for pair in sweep.runs if not pair[0].stopped):
        readings = model.predictor.reader(run.task).read(encoded.block) if readable else None
        runs.append(ScoredRun(run, model.task_status(run.task, run.checksum), encoded, readings))
    return Fold(sweep.name, model, runs, len(sweep.runs) - len(runs))


def _playable(sweeps: Sequence[Sweep]) -> list[Sweep]:
    if kept := [sweep for sweep in sweeps if any(not run.stopped for run, _ in sweep.runs)]:
        return kept
    raise InputError(f"{sweeps[0].name}: every run was stopped, and replay needs full runs")


def _has_steps(sweep: Sweep) -> bool:
    return any(encoded.steps for _, encoded in sweep.runs)


def _benchmark(sweep: Sweep) -> str:
    """Empty if the logs do not say. A bundled model stands for all versions of its benchmark."""
    name = max(run.benchmark for run, _ in sweep.runs)
    return name and (bundled_for(name, [run.task for run, _ in sweep.runs]) or name)


def _graded(sweep: Sweep) -> list[Run]:
    """Without tasks that met an error, which one copy may count and another leave out."""
    errors = {run.task for run, _ in sweep.runs if run.error}
    return [run for run, _ in sweep.runs if run.resolved is not None and run.task not in errors]


def _has_seen(model: Model, sweep: Sweep) -> bool:
    named = sweep.name in (*model.card.get("sweeps", ()), *model.card.get("table_agents", ()))
    own = Results().plus({"": _graded(sweep)}).counts[""]
    return named or bool(_copies("", own, getattr(model.predictor, "results", Results()).counts))


def _copies(name: str, own: _Counts, others: Mapping[str, _Counts]) -> set[str]:
    """The other names that these results go by. If most agents share them, they are no copies."""
    found = set()
    for other, theirs in others.items():
        if other != name and all(theirs.get(task, own[task]) == own[task] for task in own):
            passes, runs = (sum(own[task][at] for task in own if task in theirs) for at in (0, 1))
            if passes * (runs - passes) >= _TELLING:
                found.add(other)
    return found if len(found) <= max(1, (len(others) - 1) / 2) else set()
