from __future__ import annotations

import json
from pathlib import Path
from tempfile import TemporaryFile

import click
from attrs import asdict

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.schema import Run
from earlyeval_adapter.text import plain, plural


@click.command()
@_options.paths_argument
@click.option("-o", "--output", type=_options.FILE, required=True, help="The file to write.")
@_options.json_option
def convert(paths: tuple[Path, ...], output: Path, as_json: bool) -> None:
    """Write saved runs in the common schema, a run a line."""
    _options.refuse_to_overwrite(output, paths)
    # A sweep's name is known only once all its runs are read, so they wait on disk.
    with replacing(output) as file, TemporaryFile() as waiting:

        def set_down(run: Run) -> int:
            offset = waiting.tell()
            waiting.write(json.dumps(to_json(run)).encode() + b"\n")
            return offset

        sweeps = read_sweeps(paths, set_down, ignore=output)
        for run, offset in (item for sweep in sweeps for item in sweep.runs):
            waiting.seek(offset)
            row = json.loads(waiting.readline()) | {"sweep": run.sweep, "run": run.run}
            file.write(json.dumps(row).encode() + b"\n")
    runs = sum(len(sweep.runs) for sweep in sweeps)
    skipped = [run for sweep in sweeps for run in sweep.skipped]
    notes = [note for sweep in sweeps for note in sweep.notes]
    for note in notes:
        click.echo(plain(note), err=True)
    _show.say_skipped(skipped)
    if as_json:
        listed = [asdict(run) for run in skipped]
        _show.print_json({"path": str(output), "runs": runs, "skipped": listed, "notes": notes})
    else:
        written = f"{plural(runs, 'run')} of {plural(len(sweeps), 'sweep')}"
        click.echo(f"Wrote {written} to {plain(output)}.")
