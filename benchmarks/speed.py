"""Measure speed on real runs, as Markdown tables: python -m benchmarks.speed CORPUS"""

from __future__ import annotations

import os
import platform
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import speed_jobs, speed_live
from benchmarks.corpus import corpus_argument, show
from benchmarks.speed_commands import Commands


@click.command(help=__doc__)
@corpus_argument
@click.option("--tenfold", is_flag=True, help="Measure only ten times the corpus.")
@click.option("--training", is_flag=True, help="Measure only training against the whole baseline.")
def main(corpus: Path, tenfold: bool, training: bool) -> None:
    load = os.getloadavg()[0]
    click.echo(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {load:.1f}")
    with TemporaryDirectory(prefix="earlyeval-speed-") as folder:
        scratch = Path(folder)
        commands = Commands(corpus, scratch)
        if tenfold:
            show(commands.tenfold_table())
        if training:
            show(commands.training_table())
        if tenfold or training:
            return
        baseline, seconds = commands.baseline()
        show(speed_live.table(corpus, scratch, baseline))
        show(speed_live.crowded_table(corpus, scratch))
        show(speed_live.following_table(corpus))
        show(speed_jobs.table(corpus, scratch))
        show(commands.table(seconds))


if __name__ == "__main__":
    main()
