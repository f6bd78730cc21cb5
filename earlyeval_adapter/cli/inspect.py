from __future__ import annotations

from pathlib import Path
from typing import Any

import click
from attrs import asdict, evolve

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.runs.read import SavedSweep, read_sweeps
from earlyeval_adapter.schema import Run
from earlyeval_adapter.usage import Meter, Usage

_COUNTS = ("runs", "labelled", "resolved", "errors", "stopped", "steps")
_TOTALS = ("input_tokens", "cached_tokens", "output_tokens", "cost", "seconds")
_NO_OUTCOMES = (
    "no run has an outcome. If they were graded, the report was not found or not understood: "
    "it belongs beside the runs, with resolved_ids and unresolved_ids"
)


@click.command()
@_options.paths_argument
@_options.jobs_option
@_options.json_option
def inspect(paths: tuple[Path, ...], jobs: int, as_json: bool) -> None:
    """Show what can be read from saved runs."""
    sweeps = read_sweeps(paths, _usage, jobs=jobs)
    rows = [_row(sweep) for sweep in sweeps]
    if as_json:
        _show.print_json({"sweeps": rows})
        return
    headers = ["Sweep", *map(str.capitalize, _COUNTS), "Tokens", "Cost", "Skipped"]
    _show.print_table(headers, map(_cells, rows))
    if any(row["estimated"] for row in rows):
        _show.say(["~ Estimated from the text where the host gave no count."])
    _show.say(note for row in rows for note in row["notes"])
    _show.say_skipped((run for sweep in sweeps for run in sweep.skipped), err=False)


def _usage(run: Run) -> Usage:
    """The host's totals, and the sums of the steps where it gave none."""
    meter = Meter(run.prompt)
    for step in run.steps:
        meter.add(step)
    own = {key: value for key in _TOTALS if (value := getattr(run, key)) is not None}
    usage = evolve(meter.usage, steps=len(run.steps) or run.step_count or 0, **own)
    if usage.estimated and run.input_tokens is not None:
        return evolve(usage, estimated=False, cached_tokens=run.cached_tokens or 0)
    return usage


def _row(sweep: SavedSweep[Usage]) -> dict[str, Any]:
    runs, usages = [run for run, _ in sweep.runs], [usage for _, usage in sweep.runs]
    labelled = sum(run.resolved is not None for run in runs)
    ungraded = not labelled and any(not (run.stopped or run.note) for run in runs)
    return {
        "name": sweep.name,
        "runs": len(runs),
        "labelled": labelled,
        "resolved": sum(run.resolved is True for run in runs),
        "errors": sum(run.error for run in runs),
        "stopped": sum(run.stopped for run in runs),
        "steps": sum(usage.steps for usage in usages),
        **{key: sum(getattr(usage, key) or 0 for usage in usages) or None for key in _TOTALS},
        "estimated": any(usage.estimated for usage in usages),
        "notes": sweep.notes + [f"{sweep.name}: {_NO_OUTCOMES}"] * ungraded,
        "skipped": [asdict(skipped) for skipped in sweep.skipped],
    }


def _cells(row: dict[str, Any]) -> list[object]:
    tokens = (row["input_tokens"] or 0) + (row["output_tokens"] or 0)
    return [
        row["name"],
        *(row[key] for key in _COUNTS),
        f"{'~' * row['estimated']}{tokens:,.0f}" if tokens else None,
        row["cost"] and f"${row['cost']:,.2f}",
        len(row["skipped"]),
    ]
