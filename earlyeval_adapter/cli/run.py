"""The commands that watch live runs, and the list of policies for them."""

from __future__ import annotations

import secrets
from contextlib import suppress
from pathlib import Path

import click
from click.core import ParameterSource

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.launch.environment import restored
from earlyeval_adapter.launch.grading import Grader
from earlyeval_adapter.launch.launcher import Launch
from earlyeval_adapter.launch.process import exit_like
from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.policy.load import load_policy, policy_files
from earlyeval_adapter.serve.service import handlers
from earlyeval_adapter.settings import variable

_STDERR = 2

_model_option = click.option(
    "--model",
    metavar="FILE",
    envvar="EARLYEVAL_MODEL",
    help="Predict from only this file or bundled history. It is not the agent's LLM.",
)
_baseline_option = click.option(
    "--baseline", metavar="SWEEP", help="Spend less once it is plain how this job compares."
)


@click.command(context_settings={"allow_interspersed_args": False})
@_options.policy_option
@_options.set_option
@click.option("--sweep", metavar="NAME", help="Name the job. Jobs of one name are a series.")
@_baseline_option
@_model_option
@click.option("--job", metavar="ID", help="Launches that give the same ID share one score.")
@click.option("--task", metavar="ID", help="The task, where the host does not say.")
@click.option(
    "--grade",
    metavar="CMD",
    envvar="EARLYEVAL_GRADE",
    help="Grade finished runs in the background. {} stands for a file of their rows.",
)
@click.option(
    "--grade-timeout",
    metavar="SECONDS",
    type=click.FloatRange(min=0, min_open=True),
    envvar="EARLYEVAL_GRADE_TIMEOUT",
    help="How long one batch may take. [default: 7200]",
)
@click.option(
    "--server",
    metavar="URL",
    envvar="EARLYEVAL_SERVER",
    help="Let this `earlyeval serve` judge and record the runs.",
)
@_options.json_option
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(
    policy: str,
    settings: tuple[str, ...],
    sweep: str | None,
    baseline: str | None,
    model: str | None,
    job: str | None,
    task: str | None,
    grade: str | None,
    grade_timeout: float | None,
    server: str | None,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run your own evaluation, unedited, under a policy."""

    source = click.get_current_context().get_parameter_source
    names = ("policy", "settings", "model", "sweep", "server")
    given = [name for name in names if source(name) == ParameterSource.COMMANDLINE]
    server = "" if policy == "off" else server or ""
    # Ignoring them could stop the runs of someone who asked for shadow.
    chosen = model or settings or grade or baseline or source("policy") != ParameterSource.DEFAULT
    if server and chosen:
        raise InputError("--server takes no --model, --policy, --set, --grade or --baseline")
    with restored():
        monitor = Monitor(
            model,
            policy,
            settings=settings,
            sweep=sweep,
            task=task,
            baseline=baseline,
            job=job,
            server=server,
        )
    monitor.check()
    grader = Grader(grade, grade_timeout) if grade and monitor.watching else None
    launch = Launch(monitor, grader, given)
    code = launch.run(command, stdout=_STDERR if as_json else None)
    result = launch.summary()
    with suppress(OSError):  # the terminal or the pipe may have gone
        for line in result["lines"]:
            click.echo(f"earlyeval: {line}", err=True)
        if as_json:
            _show.print_json({"exit_code": code if code >= 0 else 128 - code, **result})
    exit_like(code)


@click.command()
@_options.policy_option
@_options.set_option
@_baseline_option
@_model_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8765, type=click.IntRange(0, 65535), help="8765, or 0 for any.")
@_options.json_option
def serve(
    policy: str,
    settings: tuple[str, ...],
    baseline: str | None,
    model: str | None,
    host: str,
    port: int,
    as_json: bool,
) -> None:
    """Judge runs over HTTP, with one ledger for them all.

    Clients need the token: EARLYEVAL_TOKEN, or else one that is made and kept in the state folder.
    """
    from earlyeval_adapter.serve.app import Server  # needs an extra

    monitor = Monitor(model, policy, settings=settings, baseline=baseline, server="")
    token = variable("token").strip()
    token_file = None if token else monitor.home.path / "token"
    server = Server(handlers(monitor), _kept_token(token_file) if token_file else token, host, port)
    if as_json:
        _show.print_json({"url": server.url, "token_file": token_file and str(token_file)})
    else:
        where = token_file or "EARLYEVAL_TOKEN"
        _show.say([f"Serving {monitor.policy.id} at {server.url}. The token is in {where}."])
    if host not in ("127.0.0.1", "::1", "localhost"):
        warning = "earlyeval: the token and the runs' text cross the network unencrypted"
        click.echo(warning, err=True)
    server.run()


@click.command()
@_options.json_option
def policies(as_json: bool) -> None:
    """List the policies that can be named."""

    found = [(name, path, load_policy(path)) for name, path in policy_files().items()]
    if as_json:
        rows = [{**p.values(), "id": p.id, "path": str(path)} for _, path, p in found]
        _show.print_json({"policies": rows})
    else:
        lines = ([name, policy.description, policy.id] for name, _, policy in found)
        _show.print_table(["Name", "For", "Id"], lines, left=3)


def _kept_token(path: Path) -> str:
    """Kept, so that clients can carry on after a restart."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        if not path.read_text().strip():
            path.write_text(secrets.token_urlsafe(32) + "\n")
        return path.read_text().strip()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
