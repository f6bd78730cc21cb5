from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.cli._training import training_options
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.text import plain

if TYPE_CHECKING:
    from earlyeval_adapter.replay.summary import Summary


@click.command(context_settings={"show_default": True})
@_options.paths_argument
@click.option(
    "--model",
    envvar="EARLYEVAL_MODEL",
    help="A file or a bundled model. Without it, each sweep is judged by a model of the others.",
)
@_options.policy_option
@_options.set_option
@click.option(
    "--labels",
    type=click.Choice(["live", "pilot", "none"]),
    default="live",
    envvar="EARLYEVAL_LABELS",
    help="Which outcomes a sweep learns as it runs: each, its first 50, or none.",
)
@click.option(
    "--order",
    type=click.Choice(["shuffled", "sorted"]),
    default="shuffled",
    envvar="EARLYEVAL_ORDER",
    help="The order in which runs start.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    envvar="EARLYEVAL_SEED",
    help="For the shuffle and the draw of audits.",
)
@click.option(
    "--in-flight",
    type=click.IntRange(min=1),
    default=8,
    envvar="EARLYEVAL_IN_FLIGHT",
    help="How many runs go at once.",
)
@click.option(
    "--folds",
    "most",
    type=click.IntRange(min=2),
    default=12,
    envvar="EARLYEVAL_FOLDS",
    help="The most models to train. More sweeps than this are left out in groups.",
)
@_options.html_option
@training_options
@_options.jobs_option
@_options.json_option
def replay(
    paths: tuple[Path, ...],
    model: str | None,
    policy: str,
    settings: tuple[str, ...],
    labels: str,
    order: str,
    seed: int,
    in_flight: int,
    most: int,
    html: Path | None,
    jobs: int,
    as_json: bool,
    **how: Any,
) -> None:
    """Show what a policy would save on saved sweeps, and its errors."""
    from attrs import evolve

    from earlyeval_adapter.models.file import load_model
    from earlyeval_adapter.models.train import Trainer, read_traces
    from earlyeval_adapter.policy.load import load_policy
    from earlyeval_adapter.replay.folds import leave_out, with_model
    from earlyeval_adapter.replay.simulate import Conditions
    from earlyeval_adapter.replay.summary import summarise, to_json

    if html:
        named = [Path(name) for name in (model, policy, how["base"]) if name]
        _options.refuse_to_overwrite(html, [*paths, *named, *how["outcomes"], how["references"]])
    chosen = load_policy(policy, settings)
    judge = load_model(model) if model and _model_wins(how) else Trainer.from_files(**how)
    sweeps = read_traces(paths, judge.recipe, jobs)
    _show.say_skipped(run for sweep in sweeps for run in sweep.skipped)
    if isinstance(judge, Trainer):
        folds = leave_out(sweeps, judge, most=most, jobs=jobs)
    else:
        folds = with_model(sweeps, judge)
    conditions = Conditions(labels=labels, order=order, seed=seed, in_flight=in_flight)
    summary = summarise(folds, chosen, conditions, jobs)
    left_out = [
        f"{sweep.name}: {stopped:,} of its runs were really stopped and are left out, which biases "
        "the rest. `earlyeval reopen` has the host run them in full."
        for sweep in sweeps
        if (stopped := sum(run.stopped for run, _ in sweep.runs))
    ]
    summary = evolve(summary, warnings=left_out + summary.warnings)

    try:
        if as_json:
            _show.print_json(to_json(summary))
        else:
            _print(summary)
    finally:  # `| head` closes stdout, and must not cost the page or the warnings
        if html:
            from earlyeval_adapter.replay.page import replay_page
            from earlyeval_adapter.report.page import write_page

            write_page(html, replay_page(summary))
        for warning in summary.warnings:
            click.echo(f"earlyeval: {plain(warning)}", err=True)


def _model_wins(how: dict[str, Any]) -> bool:
    """A model excludes training. The command line outranks the environment; a draw is an error."""
    context = click.get_current_context()

    def rank(name: str | None) -> int:
        source = context.get_parameter_source(name or "")
        return 2 * (source is ParameterSource.COMMANDLINE) + (source is ParameterSource.ENVIRONMENT)

    training = (option for option in context.command.params if option.name in how)
    rival = max(training, key=lambda option: rank(option.name))
    if rank(rival.name) == rank("model"):
        raise InputError(
            f"{rival.opts[0]} is for training, and --model is already trained. Give one of them; "
            "--from adds these sweeps to a model's history"
        )
    return rank("model") > rank(rival.name)


def _print(summary: Summary) -> None:
    from earlyeval_adapter.replay import words

    _show.say([*words.answer(summary), words.setting(summary)], lead=True)
    _show.show_table(words.savings_table(summary))
    if summary.pooled.shown.labelled:
        _show.show_table(words.errors_table(summary))
        _show.say(filter(None, [words.ranking(summary)]))
        _show.show_table(words.baselines_table(summary))
    if wrong := words.wrong_table(summary):
        _show.show_table(wrong, shorten=True)
