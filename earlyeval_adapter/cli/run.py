from __future__ import annotations

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.text import plain

_STDERR = 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--model", default="", envvar="EARLYEVAL_MODEL", help="A file or a bundled model.")
@_options.policy_option
@_options.set_option
@click.option("--sweep", metavar="NAME", help="Name the sweep. Jobs of one name and agent join.")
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
    default="",
    metavar="URL",
    envvar="EARLYEVAL_SERVER",
    help="Let this `earlyeval serve` judge and record the runs.",
)
@_options.json_option
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(
    model: str,
    policy: str,
    settings: tuple[str, ...],
    sweep: str | None,
    task: str | None,
    grade: str | None,
    grade_timeout: float | None,
    server: str,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run your own command, unedited, with early stopping."""
    from contextlib import suppress

    from earlyeval_adapter.launch.environment import restored
    from earlyeval_adapter.launch.grader import Grader
    from earlyeval_adapter.launch.launcher import Launch
    from earlyeval_adapter.launch.process import exit_like
    from earlyeval_adapter.launch.summary import summary
    from earlyeval_adapter.live.monitor import Monitor

    monitor: Monitor
    if server and policy != "off":
        from earlyeval_adapter.serve.remote import RemoteMonitor

        # Ignoring them could stop the runs of someone who asked for shadow.
        source = click.get_current_context().get_parameter_source("policy")
        if model or settings or grade or source != click.core.ParameterSource.DEFAULT:
            raise InputError(
                "--server takes no --model, --policy, --set or --grade: it has its own"
            )
        monitor = RemoteMonitor(server, sweep=sweep)
        monitor.task = task or monitor.task
        monitor.check()
    else:
        with restored():
            monitor = Monitor(model, policy, settings=settings, sweep=sweep, task=task)
    grader = Grader(grade, grade_timeout) if grade and monitor.watching else None
    launch = Launch(monitor, model=model, grader=grader, server=server)
    code = launch.run(command, stdout=_STDERR if as_json else None)
    result = summary(launch)
    with suppress(OSError):  # the terminal or the pipe may have gone
        for line in result["lines"]:
            click.echo(f"earlyeval: {plain(line)}", err=True)
        if as_json:
            _show.print_json({"exit_code": code if code >= 0 else 128 - code, **result})
    exit_like(code)
