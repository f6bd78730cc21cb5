from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.cli._training import training_options
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.text import plain


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=_options.FILE, required=True, help="The model file to write.")
@training_options
@_options.jobs_option
@_options.json_option
def train(paths: tuple[Path, ...], output: Path, jobs: int, as_json: bool, **how: Any) -> None:
    """Train a model on saved runs, tables of outcomes, or both."""
    from earlyeval_adapter.models.file import read_parts, save_model
    from earlyeval_adapter.models.train import Trainer, read_traces

    # A table given as a PATH can only be meant as outcomes.
    how["outcomes"] += tuple(path for path in paths if path.suffix.lower() == ".csv")
    logs = [path for path in paths if path not in how["outcomes"]]
    if not logs and not how["outcomes"]:
        raise InputError("nothing to train on: give saved runs, --outcomes, or both")
    _options.refuse_to_overwrite(output, [*paths, *how["outcomes"], how["references"]])
    trainer = Trainer.from_files(**how)
    sweeps = read_traces(logs, trainer.recipe, jobs) if logs else []
    _show.say_skipped(run for sweep in sweeps for run in sweep.skipped)
    model = trainer.fit(sweeps)
    save_model(model, output)
    id = read_parts(output)[0]
    if as_json:
        _show.print_json({"path": str(output), "id": id, "tasks": len(model.tasks), **model.card})
        return
    runs, agents = model.card["sweeps"], model.card["table_agents"]
    click.echo(
        f"Wrote {plain(output)} ({id}): {len(model.tasks)} tasks, {sum(runs.values())} "
        f"graded runs of {len(runs)} sweeps, and the results of {len(agents)} more agents."
    )
