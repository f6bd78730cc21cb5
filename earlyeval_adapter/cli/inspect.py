from __future__ import annotations

from pathlib import Path

import click

from earlyeval_adapter.cli import _options, _show


@click.command()
@_options.paths_argument
@_options.jobs_option
@_options.json_option
def inspect(paths: tuple[Path, ...], jobs: int, as_json: bool) -> None:
    """Show what can be read from saved runs."""
    from attrs import asdict

    from earlyeval_adapter.runs.read import read_sweeps

    sweeps = read_sweeps(paths, lambda run: len(run.steps), jobs=jobs)
    rows = [
        {
            "name": sweep.name,
            "runs": len(sweep.runs),
            "labelled": sum(run.resolved is not None for run, _ in sweep.runs),
            "resolved": sum(run.resolved is True for run, _ in sweep.runs),
            "stopped": sum(run.stopped for run, _ in sweep.runs),
            "steps": sum(steps for _, steps in sweep.runs),
            "skipped": [asdict(skipped) for skipped in sweep.skipped],
        }
        for sweep in sweeps
    ]
    if as_json:
        _show.print_json({"sweeps": rows})
        return
    _show.print_table(
        ["Sweep", "Runs", "Labelled", "Resolved", "Stopped", "Steps", "Skipped"],
        ([*list(row.values())[:-1], len(s.skipped)] for row, s in zip(rows, sweeps, strict=True)),
    )
    _show.say_skipped((run for sweep in sweeps for run in sweep.skipped), err=False)
