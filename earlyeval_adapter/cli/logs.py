"""The commands that read saved runs and nothing else: inspect and convert."""

from __future__ import annotations

import gzip
import json
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import click
from attrs import asdict, evolve

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.runs.read import SavedSweep, read_sweeps
from earlyeval_adapter.schema import Run
from earlyeval_adapter.text import plain, plural
from earlyeval_adapter.usage import Meter, Usage

_TOTALS = ("input_tokens", "cached_tokens", "output_tokens", "cost", "seconds")


@click.command()
@_options.paths_argument
@_options.jobs_option
@_options.json_option
def inspect(paths: tuple[Path, ...], jobs: int, as_json: bool) -> None:
    """Show what can be read from saved runs."""
    sweeps = read_sweeps(paths, _usage, jobs=jobs)
    rows = [_row(sweep) for sweep in sweeps]
    if as_json:
        return _show.print_json({"sweeps": rows})
    skipped = [run for sweep in sweeps for run in sweep.skipped]
    rows = [row for row in rows if row["runs"]]
    runs, graded, passed = (sum(r[key] for r in rows) for key in ("runs", "labelled", "resolved"))
    read = f"Read {plural(runs, 'run')} in {plural(len(rows), 'sweep')}"
    left = f" Left out {len(skipped):,}, for the reasons below." * bool(skipped)
    _show.say([f"{read}: {graded:,} graded, {passed:,} passed.{left}", ""], lead=True)
    cells = [_cells(row) for row in rows]
    headers = [header for header in cells[0] if any(row[header] for row in cells)]
    _show.print_table(headers, ([row[header] or None for header in headers] for row in cells))
    _show.say(["~ Estimated from the text."] * any(row["estimated"] for row in rows))
    _show.say(note for row in rows for note in row["notes"])
    return _show.say_skipped(skipped, err=False)


@click.command()
@_options.paths_argument
@click.option("-o", "--output", type=_options.FILE, required=True, help="The file to write.")
@_options.json_option
def convert(paths: tuple[Path, ...], output: Path, as_json: bool) -> None:
    """Write saved runs in the common schema, a run a line."""
    _options.refuse_to_overwrite(output, paths)
    # A sweep's name is known only once all its runs are read, so they wait on disk.
    with replacing(output) as file, TemporaryFile() as waiting:

        def store(run: Run) -> int:
            offset = waiting.tell()
            waiting.write(json.dumps(to_json(run)).encode() + b"\n")
            return offset

        sweeps = read_sweeps(paths, store, ignore=output)
        for run, offset in (runs := [item for sweep in sweeps for item in sweep.runs]):
            waiting.seek(offset)
            row = json.loads(waiting.readline()) | {"sweep": run.sweep, "run": run.run}
            line = json.dumps(row).encode() + b"\n"
            file.write(gzip.compress(line) if output.suffix == ".gz" else line)
    skipped = [run for sweep in sweeps for run in sweep.skipped]
    for note in (notes := [note for sweep in sweeps for note in sweep.notes]):
        click.echo(plain(note), err=True)
    _show.say_skipped(skipped)
    if as_json:
        listed = {"skipped": [asdict(run) for run in skipped], "notes": notes}
        _show.print_json({"path": str(output), "runs": len(runs), **listed})
    else:
        _show.say([f"Wrote {plural(len(runs), 'run')} to {output}."])


def _usage(run: Run) -> Usage:
    """The host's totals, and the sums of the steps where it gave none."""
    meter = Meter(run.prompt)
    for step in run.steps:
        meter.add(step)
    own = {key: value for key in _TOTALS if (value := getattr(run, key)) is not None}
    if meter.usage.estimated and run.input_tokens is not None:
        own |= {"estimated": False, "cached_tokens": run.cached_tokens or 0}
    return evolve(meter.usage, steps=len(run.steps) or run.step_count or 0, **own)


def _row(sweep: SavedSweep[Usage]) -> dict[str, Any]:
    runs, usages = [run for run, _ in sweep.runs], [usage for _, usage in sweep.runs]
    return {
        "name": sweep.name,
        "runs": len(runs),
        "labelled": sum(run.resolved is not None for run in runs),
        "resolved": sum(run.resolved is True for run in runs),
        "errors": sum(run.error for run in runs),
        "stopped": sum(run.stopped for run in runs),
        "steps": sum(usage.steps for usage in usages),
        **{key: sum(getattr(usage, key) or 0 for usage in usages) or None for key in _TOTALS},
        "estimated": any(usage.estimated for usage in usages),
        "notes": sweep.notes,
        "skipped": [asdict(skipped) for skipped in sweep.skipped],
    }


def _cells(row: dict[str, Any]) -> dict[str, str | None]:
    """By header. None where there is nothing to show."""
    tokens = (row["input_tokens"] or 0) + (row["output_tokens"] or 0)
    return {
        "Sweep": row["name"],
        "Runs": f"{row['runs']:,}",
        "Graded": f"{row['labelled']:,}",
        "Passed": row["labelled"] and f"{row['resolved']:,}",
        **{
            key.capitalize(): row[key] and f"{row[key]:,}" for key in ("errors", "stopped", "steps")
        },
        "Tokens": f"{'~' * row['estimated']}{tokens:,.0f}" if tokens else None,
        "Cost": row["cost"] and f"${row['cost']:,.2f}",
        "Agent hours": row["seconds"] and f"{row['seconds'] / 3600:,.2f}",
    }
