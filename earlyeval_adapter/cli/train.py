"""`earlyeval train` and `earlyeval models`, and the training options that `replay` shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.text import plural

if TYPE_CHECKING:
    from earlyeval_adapter.models.file import Model
    from earlyeval_adapter.replay.folds import Sweep

_Command = Callable[..., None]
#: The arguments of `Trainer.from_files`, and their flags.
TRAINING = {name: f"--{name}" for name in ("recipe", "outcomes", "references")}
TRAINING |= {"base": "--from", "options": "--option"}
#: As Python, the loader of libraries, the kernel and LightGBM put it.
_OUT_OF_MEMORY = ("MemoryError", "failed to map segment", "Cannot allocate memory", "bad_alloc")


def option(
    flag: str, about: str, type: object = str, default: object = None, *, multiple: bool = False
) -> Callable[[_Command], _Command]:
    """An option that a variable can also set: EARLYEVAL_IN_FLIGHT for --in-flight."""
    how: dict[str, Any] = {"type": type, "default": default, "multiple": multiple, "help": about}
    variable = "EARLYEVAL" + flag[1:].upper().replace("-", "_")
    return click.option(flag, envvar=variable, show_default=True, **how)


def training_options(command: _Command) -> _Command:
    @option("--recipe", "The kind of predictor.", click.Choice(["default", "paper"]), "default")
    @option("--outcomes", "A CSV of other agents' results.", _options.FILE, multiple=True)
    @option("--references", "SWE-bench tasks with gold patches, as JSON Lines.", _options.FILE)
    @click.option("--from", "base", metavar="MODEL", help="Add to this predictor's history.")
    @click.option("--option", "options", multiple=True, help="KEY=NUMBER: a setting of the recipe.")
    @_options.jobs_option
    @wraps(command)
    def checked(options: tuple[str, ...], **given: Any) -> None:
        try:
            numbers = {k.strip(): float(v) for k, _, v in (pair.partition("=") for pair in options)}
        except ValueError:
            raise click.BadParameter("expected KEY=NUMBER", param_hint="--option") from None
        try:
            return command(options=numbers, **given)
        except Exception as error:  # leaving the handler frees what the command held
            if not any(sign in f"{type(error)} {error}" for sign in _OUT_OF_MEMORY):
                raise
        raise InputError("memory ran out, here or in a worker. Try --jobs 1, or give fewer runs")

    return checked


def read(paths: Iterable[Path], recipe: str, jobs: int) -> list[Sweep]:
    from earlyeval_adapter.models.train import read_traces

    sweeps = read_traces(paths, recipe, jobs)
    _show.say_skipped(run for sweep in sweeps for run in sweep.skipped)
    return sweeps


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=_options.FILE, required=True, help="The model file to write.")
@click.option("--ledger", metavar="NAME", help="Freeze this series of jobs, and their history.")
@_options.json_option
@training_options
def train(
    paths: tuple[Path, ...], output: Path, ledger: str | None, jobs: int, as_json: bool, **how: Any
) -> None:
    """Train an outcome predictor on saved runs, CSV tables of results, or the ledger's jobs."""
    from earlyeval_adapter.models.file import save_model
    from earlyeval_adapter.models.train import Trainer

    if not (paths or how["outcomes"] or ledger):
        raise InputError("nothing to train on: give saved runs, a CSV of results, or --ledger")
    _options.refuse_to_overwrite(output, [*paths, *how["outcomes"], how["references"]])
    trainer = Trainer.from_files(**how)
    sweeps = read(paths, trainer.recipe, jobs) if paths else []
    model = trainer.fit(sweeps) if paths or how["outcomes"] else trainer.base
    if ledger or model is None:
        model = _with_ledger(model, ledger or "")
    save_model(model, output)
    about = _describe(str(output))
    if as_json:
        _show.print_json({"path": about.pop("name"), **about})
    else:
        sweeps_and_agents = len({*about["sweeps"], *about["table_agents"]})
        knows = f"{plural(about['tasks'], 'task')}, from {plural(sweeps_and_agents, 'sweep')}"
        _show.say([f"Wrote {output} ({about['id']}). It knows {knows}."])


def _with_ledger(model: Model | None, name: str) -> Model:
    """With that series' jobs and those that it learned from, which are all of one benchmark."""
    from attrs import evolve

    from earlyeval_adapter.ledger.changes import open_ledger
    from earlyeval_adapter.ledger.memory import model_of, past_jobs

    with open_ledger() as ledger:
        last = ledger.find_sweep(name)
        series = [job for job in ledger.series(last.name) if job.benchmark == last.benchmark]
        ids = {*last.learned_from, *(job.id for job in series)}
        jobs = past_jobs(ledger, [job for job in ledger.sweeps()[::-1] if job.id in ids], last)
        model = model or model_of(ledger, evolve(last, learned_from=()))
    if not jobs:
        raise InputError(f"{name}: no run is graded yet. Give results to `earlyeval label`")
    if model.recipe != "default":
        raise InputError(f"{name}: the paper recipe keeps no history. Name a model with --from")
    runs = model.card.get("sweeps", {}) | {job.name: len(job.runs) for job in jobs}
    card = {"sweeps": runs, "table_agents": model.card.get("table_agents", [])}
    return evolve(model.with_jobs(jobs), card=card)


def _describe(name: str) -> dict[str, Any]:
    from earlyeval_adapter.models.file import read_parts

    id, about, _ = read_parts(name)
    return {"name": name, "id": id, "tasks": len(about["tasks"]), **about["card"]}


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@_options.json_option
def models(files: tuple[str, ...], as_json: bool) -> None:
    """List the bundled outcome predictors, or describe model files."""
    from earlyeval_adapter.models.file import bundled_models

    found = [_describe(name) for name in files or bundled_models()]
    if as_json:
        _show.print_json({"models": found})
        return
    rows = [
        [m["name"], m["id"], m["tasks"], len(runs), f"{sum(runs):,}", len(m["table_agents"])]
        for m in found
        for runs in [m["sweeps"].values()]
    ]
    _show.print_table(["Name", "Id", "Tasks", "Sweeps", "Runs", "Agents from tables"], rows, left=2)
    tried = [(m["name"], *each) for m in found for each in m.get("held_out", {}).items()]
    if keys := list(dict.fromkeys(key for *_, figures in tried for key in figures)):
        _show.say(["", "Each sweep judged by a predictor trained on the others:"])
        rows = [[name, policy, *map(figures.get, keys)] for name, policy, figures in tried]
        cells = [[f"{c:.2f}" if isinstance(c, float) else c for c in row] for row in rows]
        headers = [key.replace("_", " ").capitalize() for key in ("name", "policy", *keys)]
        _show.print_table(headers, cells, left=2)
