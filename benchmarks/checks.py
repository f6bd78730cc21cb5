"""Does the score still show an agent that got worse or better? All under `dual`, as shipped.

Each figure is a mean over the seeds, in whichever order of runs makes it worst.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from statistics import mean, median

from attrs import evolve

from benchmarks.corpus import ORDERS, SEEDS, drift, pass_rate, replays
from earlyeval_adapter import load_policy
from earlyeval_adapter.models.train import EncodedRun, Trainer
from earlyeval_adapter.replay.folds import Fold, leave_out
from earlyeval_adapter.replay.simulate import Conditions, Entry, Played, simulate, start_order
from earlyeval_adapter.runs.read import SavedSweep
from earlyeval_adapter.schema import task_key

MODES = ("live", "pilot", "none")
#: Runs. In a smaller sweep one error is more than a point.
LARGE = 100


def large(folds: Sequence[Fold]) -> list[Fold]:
    return [fold for fold in folds if len(fold.entries) >= LARGE]


def broken(fold: Fold, labels: str, start: int = 0) -> float:
    """Points by which the score is overstated when every run from `start` on fails."""

    def overstated(conditions: Conditions) -> float:
        failing = set(start_order(fold.entries, conditions)[start:])
        entries = [_graded(e, False) if i in failing else e for i, e in enumerate(fold.entries)]
        return drift(_play(fold, entries, conditions))

    return max(_means(overstated, labels))


def gain_shown(fold: Fold, seeds: range = SEEDS) -> float | None:
    """Percent of a better agent's gain that its score shows, whatever else moved that score."""

    def hidden(conditions: Conditions) -> float:
        better = _play(fold, _better(fold, conditions.seed), conditions)
        return drift(_play(fold, fold.entries, conditions)) - drift(better)

    return _share_of_gain(fold, hidden, seeds)


def wins_kept(fold: Fold) -> float | None:
    """Percent of a better agent's new wins that are not stopped as failures."""

    def hidden(conditions: Conditions) -> float:
        better = _play(fold, _better(fold, conditions.seed), conditions)
        won = (p for p, was in zip(better, fold.entries, strict=True) if p.entry.run != was.run)
        return 100 * sum(p.record.stopped and p.mistaken for p in won) / len(better)

    return _share_of_gain(fold, hidden)


def lost_by_the_strong(sweeps: Sequence[SavedSweep[EncodedRun]], trainer: Trainer) -> float:
    """The most points that a strong sweep loses to a model of the weaker half, in any mode."""
    rates = {s.name: mean(bool(run.resolved) for run, _ in s.runs) for s in sweeps}
    middle = median(rates.values())
    table = {
        agent: own
        for agent, own in trainer.training.outcomes.items()
        if mean(passes / attempts for passes, attempts in own.values()) <= middle
    }
    weak = evolve(trainer, training=evolve(trainer.training, outcomes=table))
    strong = [name for name, rate in rates.items() if rate > middle]
    return max(
        -mean(drift(runs) for [runs] in replays([fold], "dual", labels, order))
        for fold in large(leave_out(sweeps, weak, groups=[strong]))
        for labels in MODES
        for order in ORDERS
    )


def decisions_changed(fold: Fold, labels: str) -> int:
    """Records that differ once the real outcome of every stopped run is flipped."""
    conditions = Conditions(labels=labels)
    played = _play(fold, fold.entries, conditions)
    flipped = [_graded(p.entry, p.entry.run.resolved != p.record.stopped) for p in played]
    again = _play(fold, flipped, conditions)
    return sum(a.record != b.record for a, b in zip(played, again, strict=True))


def _better(fold: Fold, seed: int) -> list[Entry]:
    """The sweep, with wins on 30% of the tasks that at most 5% of history solved."""
    results = fold.model.predictor.results.values()
    hard = []
    for task in sorted({task_key(entry.run.task) for entry in fold.entries}):
        counts = [own[task] for own in results if task in own]
        if counts and sum(passes for passes, _ in counts) <= 0.05 * sum(n for _, n in counts):
            hard.append(task)
    won = random.Random(seed).sample(hard, max(1, round(0.3 * len(hard)))) if hard else []
    return [_graded(e, True) if task_key(e.run.task) in won else e for e in fold.entries]


def _share_of_gain(
    fold: Fold, hidden: Callable[[Conditions], float], seeds: range = SEEDS
) -> float | None:
    gain = mean(pass_rate(evolve(fold, entries=_better(fold, s))) - pass_rate(fold) for s in seeds)
    return 100 * (1 - max(_means(hidden, "live", seeds)) / gain) if gain > 0 else None


def _graded(entry: Entry, resolved: bool) -> Entry:
    return evolve(entry, run=evolve(entry.run, resolved=resolved))


def _play(fold: Fold, entries: Sequence[Entry], conditions: Conditions) -> list[Played]:
    return simulate(entries, fold.model.predictor, load_policy("dual"), conditions)


def _means(figure: Callable[[Conditions], float], labels: str, seeds: range = SEEDS) -> list[float]:
    return [
        mean(figure(Conditions(labels=labels, order=order, seed=seed)) for seed in seeds)
        for order in ORDERS
    ]
