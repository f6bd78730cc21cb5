"""Rebuild the bundled models, each with its held-out figures: python -m benchmarks.bundle CORPUS"""

from __future__ import annotations

from pathlib import Path

import click
from attrs import asdict, evolve

from benchmarks.corpus import CASES, corpus_argument, pooled, replays
from earlyeval_adapter.models.file import BUNDLED, save_model
from earlyeval_adapter.replay.folds import leave_out


@click.command(help=__doc__)
@corpus_argument
def main(corpus: Path) -> None:
    for case in (case for case in CASES if case.model):
        sweeps, trainer = case.sweeps(corpus), case.trainer(corpus)
        folds = leave_out(sweeps, trainer, jobs=-1)
        held_out = {}
        for policy in ("failure-only", "dual"):
            point = asdict(pooled(replays(folds, policy, case.labels)))
            held_out[policy] = {"labels": case.labels} | {k: round(v, 2) for k, v in point.items()}
        model = trainer.fit(sweeps)
        path = BUNDLED / f"{case.model}.model"
        save_model(evolve(model, card={**model.card, "held_out": held_out}), path)
        click.echo(f"{path}: {path.stat().st_size / 1e6:.1f} MB, {held_out}")


if __name__ == "__main__":
    main()
