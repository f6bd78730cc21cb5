"""`earlyeval replay`."""

from __future__ import annotations

import gc
import json
from pathlib import Path
from typing import Any

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.cli.train import TRAINING, option, read, training_options
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.settings import setting
from earlyeval_adapter.text import plain

_COUNT = click.IntRange(min=1)
_LABELS, _ORDERS = click.Choice(["live", "pilot", "none"]), click.Choice(["shuffled", "sorted"])
#: The settings file ranks below both.
_RANKS = {"ENVIRONMENT": 1, "COMMANDLINE": 2}


@click.command()
@_options.paths_argument
@_options.policy_option
@_options.set_option
@option("--model", "The outcome predictor (not the LLM): a file, or a name in `earlyeval models`.")
@option("--seeds", "How many times to play each sweep.  [default: up to 50]", type=_COUNT)
@option("--seed", "Play once with this seed, or start --seeds here.", type=click.IntRange(min=0))
@option("--labels", "Outcomes known in mid-job: all, the first 50, or none.", _LABELS, "live")
@option("--order", "The order in which runs start.", _ORDERS, "shuffled")
@option("--in-flight", "How many runs go at once.", _COUNT, 8)
@click.option("--unplanned", is_flag=True, help="The host does not list its tasks beforehand.")
@option("--folds", "The most predictors to train.  [default: 12 for logs]", click.IntRange(min=2))
@click.option("--details", "detailed", is_flag=True, help="Also show each sweep and wrong stop.")
@_options.html_option
@_options.json_option
@training_options
def replay(paths: tuple[Path, ...], model: str | None, html: Path | None, **given: Any) -> None:
    """Show what a policy would have saved, and how far the score would have moved.

    A PATH is a job's folder, a log, or a CSV of results with the columns agent, task and resolved.
    Without --model, each sweep is judged by a predictor trained on the others.
    """
    from attrs import asdict

    from earlyeval_adapter.models.file import load_model
    from earlyeval_adapter.models.train import Trainer
    from earlyeval_adapter.policy.load import load_policy
    from earlyeval_adapter.replay import details, text
    from earlyeval_adapter.replay.folds import leave_out, with_model
    from earlyeval_adapter.replay.simulate import Conditions
    from earlyeval_adapter.replay.summary import summarise

    how, jobs, seed = {name: given[name] for name in TRAINING}, given["jobs"], given["seed"]
    model = model or setting("model")
    if html:
        named = [Path(name) for name in (model, given["policy"], how["base"]) if name]
        _options.refuse_to_overwrite(html, [*paths, *named, *how["outcomes"], how["references"]])
    policy = load_policy(given["policy"], given["settings"])
    judge = load_model(model) if model and _model_wins() else Trainer.from_files(**how)
    sweeps = read(paths, judge.recipe, jobs)
    gc.freeze()  # the runs live to the end, and scanning them again and again takes seconds
    if isinstance(judge, Trainer):
        folds = leave_out(sweeps, judge, most=given["folds"], jobs=jobs)
    else:
        folds = with_model(sweeps, judge)
    host = {name: given[name] for name in ("labels", "order", "in_flight")}
    conditions = Conditions(**host, seed=seed or 0, planned=not given["unplanned"])
    summary = summarise(folds, policy, conditions, given["seeds"] or (None if seed is None else 1))
    curves = details.curves(summary, jobs) if html or given["as_json"] else {}
    try:
        if given["as_json"]:
            click.echo(json.dumps(text.to_json(summary, curves), allow_nan=False, default=asdict))
            return
        _show.say(text.answer(summary), lead=True)
        if given["detailed"]:
            _show.say(text.particulars(summary))
            if summary.pooled.stops:
                _show.show_table(text.sweeps_table(summary))
            if (wrong := text.wrong_table(summary)).rows:
                _show.show_table(wrong, shorten=True)
    finally:  # `| head` closes stdout, and must not cost the page or the warnings
        if html:
            from earlyeval_adapter.report.page import render, write_page

            values = {"summary": summary, "curves": curves, "words": text, "details": details}
            write_page(html, render("replay.html", **values))
        for warning in text.warnings(summary):
            click.echo(f"earlyeval: {plain(warning)}", err=True)


def _model_wins() -> bool:
    """A model excludes training. The command line outranks the environment; a draw is an error."""
    context = click.get_current_context()
    sources = {name: context.get_parameter_source(name) for name in ("model", *TRAINING)}
    rank = {name: _RANKS.get(source.name, 0) for name, source in sources.items() if source}
    rival = max(TRAINING, key=rank.__getitem__)
    if rank[rival] == rank["model"] > 0:
        raise InputError(
            f"{TRAINING[rival]} is for training, and --model is already trained. Give one of them; "
            "--from adds these sweeps to a model's history"
        )
    return rank["model"] >= rank[rival]
