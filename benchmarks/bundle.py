"""Rebuild the bundled models, each with its held-out figures: python -m benchmarks.bundle CORPUS"""

from __future__ import annotations

from pathlib import Path
from statistics import fmean

import click
from attrs import evolve

from benchmarks.corpus import TABLES, agents, corpus_argument, measure, sweeps, trainer
from earlyeval_adapter import load_policy
from earlyeval_adapter.models.file import BUNDLED, save_model
from earlyeval_adapter.replay.details import figures
from earlyeval_adapter.replay.folds import Fold, leave_out
from earlyeval_adapter.replay.simulate import Conditions

#: Each model's folder of logs, if it has one, and its tables.
MODELS = {
    "terminal-bench-2": ("terminal-bench", ["results/terminal-bench-2"]),
    "swe-bench-verified": (
        "swe-bench",
        ["outcomes/swe-bench-verified", "results/swe-bench-verified", "results/swe-bench-mini"],
    ),
    "swt-bench": (None, ["results/swt-bench"]),
    "gaia": (None, ["results/gaia"]),
    "toolathlon": ("toolathlon", []),
}


def _stops(folds: list[Fold], policy: str) -> dict[str, object]:
    loaded = load_policy(policy)
    seeds = [figures([f.play(loaded, Conditions(seed=seed)) for f in folds]) for seed in range(3)]
    keys = "steps_saved", "wrong_per_100"
    return {"labels": "live"} | {key: round(fmean(seed[key] for seed in seeds), 2) for key in keys}


@click.command(help=__doc__)
@corpus_argument
@click.option("--only", multiple=True, type=click.Choice(list(MODELS)))
def main(corpus: Path, only: tuple[str, ...]) -> None:
    for name in only or MODELS:
        folder, tables = MODELS[name]
        logs = sweeps(corpus / folder) if folder else []
        gold = corpus / "swe-bench-verified-tasks.jsonl" if folder == "swe-bench" else None
        made = trainer(corpus, *tables, references=gold)
        found = measure(agents(corpus, name), 200, unit=TABLES.get(name, "input_tokens"))
        sampled = {
            "percent_saved": round(found.mean("saved")),
            "score_error": round(found.error, 1),
            "random_subset_error": round(found.mean("random_subset"), 1),
        }
        held_out = {"sampled": sampled}
        if folds := logs and leave_out(logs, made, most=5):
            held_out |= {policy: _stops(folds, policy) for policy in ("failure-only", "dual")}
        model = made.fit(logs)
        # Harbor's checksum of one task differs by where it was fetched from, so none is kept.
        tasks = {task: [] for task in model.tasks}
        path = BUNDLED / f"{name}.model"
        save_model(evolve(model, tasks=tasks, card={**model.card, "held_out": held_out}), path)
        click.echo(f"{path}: {path.stat().st_size / 1e6:.1f} MB, {held_out}")


if __name__ == "__main__":
    main()
