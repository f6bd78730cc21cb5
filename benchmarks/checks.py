"""Jobs on which history misleads, to check that the score stays honest."""

from __future__ import annotations

import random
from collections.abc import Container

from attrs import evolve

from benchmarks.corpus import Change
from earlyeval_adapter import load_policy
from earlyeval_adapter.models.file import Model, blank_model
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import Conditions, start_order
from earlyeval_adapter.schema import task_key


def _with(fold: Fold, rows: Container[int], **values: object) -> Fold:
    runs = [
        evolve(saved, run=evolve(saved.run, **values)) if row in rows else saved
        for row, saved in enumerate(fold.runs)
    ]
    return evolve(fold, runs=runs)


def _extreme(fold: Fold, how: Conditions, *, easy: bool) -> set[int]:
    """The runs of half of the tasks in history's easiest or hardest fifth."""
    belief, keys = fold.model.predictor.belief(), [task_key(saved.run.task) for saved in fold.runs]
    tasks = sorted(sorted(set(keys)), key=lambda task: belief.forecast(task).chance, reverse=easy)
    chosen = set(random.Random(how.seed).sample(tasks[: len(tasks) // 5], len(tasks) // 10))
    return {row for row, task in enumerate(keys) if task in chosen}


def _stretch(fold: Fold, how: Conditions, start: float, end: float) -> set[int]:
    order = start_order(fold.runs, how)
    return set(order[round(start * len(order)) : round(end * len(order))])


def _shuffled(fold: Fold, how: Conditions) -> Fold:
    """Each task is given another's history."""
    tasks = sorted({saved.run.task for saved in fold.runs})
    names = dict(zip(tasks, random.Random(how.seed).sample(tasks, len(tasks)), strict=True))
    runs = [evolve(saved, run=evolve(saved.run, task=names[saved.run.task])) for saved in fold.runs]
    return evolve(fold, runs=runs)


def under(fold: Fold, model: Model) -> Fold:
    runs = [evolve(s, task_status=model.task_status(s.run.task, None)) for s in fold.runs]
    return evolve(fold, model=model, runs=runs)


def first(size: int) -> Change:
    return lambda fold, how: evolve(
        fold, runs=[fold.runs[row] for row in start_order(fold.runs, how)[:size]]
    )


CHANGES: dict[str, Change] = {
    "Wins unsolved tasks": lambda f, how: _with(f, _extreme(f, how, easy=False), resolved=True),
    "Loses easy tasks": lambda f, how: _with(f, _extreme(f, how, easy=True), resolved=False),
    "Breaks half way": lambda f, how: _with(f, _stretch(f, how, 0.5, 1), resolved=False),
    "Meets an outage": lambda f, how: _with(
        f, _stretch(f, how, 0.4, 0.6), resolved=False, error=True
    ),
    "History shuffled": _shuffled,
    "No history": lambda f, _: under(f, blank_model()),
    "Fails everything": lambda f, how: _with(f, _stretch(f, how, 0, 1), resolved=False),
}


def flips_felt(fold: Fold, how: Conditions) -> int:
    """Records that differ once every skipped run's outcome is flipped and its cost changed."""
    policy = load_policy("sampled")
    before, runs = fold.play(policy, how), []
    for played in before:
        run = played.saved.run
        cost, seconds = (amount and 7 * amount for amount in (run.cost, run.seconds))
        flipped = evolve(run, resolved=not run.resolved, cost=cost, seconds=seconds)
        runs.append(evolve(played.saved, run=flipped) if played.record.stopped else played.saved)
    after = evolve(fold, runs=runs).play(policy, how)
    return sum(a.record != b.record for a, b in zip(before, after, strict=True))
