"""What `sampled` saves, and how far off its score is: python -m benchmarks.savings CORPUS"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
from attrs import evolve

from benchmarks import checks, picture
from benchmarks.corpus import (
    TABLES,
    Figures,
    agents,
    assess,
    corpus_argument,
    measure,
    sweeps,
    trainer,
)
from earlyeval_adapter import load_policy
from earlyeval_adapter.models.file import blank_model
from earlyeval_adapter.models.train import Trainer
from earlyeval_adapter.protocols import PastJob
from earlyeval_adapter.replay.folds import Fold, leave_out
from earlyeval_adapter.replay.simulate import Conditions, ReplayedRun

Rows = Iterator[tuple[str, str, Figures]]
#: The tables on which everything is measured: one with five attempts a task, and one with one.
MAIN = ("terminal-bench-2", "swe-bench-verified")
#: Seeds for each agent in the headline, and the least plays behind most other rows.
SEEDS, PLAYS = 20, 100


def _measure(corpus: Path, name: str, plays: int = PLAYS, **how: object) -> Figures:
    return measure(agents(corpus, name), plays, unit=TABLES.get(name, "input_tokens"), **how)


def headline(corpus: Path) -> Rows:
    for name in (*TABLES, "toolathlon"):
        count = len(agents(corpus, name))
        yield name, f"{count} agents", _measure(corpus, name, SEEDS * count)


def misled(corpus: Path) -> Rows:
    for name in MAIN:
        for case, change in checks.CHANGES.items():
            yield name, case, _measure(corpus, name, change=change)
        felt = sum(checks.flips_felt(fold, Conditions()) for fold in agents(corpus, name)[:5])
        click.echo(f"{name}: flipping the skipped runs changed {felt} records.", err=True)


def spends(corpus: Path) -> Rows:
    for name in TABLES:
        for spend in (0.1, 0.2, 0.3, 0.65, 0.8) if name in MAIN else (0.1, 0.8):
            plays = PLAYS if name in MAIN else PLAYS // 2
            yield name, str(spend), _measure(corpus, name, plays, settings=[f"spend={spend}"])


def settings(corpus: Path) -> Rows:
    cases = {
        "Job of 50": {"change": checks.first(50)},
        "Job of 89": {"change": checks.first(89)},
        "Sorted order": {"order": "sorted"},
        "32 in flight": {"in_flight": 32},
        "All in flight": {"in_flight": 10**6},
        "No outcomes until the end": {"labels": "none"},
        "No list of planned runs": {"planned": False},
    }
    for name in MAIN:
        for case, how in cases.items():
            yield name, case, _measure(corpus, name, **how)


def memory(corpus: Path) -> Rows:
    """Jobs learn from earlier ones as through a ledger: only from the runs that finished."""
    policy, nights = load_policy("sampled"), defaultdict(list)
    for series in range(PLAYS // 2):
        jobs: list[PastJob] = []
        for night, fold in enumerate(random.Random(series).sample(agents(corpus, MAIN[1]), 6)):
            job = checks.under(fold, blank_model().with_jobs(jobs))
            played = job.play(policy, Conditions(seed=6 * series + night))
            nights[night].append(assess(job, played, "cost"))
            jobs.insert(0, _past(played, same_series=False))
    for night, plays in nights.items():
        yield MAIN[1], f"No history, job {night + 1}", Figures(plays)

    def tonight(fold: Fold, how: Conditions, *, remember: bool) -> Fold:
        """Two of each task's attempts are the last job, and the others are this one."""
        parts, attempts = ([], []), Counter[str]()
        for saved in random.Random(how.seed).sample(fold.runs, len(fold.runs)):
            attempts[saved.run.task] += 1
            parts[attempts[saved.run.task] > 2].append(saved)
        model = fold.model
        if remember:
            last = evolve(fold, runs=parts[0]).play(policy, Conditions(seed=how.seed + 10**6))
            model = model.with_jobs([_past(last, same_series=True)])
        return evolve(fold, model=model, runs=parts[1])

    repeated = [fold for fold in agents(corpus, MAIN[0]) if len(fold.runs) > 400]
    for case, known in (("Three attempts", False), ("The same, after the agent's last job", True)):
        change = lambda fold, how, known=known: tonight(fold, how, remember=known)  # noqa: E731
        yield MAIN[0], case, measure(repeated, 2 * PLAYS, unit="seconds", change=change)


def _past(played: list[ReplayedRun], *, same_series: bool) -> PastJob:
    finished = [(r.saved.run, r.record.draw) for r in played if not r.record.stopped]
    runs = [evolve(run, finish_chance=draw.finish_chance) for run, draw in finished]
    return PastJob("earlier", same_series, runs)


def policies(corpus: Path) -> Rows:
    for name in MAIN:
        for policy in ("failure-only", "dual"):
            yield name, policy, _measure(corpus, name, policy=policy)


def paper(corpus: Path) -> Rows:
    """The paper's recipe needs steps, so this is on the logs. Its rule draws nothing."""
    name, folder = "terminal-bench logs", corpus / "terminal-bench"
    ours = leave_out(sweeps(folder), trainer(corpus, "results/terminal-bench-2"), most=3)
    for spend in (0.2, 0.3, 0.5, 0.65, 0.8):
        found = measure(ours, PLAYS // 2, unit="input_tokens", settings=[f"spend={spend}"])
        yield name, f"sampled {spend}", found
    theirs = leave_out(sweeps(folder, "paper"), Trainer.from_files("paper"), most=3)
    for line in (0.8, 0.9, 0.95, 0.97, 0.99):
        lines = [f"success_threshold={line}", f"failure_threshold={line}"]
        found = measure(theirs, 1, policy="paper", unit="input_tokens", settings=lines)
        yield name, f"paper {line}", found


SECTIONS = {f.__name__: f for f in (headline, misled, spends, memory, settings, policies, paper)}
HEADER = "Data", "Case", "Saved", "Error", "Random", "Fewer attempts", "Interval", "Covers", "Bias"


def cells(found: Figures) -> list[str]:
    errors = found.error, found.mean("random_subset"), found.fewer_attempts
    return [
        f"{found.mean('saved'):.1f}%",
        *("-" if error is None else f"{error:.2f}" for error in errors),
        f"{found.mean('interval'):.1f}",
        f"{found.mean('covered'):.0%}",
        f"{found.mean('offset'):+z.2f} ± {found.noise:.2f}",
    ]


@click.command(help=__doc__)
@corpus_argument
@click.option("--only", multiple=True, type=click.Choice(list(SECTIONS)))
def main(corpus: Path, only: tuple[str, ...]) -> None:
    measured = defaultdict(list)
    for section in only or SECTIONS:
        click.echo(f"\n{section}\n\n| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
        for name, case, found in SECTIONS[section](corpus):
            click.echo(f"| {' | '.join([name, case, *cells(found)])} |")
            measured[section].append((name, case, found))
    if measured.keys() >= {"headline", "spends", "paper"}:
        picture.write(measured)


if __name__ == "__main__":
    main()
