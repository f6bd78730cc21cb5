"""How well `compare`, `run --baseline` and `report --check` answer, on the results tables.

    python -m benchmarks.comparisons CORPUS [--seeds N]

Agents are dealt into groups. A group is judged by a history of the other groups, and pairs are
taken within it, so the model has seen neither side. Each seed deals the agents again.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean

import click
from attrs import evolve

from earlyeval_adapter import load_policy
from earlyeval_adapter.models.train import Trainer, read_traces
from earlyeval_adapter.policy.baseline import Baseline
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.replay.folds import Fold, Sweep, leave_out
from earlyeval_adapter.replay.simulate import Conditions, ScoredRun, simulate
from earlyeval_adapter.report.compare import as_record, compare
from earlyeval_adapter.report.gate import gate
from earlyeval_adapter.report.sweep import summarise

SAMPLED, CANARY = load_policy("sampled"), load_policy("failure-only-canary")
MOST_GROUPS, FEWEST_IN_GROUP = 6, 4
DIFFERENT = ("worse", "better")
#: What was measured, and its value in one case.
Figures = Iterator[tuple[str, float]]
Job = Sequence[RunRecord]


def dealt(sweeps: Sequence[Sweep], chance: random.Random) -> Iterator[list[Fold]]:
    names = chance.sample([sweep.name for sweep in sweeps], len(sweeps))
    count = min(MOST_GROUPS, len(names) // FEWEST_IN_GROUP)
    groups = [names[first::count] for first in range(count)]
    folds = leave_out(sweeps, Trainer.from_files(), groups=groups)
    return ([fold for fold in folds if fold.name in group] for group in groups)


def play(
    fold: Fold, chance: random.Random, salt: int = 0, base: Job = (), policy: Policy = SAMPLED
) -> Job:
    """In an order of its own, and with draws of its own unless it is given a salt."""
    order, salt = chance.randrange(10**6), salt or chance.randrange(1, 10**9)
    policy = evolve(policy, salt=salt + 10**6 - order)  # replay adds its seed to the salt
    baseline = Baseline(base) if base else None
    played = simulate(
        fold.runs, fold.model.predictor, policy, Conditions(seed=order), None, baseline
    )
    return [run.graded for run in played]


def spent(fold: Fold, job: Job) -> float:
    """The share of the full sweep's dollars, or else of its time, or else of its runs."""
    runs = [saved.run for saved in fold.runs]
    units = [run.cost for run in runs], [run.seconds for run in runs], [1] * len(runs)
    costs = next([c or 0 for c in unit] for unit in units if 2 * sum(map(bool, unit)) > len(unit))
    return sum(cost for cost, run in zip(costs, job, strict=True) if not run.stopped) / sum(costs)


def attempts(fold: Fold) -> list[list[ScoredRun]]:
    tasks = defaultdict(list)
    for saved in fold.runs:
        tasks[saved.run.task].append(saved)
    return [*tasks.values()]


def two_agents(group: Sequence[Fold], chance: random.Random) -> Figures:
    salts = {fold.name: chance.randrange(1, 10**9) for fold in group}
    jobs = {fold.name: play(fold, chance, salts[fold.name]) for fold in group}
    full = {f.name: [as_record(n, saved.run) for n, saved in enumerate(f.runs)] for f in group}
    for old, new in combinations(chance.sample(group, len(group)), 2):
        truth, base = compare(full[old.name], full[new.name]), jobs[old.name]
        answer, gap = compare(base, jobs[new.name]).decision, abs(truth.difference or 0)
        if truth.decision not in DIFFERENT:
            continue
        yield "compare: gaps found", answer == truth.decision
        yield "compare: gaps reversed", answer in DIFFERENT and answer != truth.decision
        if gap >= 10:
            yield "compare: gaps of 10 or more found", answer == truth.decision
        for size in ["12.5 to 17.5"] * (12.5 <= gap < 17.5) + ["15 or more"] * (gap >= 15):
            job = play(new, chance, salts[old.name], base)
            yield f"baseline, gap of {size}: spent", spent(new, job)
            yield f"baseline, gap of {size}: found", compare(base, job).decision == truth.decision
    for fold in group:
        if fmean(bool(saved.run.resolved) for saved in fold.runs) >= 0.25:
            failures = [evolve(r, run=evolve(r.run, resolved=False)) for r in fold.runs]
            job = play(evolve(fold, runs=failures), chance, salts[fold.name], jobs[fold.name])
            yield "baseline, broken agent: spent", spent(fold, job)
            yield "baseline, broken agent: found", compare(jobs[fold.name], job).decision == "worse"


def one_agent(fold: Fold, chance: random.Random) -> Figures:
    """Two jobs, each with half of the agent's attempts at every task."""
    tasks = [chance.sample(runs, len(runs) // 2 * 2) for runs in attempts(fold)]
    old, new = (evolve(fold, runs=[r for runs in tasks for r in runs[n::2]]) for n in (0, 1))
    salt = chance.randrange(1, 10**9)
    base = play(old, chance, salt)
    free, tied = play(new, chance), play(new, chance, salt, base)
    yield "compare: same agent called different", compare(base, free).decision in DIFFERENT
    yield "baseline, same agent: called different", compare(base, tied).decision in DIFFERENT
    yield "baseline, same agent: spent", spent(new, tied)


def week(fold: Fold, chance: random.Random) -> Figures:
    """A canary, each night on five attempts a task that are drawn again from the agent's own."""
    series, decision = [], "wait"
    while decision == "wait" and len(series) < 7:
        runs = [run for task in attempts(fold) for run in chance.choices(task, k=5)]
        job = play(evolve(fold, runs=runs), chance, policy=CANARY)
        sweep = SweepRecord(id=str(len(series)), name=fold.name, policy=CANARY.values())
        series.append(summarise(sweep, [evolve(r, sweep=sweep.id, rule=CANARY.rule) for r in job]))
        decision = gate(series).decision
    yield "check: answered within a week", decision != "wait"
    yield "check: rolled back", decision == "roll back"


def measure(sweeps: Sequence[Sweep], seeds: int) -> Figures:
    for chance in map(random.Random, range(seeds)):
        for group in dealt(sweeps, chance):
            yield from two_agents(group, chance)
            for fold in (fold for fold in group if len(fold.runs) >= 4 * len(attempts(fold))):
                yield from week(fold, chance)
                for _ in range(4):
                    yield from one_agent(fold, chance)


@click.command(help=__doc__)
@click.argument("corpus", envvar="EARLYEVAL_CORPUS", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", default=3, show_default=True)
def main(corpus: Path, seeds: int) -> None:
    paths = sorted((corpus / "results").glob("*.csv"), reverse=True)
    columns = [*(path.stem for path in paths), "All"]
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: {c: [] for c in columns})
    for path in paths:
        for name, value in measure(read_traces([path], "default"), seeds):
            figures[name][path.stem].append(value)
            figures[name]["All"].append(value)
    print(f"| Percent (cases) | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, row in sorted(figures.items()):
        cells = (
            f"{100 * fmean(cases):.1f} ({len(cases)})" if cases else "" for cases in row.values()
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
