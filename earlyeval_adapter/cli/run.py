from __future__ import annotations

import os
import uuid

import click

from earlyeval_adapter.cli import _shared


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--model", envvar="EARLYEVAL_MODEL", help="A file or a bundled model.")
@_shared.policy_option
@_shared.set_option
@click.option("--sweep", metavar="NAME")
@click.option("--task", metavar="ID")
@click.option("--grade", metavar="CMD", envvar="EARLYEVAL_GRADE")
@_shared.json_option
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def run(model, policy, settings, sweep, task, grade, as_json, command) -> None:
    """Run your own command, unedited, with early stopping."""
    from earlyeval_adapter.launch import process
    from earlyeval_adapter.launch.launcher import launch
    from earlyeval_adapter.live.monitor import Monitor

    monitor = Monitor(model, policy, settings=settings, sweep=sweep, task=task)
    monitor.launch = uuid.uuid4().hex
    if monitor.model is None:
        process.exit_like(process.run(command, os.environ, stdout=None, abort=lambda: False)[0])
    process.exit_like(launch(command, monitor, model=model, grade=grade, stdout=None).code)
