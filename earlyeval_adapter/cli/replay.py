from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from earlyeval_adapter.cli import _shared
from earlyeval_adapter.cli._training import say_skipped, training_options


@click.command()
@_shared.paths_argument
@click.option(
    "--model",
    envvar="EARLYEVAL_MODEL",
    help="A file or a bundled model. Without it, each sweep is judged by a model of the others.",
)
@_shared.policy_option
@_shared.set_option
@click.option("--labels", type=click.Choice(["live", "pilot", "none"]), default="live")
@click.option("--order", type=click.Choice(["shuffled", "sorted"]), default="shuffled")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@training_options
@_shared.jobs_option
@_shared.json_option
def replay(
    paths: tuple[Path, ...],
    model: str | None,
    policy: str,
    settings: tuple[str, ...],
    labels: str,
    order: str,
    seed: int,
    jobs: int,
    as_json: bool,
    **how: Any,
) -> None:
    """Play saved sweeps as if they ran now, and show savings and errors."""
    from attrs import asdict

    from earlyeval_adapter.models.file import load_model
    from earlyeval_adapter.models.train import Trainer, read_traces
    from earlyeval_adapter.policy.load import load_policy
    from earlyeval_adapter.replay.folds import leave_out, with_model
    from earlyeval_adapter.replay.frontier import frontier, measure, play
    from earlyeval_adapter.replay.simulate import Conditions

    chosen = load_policy(policy, settings)
    judge = load_model(model) if model else Trainer.from_files(**how)
    sweeps = read_traces(paths, judge.recipe, jobs)
    say_skipped(sweeps)
    if isinstance(judge, Trainer):
        folds = leave_out(sweeps, judge, jobs=jobs)
    else:
        folds = with_model(sweeps, judge)
    conditions = Conditions(labels=labels, order=order, seed=seed)
    played = [run for sweep in play(folds, chosen, conditions) for run in sweep]
    _shared.print_json(
        {
            "summary": asdict(measure(played)),
            "frontier": [asdict(point) for point in frontier(folds, chosen, conditions)],
        }
    )
