"""The corpus that the benchmarks measure, and how each benchmark in it is trained and graded."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import mean

import click
from attrs import evolve, frozen

from earlyeval_adapter import load_policy
from earlyeval_adapter.models.train import EncodedRun, Trainer, read_traces
from earlyeval_adapter.replay.folds import Fold, leave_out
from earlyeval_adapter.replay.frontier import Point, measure, play
from earlyeval_adapter.replay.simulate import Conditions, Played
from earlyeval_adapter.runs.read import SavedSweep

SEEDS = range(5)
ORDERS = ("shuffled", "sorted")

corpus_argument = click.argument(
    "corpus", envvar="EARLYEVAL_CORPUS", type=click.Path(exists=True, path_type=Path)
)


@frozen
class Case:
    name: str
    folder: str
    outcomes: str | None = None
    references: str | None = None
    labels: str = "live"
    #: Wrong per 100 at which its frontier is read.
    level: float = 1.0
    #: The bundled model that it makes.
    model: str | None = None

    def sweeps(self, corpus: Path, recipe: str = "default") -> list[SavedSweep[EncodedRun]]:
        return _read(corpus / self.folder, recipe)

    def trainer(self, corpus: Path, recipe: str = "default", **options: float) -> Trainer:
        return Trainer.from_files(
            recipe,
            outcomes=[corpus / self.outcomes] if self.outcomes else [],
            references=corpus / self.references if self.references else None,
            options=options,
        )


_TASKS = "swe-bench-verified-tasks.jsonl"
CASES = (
    Case(
        "terminal-bench",
        "terminal-bench",
        "outcomes/terminal-bench-2.csv",
        model="terminal-bench-2",
    ),
    Case(
        "swe-bench",
        "swe-bench",
        "outcomes/swe-bench-verified.csv",
        _TASKS,
        labels="pilot",
        model="swe-bench-verified",
    ),
    Case("swe-bench-no-table", "swe-bench", references=_TASKS),
    Case("toolathlon", "toolathlon", level=2.0, model="toolathlon"),
)


@cache
def _read(folder: Path, recipe: str) -> list[SavedSweep[EncodedRun]]:
    return read_traces([folder], recipe, jobs=-1)


def paper_folds(corpus: Path, case: Case) -> list[Fold]:
    """The paper's method may stop from step 3 here, as ours may. As published it waits for 10."""
    trainer = case.trainer(corpus, "paper", target_step=3, shortest_run=3)
    folds = leave_out(case.sweeps(corpus, "paper"), trainer, jobs=-1)
    return [evolve(fold, traces=[]) for fold in folds]


def replays(
    folds: Sequence[Fold], policy: str, labels: str, order: str = "shuffled"
) -> list[list[list[Played]]]:
    """For each seed, each sweep's runs under a shipped policy."""
    conditions = (Conditions(labels=labels, order=order, seed=seed) for seed in SEEDS)
    return [play(folds, load_policy(policy), each) for each in conditions]


def pooled(seeds: Sequence[Sequence[Sequence[Played]]]) -> Point:
    points = [measure([played for sweep in sweeps for played in sweep]) for sweeps in seeds]
    return Point(mean(p.wrong_per_100 for p in points), mean(p.steps_saved for p in points))


def drift(runs: Sequence[Played]) -> float:
    """The score with verdicts less the true score, in points."""
    wrong = [played for played in runs if played.record.stopped and played.mistaken]
    return 100 * sum(-1 if played.entry.run.resolved else 1 for played in wrong) / len(runs)


def pass_rate(fold: Fold) -> float:
    return 100 * mean(bool(entry.run.resolved) for entry in fold.entries)
