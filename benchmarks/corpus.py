"""The corpus that the benchmarks measure, and the figures of some plays of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import cycle
from pathlib import Path
from statistics import fmean, stdev

import click
from attrs import evolve, frozen

from earlyeval_adapter import load_policy
from earlyeval_adapter.models.train import EncodedRun, Trainer, read_traces
from earlyeval_adapter.replay.folds import Fold, leave_out
from earlyeval_adapter.replay.simulate import Conditions, ReplayedRun
from earlyeval_adapter.replay.summary import baseline_errors, full_score, graded, savings_of
from earlyeval_adapter.report.score import score
from earlyeval_adapter.runs.read import SavedSweep

#: Each results table, and the unit of its costs.
TABLES = {
    "terminal-bench-2": "seconds",
    "swe-bench-verified": "cost",
    "swe-bench-mini": "cost",
    "swt-bench": "cost",
    "gaia": "cost",
}
#: Changes a job before it is played under those conditions.
Change = Callable[[Fold, Conditions], Fold]

corpus_argument = click.argument(
    "corpus", envvar="EARLYEVAL_CORPUS", type=click.Path(exists=True, path_type=Path)
)


@cache
def sweeps(path: Path, recipe: str = "default") -> list[SavedSweep[EncodedRun]]:
    return read_traces([path], recipe)


def trainer(corpus: Path, *tables: str, references: Path | None = None) -> Trainer:
    """An agent that is in several of the tables is taken from the last."""
    made, outcomes = Trainer.from_files(references=references), {}
    for table in tables:
        outcomes |= Trainer.from_files(outcomes=[corpus / f"{table}.csv"]).training.outcomes
    return evolve(made, training=evolve(made.training, outcomes=outcomes))


@cache
def agents(corpus: Path, name: str) -> list[Fold]:
    """Each agent of a table, or of a folder of logs, under a model of all the others.

    A table's agents are kept if nine runs in ten have its unit.
    """
    if name not in TABLES:
        return leave_out(sweeps(corpus / name), Trainer.from_files())
    older = ["outcomes/swe-bench-verified"] if name.startswith("swe-bench") else []
    folds = leave_out(sweeps(corpus / f"results/{name}.csv"), trainer(corpus, *older))
    return [f for f in folds if fmean(bool(getattr(r.run, TABLES[name])) for r in f.runs) >= 0.9]


@frozen
class Play:
    """In percent, and points from the full sweep's score."""

    saved: float
    offset: float
    interval: float
    covered: bool
    random_subset: float
    fewer_attempts: float | None


@frozen
class Figures:
    plays: Sequence[Play]

    def mean(self, name: str) -> float:
        return fmean(getattr(play, name) for play in self.plays)

    @property
    def error(self) -> float:
        return fmean(abs(play.offset) for play in self.plays)

    @property
    def fewer_attempts(self) -> float | None:
        if all(play.fewer_attempts is None for play in self.plays):
            return None
        return fmean(play.fewer_attempts or play.random_subset for play in self.plays)

    @property
    def noise(self) -> float:
        """The standard error of the mean offset."""
        return stdev(play.offset for play in self.plays) / math.sqrt(len(self.plays))


def assess(fold: Fold, replayed: Sequence[ReplayedRun], unit: str = "") -> Play:
    """Without a unit, savings are in the best that the runs have."""
    savings, found, full = savings_of(replayed), score(graded(replayed)), full_score(fold)
    share = getattr(savings, unit) if unit else savings.cost or savings.seconds or savings.steps
    low, high = found.interval
    simpler = baseline_errors(fold, 1 - share.percent / 100)
    covered = low - 1e-9 <= full <= high + 1e-9
    return Play(share.percent, found.headline - full, (high - low) / 2, covered, *simpler)


def measure(
    folds: Sequence[Fold],
    plays: int,
    *,
    policy: str = "sampled",
    settings: Iterable[str] = (),
    unit: str = "",
    change: Change | None = None,
    **conditions: object,
) -> Figures:
    """At least so many plays, as many for each agent, and each with a seed of its own."""
    loaded, found = load_policy(policy, settings), []
    for seed, fold in zip(range(plays + -plays % len(folds)), cycle(folds)):
        how = Conditions(seed=seed, **conditions)
        job = change(fold, how) if change else fold
        found.append(assess(job, job.play(loaded, how), unit))
    return Figures(found)


def show(rows: Iterator[Sequence[object]], title: str = "") -> None:
    """As a Markdown table, each row as soon as it is measured. The first is the header."""
    head = next(rows)
    if title:
        click.echo(f"\n{title}")
    click.echo(f"\n| {' | '.join(map(str, head))} |\n{'|---' * len(head)}|")
    for row in rows:
        click.echo(f"| {' | '.join(map(str, row))} |")
