"""Savings and errors of both recipes, each sweep held out: python -m benchmarks.savings CORPUS"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import mean

import click
from attrs import evolve
from joblib import Memory

from benchmarks import checks
from benchmarks.corpus import (
    CASES,
    ORDERS,
    SEEDS,
    Case,
    corpus_argument,
    drift,
    paper_folds,
    pass_rate,
    pooled,
    replays,
)
from benchmarks.table import table_folds
from earlyeval_adapter import load_policy
from earlyeval_adapter.parallel import parallel_map
from earlyeval_adapter.replay.folds import Fold, leave_out
from earlyeval_adapter.replay.frontier import Point, best, frontier, play, step_cap
from earlyeval_adapter.replay.insight import history_only, within_task_auc
from earlyeval_adapter.replay.simulate import Conditions, start_order

PAPER_RULES = (["min_step=3"], ["min_step=3", "heads=failure"])

Row = tuple[str, list[str]]
HEADERS = {
    "Frontier": ["Wrong per 100", "Step cap", "Paper", "History alone", "Default"],
    "Shipped policies": ["Policy", "Order", "Saved, wrong", "Largest drift"],
    "Sweeps under dual": ["Sweep", "Runs", "Passed", "Paper", "Default", "Drift"],
    "Other settings under dual": [
        "New scaffold",
        "Job of 89",
        "32 at once",
        "All at once",
        "Job of 20",
    ],
    "History under dual, with no table": ["Sweeps", "Saved, wrong"],
    "Agents of the table under dual": [
        "Order",
        "Agents",
        "Runs stopped",
        "Wrong",
        "Over 2.5",
        "Largest drift",
    ],
    "Checks": [
        "Broken",
        "Broken from 50",
        "Strong loses",
        "Gain shown",
        "Over 30 seeds",
        "Wins kept",
        "Flips felt",
    ],
    "AUC within sweep and task": ["Step", "Pairs", "Paper", "Default"],
}


def frontier_row(case: Case, folds: Sequence[Fold], paper: Sequence[Fold]) -> Row:
    def saved(judged: Sequence[Fold]) -> float:
        light = [evolve(fold, traces=[]) for fold in judged]
        return mean(parallel_map(_saved_with_seed, SEEDS, case, light, jobs=-1))

    # The paper's rule learns nothing from a sweep, so the order of runs does not matter to it.
    rules = (load_policy("paper", settings) for settings in PAPER_RULES)
    theirs = max(best(frontier(paper, r, Conditions(), [case.level]), case.level) for r in rules)
    cells = [best(step_cap(folds), case.level), theirs, saved(history_only(folds)), saved(folds)]
    return "Frontier", [f"{case.level:g}", *(f"{c:.1f}" for c in cells)]


def _saved_with_seed(seed: int, case: Case, folds: Sequence[Fold]) -> float:
    conditions = Conditions(labels=case.labels, seed=seed)
    return best(frontier(folds, load_policy("dual"), conditions, [case.level]), case.level)


def policy_rows(case: Case, folds: Sequence[Fold], paper: Sequence[Fold]) -> Iterator[Row]:
    for policy in ("dual", "failure-only"):
        for order in ORDERS:
            seeds = replays(folds, policy, case.labels, order)
            drifts = [
                mean(map(drift, s)) for s in zip(*seeds, strict=True) if len(s[0]) >= checks.LARGE
            ]
            worst = f"{max(drifts, key=abs):+.1f}"
            yield "Shipped policies", [policy, order, _pair(pooled(seeds)), worst]
    for ours, theirs in zip(folds, paper, strict=True):
        seeds, baseline = (replays([fold], "dual", case.labels) for fold in (ours, theirs))
        cells = [_pair(pooled(baseline)), _pair(pooled(seeds))]
        moved = f"{mean(drift(runs) for [runs] in seeds):+.1f}"
        size = [str(len(ours.entries)), f"{pass_rate(ours):.0f}"]
        yield "Sweeps under dual", [ours.name, *size, *cells, moved]


def settings_row(corpus: Path, case: Case, folds: Sequence[Fold]) -> Row:
    scaffolds = defaultdict(list)
    # A sweep is named scaffold_model, or after its model if there is one scaffold.
    for fold in folds:
        scaffolds[fold.name.rpartition("_")[0].partition("_")[0]].append(fold.name)
    unseen = "-"
    if len(scaffolds) > 1:
        groups = list(scaffolds.values())
        apart = leave_out(case.sweeps(corpus), case.trainer(corpus), groups=groups, jobs=-1)
        points = (pooled(replays(apart, "dual", case.labels, order)) for order in ORDERS)
        unseen = _pair(max(points))

    def job(size: int, in_flight: int = 8) -> str:
        seeds = []
        for seed in SEEDS:
            conditions = Conditions(labels=case.labels, seed=seed, in_flight=in_flight)
            jobs = [
                evolve(f, entries=[f.entries[i] for i in start_order(f.entries, conditions)[:size]])
                for f in folds
                if len(f.entries) >= size
            ]
            seeds.append(play(jobs, load_policy("dual"), conditions))
        return _pair(pooled(seeds))

    return "Other settings under dual", [unseen, job(89), job(89, 32), job(89, 89), job(20)]


def history_rows(corpus: Path, case: Case, folds: Sequence[Fold]) -> Iterator[Row]:
    """Each third of the sweeps, judged by a model of a few of the others, drawn at random."""
    names = [fold.name for fold in sorted(folds, key=pass_rate)]
    trainer = evolve(case, outcomes=None).trainer(corpus)
    for size in (1, 2, 4, 7) if len(checks.large(folds)) >= 10 else ():
        judged = []
        for third in range(3):
            held = names[third::3]
            used = held + random.Random(third).sample([n for n in names if n not in held], size)
            sweeps = [sweep for sweep in case.sweeps(corpus) if sweep.name in used]
            judged += leave_out(sweeps, trainer, groups=[held])
        point = pooled(replays(judged, "dual", case.labels))
        yield "History under dual, with no table", [str(size), _pair(point)]


def table_rows(case: Case, folds: Sequence[Fold]) -> Iterator[Row]:
    agents = table_folds(folds) if case.outcomes else []
    for order in ORDERS if agents else ():
        seeds = replays(agents, "dual", case.labels, order)
        stopped = 100 * mean(p.record.stopped for seed in seeds for runs in seed for p in runs)
        drifts = [mean(map(drift, own)) for own in zip(*seeds, strict=True)]
        errors = [f"{pooled(seeds).wrong_per_100:.2f}", str(sum(abs(d) > 2.5 for d in drifts))]
        cells = [str(len(agents)), f"{stopped:.0f}%", *errors, f"{max(drifts, key=abs):+.1f}"]
        yield "Agents of the table under dual", [order, *cells]


def checks_row(corpus: Path, case: Case, folds: Sequence[Fold]) -> Row:
    strongest = sorted(checks.large(folds), key=pass_rate)[-3:]

    def least(share: Callable[[Fold], float | None]) -> str:
        return f"{min(s for s in map(share, checks.large(folds)) if s is not None):.0f}%"

    return "Checks", [
        f"{max(checks.broken(fold, mode) for fold in strongest for mode in checks.MODES):.1f}",
        f"{max(checks.broken(fold, 'live', start=50) for fold in strongest):.1f}",
        f"{checks.lost_by_the_strong(case.sweeps(corpus), case.trainer(corpus)):z.1f}",
        least(checks.gain_shown),
        # Where the gain is a few runs, the chance errors of five seeds are a large part of it.
        least(lambda fold: checks.gain_shown(fold, range(30))),
        least(checks.wins_kept),
        str(sum(checks.decisions_changed(fold, case.labels) for fold in folds)),
    ]


def auc_rows(folds: Sequence[Fold], paper: Sequence[Fold]) -> Iterator[Row]:
    for step in (10, 20, 30):
        theirs, ours = within_task_auc(paper, step), within_task_auc(folds, step)
        if ours.pairs:
            cells = [str(step), str(ours.pairs), f"{theirs.value:.2f}", f"{ours.value:.2f}"]
            yield "AUC within sweep and task", cells


def _pair(point: Point) -> str:
    return f"{point.steps_saved:.1f}%, {point.wrong_per_100:.2f}"


@click.command(help=__doc__)
@corpus_argument
@click.option("--only", multiple=True, type=click.Choice([case.name for case in CASES]))
@click.option("--cache", type=click.Path(), help="Keep the paper's folds, the slow part, here.")
def main(corpus: Path, only: tuple[str, ...], cache: str | None) -> None:
    tables = defaultdict(list)
    for case in (case for case in CASES if case.name in only or not only):
        folds = leave_out(case.sweeps(corpus), case.trainer(corpus), jobs=-1)
        # The paper's recipe reads no table of outcomes, so cases that differ in that share folds.
        bare = Case(case.folder, case.folder, references=case.references)
        paper = Memory(cache, verbose=0).cache(paper_folds)(corpus, bare)
        for title, cells in (
            frontier_row(case, folds, paper),
            *policy_rows(case, folds, paper),
            settings_row(corpus, case, folds),
            *history_rows(corpus, case, folds),
            *table_rows(case, folds),
            checks_row(corpus, case, folds),
            *auc_rows(folds, paper),
        ):
            tables[title].append([case.name, *cells])
        click.echo(f"Measured {case.name}.", err=True)
    for title, rows in tables.items():
        headers = ["Corpus", *HEADERS[title]]
        click.echo(f"\n{title}\n")
        for row in (headers, ["---"] * len(headers), *rows):
            click.echo(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
