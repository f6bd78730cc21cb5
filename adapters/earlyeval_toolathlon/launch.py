"""What `earlyeval run` does around a Toolathlon command, and what `earlyeval reopen` does after."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.runs.files import read_json
from earlyeval_toolathlon import outcomes, place, read
from earlyeval_toolathlon.container import SERVERS
from earlyeval_toolathlon.hook import SIDECAR, Json
from earlyeval_toolathlon.read import translate

if TYPE_CHECKING:
    from earlyeval_adapter.live.monitor import Monitor
    from earlyeval_adapter.live.sweep import Sweep

# Toolathlon's launch scripts: the argument that names the dump folder, and its default.
_SCRIPTS: dict[str, tuple[str | int | None, str]] = {
    "run_parallel.py": ("--dump_path", "dumps"),
    "run_parallel.sh": (2, "parallel_debug_gpt5"),
    "run_parallel_sequential.sh": (None, "dumps_finalexp"),
    "run_single_containerized.sh": (3, "dumps_quick_start"),
    "run_single_decoupled.sh": (3, "dumps_quick_start"),
    "quick_start_run.sh": (None, "dumps_quick_start"),
}


@contextmanager
def around(command: Sequence[str]) -> Iterator[None]:
    # Under any command: a wrapper script can hide that it starts Toolathlon.
    with outcomes.following(os.environ["EARLYEVAL_LAUNCH"]), ExitStack() as stack:
        script = next((word for word in command if Path(word).name in _SCRIPTS), None)
        near = [Path.cwd(), *(Path(script).absolute().parents if script else ())]
        if checkout := next(filter(place.is_checkout, near), None):
            from earlyeval_adapter.live.monitor import launched

            if _needs_server(checkout, command, script):
                dumps = dump_folder(checkout, command, script)
                stack.enter_context(serving(launched(), checkout, dumps))
        yield


def _needs_server(checkout: Path, command: Sequence[str], script: str | None) -> bool:
    if any("claude_agent_sdk" in word or "loop_claude_sdk" in word for word in command):
        raise SetupError(
            "Toolathlon's claude_agent_sdk loop cannot be watched; use its default one"
        )
    if place.is_placed(checkout):
        return True
    if script and not any(word.endswith(("decoupled", "decoupled.sh")) for word in command):
        raise SetupError(
            f"{script} runs its agents in containers, which need our client. "
            f"Place it once with: python -m earlyeval_toolathlon {checkout}"
        )
    return False


def dump_folder(checkout: Path, command: Sequence[str], script: str | None) -> Path | None:
    """Where the host keeps the output folders that containers know only as /workspace/dumps."""
    if given := os.environ.get("EARLYEVAL_TOOLATHLON_DUMPS"):
        return Path(given).absolute()
    if script is None:
        return None
    where, default = _SCRIPTS[Path(script).name]
    words = list(command[command.index(script) :])
    if isinstance(where, str):
        words = [part for word in words for part in word.split("=", 1)]
        where = words.index(where) + 1 if where in words else None
    return checkout / (words[where] if where and where < len(words) and words[where] else default)


@contextmanager
def serving(monitor: Monitor, checkout: Path, dumps: Path | None) -> Iterator[None]:
    from earlyeval_adapter.client import Refused
    from earlyeval_adapter.live.guard import log
    from earlyeval_adapter.serve.app import Server
    from earlyeval_adapter.serve.service import Service

    def find(about: Json) -> Sweep:
        if folder := dumps and _task_folder(about, dumps):
            return outcomes.open_sweep(monitor, folder, about)
        log.warning(
            "a task is not watched, because its output is not in this launch's dump folder. "
            "If it is yours, name that folder in EARLYEVAL_TOOLATHLON_DUMPS",
            task=about.get("task_dir"),
        )
        raise Refused(403, "not a run of this launch")

    # The agent can read the token, so outcomes are not taken from this server's clients.
    service, token = Service(find, translate), secrets.token_urlsafe(32)
    server = Server({"start": service.start, "step": service.step, "end": service.end}, token)
    client = place.copy_client(checkout)
    _forget_dead_servers(client)
    address = client / SERVERS.replace("*", str(os.getpid()))
    # Written under another name first: a container may copy the folder at any moment.
    draft = address.with_suffix(".new")
    with server.running():
        try:
            draft.touch(mode=0o600)
            draft.write_text(json.dumps({"url": server.url, "token": token}))
            draft.replace(address)
            yield
        finally:
            address.unlink(missing_ok=True)


def _task_folder(about: Json, dumps: Path) -> Path | None:
    """The host's folder that holds this very description, which has a nonce."""
    # One dump folder, or a folder of several.
    for dump in (dumps, *dumps.glob("*/")):
        with suppress(InputError, KeyError, TypeError):
            if read_json(dump / about["task_dir"] / SIDECAR) == about:
                return dump.joinpath(about["task_dir"])
    return None


def _forget_dead_servers(client: Path) -> None:
    """A launcher that was killed leaves its address, whose port another program may take."""
    for address in client.glob(SERVERS):
        try:
            os.kill(int(address.stem.rpartition("-")[2]), 0)
        except ProcessLookupError:
            address.unlink(missing_ok=True)
        except PermissionError:
            continue  # alive, and another user's


def reopen(folder: Path, runs: Sequence[str]) -> None:
    """Without its results, a task is run again. Toolathlon then archives the rest of its files."""
    for task, about in list(outcomes.task_folders(folder)):
        if about["run"] in runs:
            archives = (task / "legacy_results" / f"stopped{number}" for number in count(1))
            archive = next(path for path in archives if not path.exists())
            archive.mkdir(parents=True)
            for name in (read.STATUS, read.RESULT, read.LOG, SIDECAR):
                with suppress(FileNotFoundError):
                    (task / name).rename(archive / name)
