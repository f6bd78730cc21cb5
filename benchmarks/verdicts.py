"""Scores through outages and changes of agent: python -m benchmarks.verdicts CORPUS"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import click
from attrs import evolve, field, frozen

from benchmarks.corpus import Figures, assess, corpus_argument, measure, show, sweeps, trainer
from earlyeval_adapter import Policy, load_policy
from earlyeval_adapter.models.file import Model, blank_model
from earlyeval_adapter.policy.budget import Budget
from earlyeval_adapter.protocols import PastJob
from earlyeval_adapter.replay.folds import Fold, leave_out
from earlyeval_adapter.replay.simulate import Conditions, ScoredRun, start_order
from earlyeval_adapter.schema import task_key

POLICIES = ("failure-only-canary", "failure-only", "dual", "sampled")
#: The sweeps with logs that pass most often, on each benchmark.
STRONG = {
    "terminal-bench": (
        "capy_gpt-5.5",
        "lemoncrow-claude-code_claude-opus-4-8",
        "mini-swe-agent_deepseek-v4-flash",
    ),
    "swe-bench": ("mini_gemini-3-pro",),
    "toolathlon": ("claude-4.5-sonnet",),
}
TABLES = {
    "terminal-bench": ["results/terminal-bench-2"],
    "swe-bench": ["outcomes/swe-bench-verified"],
    "toolathlon": [],
}
WEAK = "vanillux2_qwen3.5-4b"
#: A run in an outage fails after this many steps, which is late enough to be flagged.
OUTAGE_STEPS = 5

#: Fitting history is the slow part, so the seeds share this many plays of a series' earlier jobs.
PASTS = 3


@frozen
class Scenario:
    title: str
    #: The runs that fail, in start order, and after how many steps.
    lost: slice = field(factory=lambda: slice(0))
    steps: int | None = OUTAGE_STEPS
    in_flight: int = 8
    #: The series' earlier jobs: each "good", "outage" or "weak".
    earlier: tuple[str, ...] = ()
    bundled: bool = True


SCENARIOS = (
    Scenario("Nothing goes wrong"),
    Scenario("Outage, runs 26 to 46", slice(25, 46)),
    Scenario("Outage, runs 1 to 25", slice(25)),
    Scenario("Broken from run 50, 32 in flight", slice(49, None), steps=None, in_flight=32),
    Scenario("After a job lost to an outage", earlier=("good", "outage")),
    Scenario("The same, no bundled model", earlier=("good", "outage"), bundled=False),
    Scenario("After three weak jobs", earlier=("weak",) * 3),
    Scenario("The same, no bundled model", earlier=("weak",) * 3, bundled=False),
)


def held_out(corpus: Path, name: str, agents: Sequence[str]) -> list[Fold]:
    groups = [[agent] for agent in agents]
    return leave_out(sweeps(corpus / name), trainer(corpus, *TABLES[name]), groups=groups)


def one_attempt(fold: Fold, how: Conditions) -> Fold:
    runs = random.Random(how.seed).sample(fold.runs, len(fold.runs))
    return evolve(fold, runs=list({task_key(saved.run.task): saved for saved in runs}.values()))


def failing(job: Fold, how: Conditions, when: slice, steps: int | None = None) -> Fold:
    """Those runs, in start order, are ordinary failures: nothing marks them as errors."""

    def failed(saved: ScoredRun) -> ScoredRun:
        readings = saved.readings[:steps]
        seconds = saved.run.seconds and saved.run.seconds * len(readings) / max(saved.steps, 1)
        run = evolve(saved.run, resolved=False, error=False, seconds=seconds)
        return evolve(saved, run=run, readings=readings)

    lost = set(start_order(job.runs, how)[when])
    return evolve(job, runs=[failed(r) if at in lost else r for at, r in enumerate(job.runs)])


def judged_by(model: Model, job: Fold) -> Fold:
    runs = [evolve(r, task_status=model.task_status(r.run.task, None)) for r in job.runs]
    return evolve(job, model=model, runs=runs)


def memory(fold: Fold, weak: Fold, scenario: Scenario, policy: Policy, seed: int) -> Model:
    """The model with what a ledger would hold, once the earlier jobs have run under the policy."""
    model = base = fold.model if scenario.bundled else blank_model()
    past: list[PastJob] = []
    for night, kind in enumerate(scenario.earlier, 1):
        how = Conditions(seed=10_000 * night + seed)
        job = one_attempt(weak if kind == "weak" else fold, how)
        job = failing(job, how, slice(None if kind == "outage" else 0), OUTAGE_STEPS)
        runs = [
            evolve(r.saved.run, chance=r.record.chance, finish_chance=chance)
            for r in judged_by(model, job).play(policy, how)
            if r.record.evidence is not None
            for chance in [r.record.draw.finish_chance if r.record.draw else 1.0]
        ]
        past.insert(0, PastJob(f"night {night}", True, runs))
        model = base.with_jobs(past)
    return model


def played(fold: Fold, weak: Fold, scenario: Scenario, name: str, seeds: range) -> Figures:
    policy, plays = load_policy(name), []
    models = [memory(fold, weak, scenario, policy, seed) for seed in seeds[:PASTS]]
    for seed, model in zip(seeds, cycle(models)):
        how = Conditions(seed=seed, in_flight=scenario.in_flight)
        job = failing(judged_by(model, one_attempt(fold, how)), how, scenario.lost, scenario.steps)
        plays.append(assess(job, job.play(policy, how), "steps"))
    return Figures(plays)


def fixed_share() -> AbstractContextManager[object]:
    """The baseline: nine flags in ten are stopped, whatever the job has shown."""
    return patch.object(Budget, "finish_chance", lambda *_: 0.1)


def scenario_rows(strong: Sequence[Fold], weak: Fold, seeds: int) -> Iterator[list[str]]:
    def cell(scenario: Scenario, name: str) -> str:
        each = [
            played(fold, weak, scenario, name, range(at * seeds, (at + 1) * seeds))
            for at, fold in enumerate(strong)
        ]
        pooled = Figures([play for figures in each for play in figures.plays])
        worst, bias = max(figures.error for figures in each), pooled.mean("offset")
        return f"{pooled.error:.1f} ({worst:.1f}), {bias:+z.1f}, {pooled.mean('saved'):.0f}%"

    yield ["Job", "dual, fixed share", *POLICIES]
    for scenario in SCENARIOS:
        with fixed_share():
            before = cell(scenario, "dual")
        yield [scenario.title, before, *(cell(scenario, name) for name in POLICIES)]


def savings_rows(strong: dict[str, list[Fold]], seeds: int) -> Iterator[list[str]]:
    yield ["Job", "failure-only", "dual"]
    for title, name, conditions in (
        ("Terminal-Bench, five attempts", "terminal-bench", {}),
        ("The same, size not given", "terminal-bench", {"planned": False}),
        ("Terminal-Bench, one attempt", "terminal-bench", {"change": one_attempt}),
        ("The same, 32 in flight", "terminal-bench", {"change": one_attempt, "in_flight": 32}),
        ("SWE-bench Verified", "swe-bench", {}),
        ("The same, only 50 graded", "swe-bench", {"labels": "pilot"}),
        ("Toolathlon", "toolathlon", {}),
    ):
        row = [title]
        for policy in ("failure-only", "dual"):
            after = measure(strong[name], seeds, policy=policy, unit="steps", **conditions)
            with fixed_share():
                before = measure(strong[name], seeds, policy=policy, unit="steps", **conditions)
            row.append(" to ".join(f"{f.mean('saved'):.1f}%" for f in (before, after)))
        yield row


@click.command(help=__doc__)
@corpus_argument
@click.option("--seeds", default=30, show_default=True)
def main(corpus: Path, seeds: int) -> None:
    strong = {name: held_out(corpus, name, agents) for name, agents in STRONG.items()}
    [weak] = held_out(corpus, "terminal-bench", [WEAK])
    title = "Mean absolute error in points (of the worst agent), mean error, and steps saved"
    show(scenario_rows(strong["terminal-bench"], weak, seeds), title)
    show(savings_rows(strong, seeds), "Steps saved, with a fixed share and as shipped")


if __name__ == "__main__":
    main()
