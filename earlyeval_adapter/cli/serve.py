from __future__ import annotations

import os
import secrets
from pathlib import Path

import click

from earlyeval_adapter.cli import _options, _show
from earlyeval_adapter.errors import InputError


@click.command()
@click.option("--model", envvar="EARLYEVAL_MODEL", help="A model's file, or a bundled one's name.")
@_options.policy_option
@_options.set_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8765,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="0 takes a free one.",
)
@_options.json_option
def serve(
    model: str | None, policy: str, settings: tuple[str, ...], host: str, port: int, as_json: bool
) -> None:
    """Judge runs over HTTP, with one ledger for them all.

    Clients need the token: EARLYEVAL_TOKEN, or else one that is made and kept in the state folder.
    """
    from earlyeval_adapter.live.monitor import Monitor
    from earlyeval_adapter.serve.app import Server
    from earlyeval_adapter.serve.service import handlers

    monitor = Monitor(model, policy, settings=settings)
    token = os.environ.get("EARLYEVAL_TOKEN", "").strip()
    token_file = None if token else monitor.home.path / "token"
    server = Server(handlers(monitor), _kept_token(token_file) if token_file else token, host, port)
    if as_json:
        _show.print_json({"url": server.url, "token_file": token_file and str(token_file)})
    else:
        where = token_file or "EARLYEVAL_TOKEN"
        click.echo(f"Serving {monitor.policy.id} at {server.url}. The token is in {where}.")
    if host not in ("127.0.0.1", "::1", "localhost"):
        click.echo(
            "earlyeval: the token and the runs' text cross the network unencrypted", err=True
        )
    server.run()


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
