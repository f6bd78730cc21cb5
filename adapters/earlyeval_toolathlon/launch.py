"""What `earlyeval run` does around a Toolathlon command, and what `earlyeval reopen` does after."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from earlyeval_adapter import Sweep, client, hosts
from earlyeval_adapter.runs.files import read_json, replacing
from earlyeval_toolathlon import hook, live, read
from earlyeval_toolathlon.hook import SIDECAR

#: Every entry point of Toolathlon imports this file.
CONFIG = "configs/global_configs.py"
_AGENT = "utils/roles/task_agent.py"


@contextmanager
def around(command: Sequence[str]) -> Iterator[None]:
    scripts = (Path(word).absolute() for word in command if word.endswith((".sh", ".py")))
    near = [Path.cwd(), *(folder for script in scripts for folder in script.parents)]
    notes = live.notes_file(Path(os.environ["EARLYEVAL_HOME"]), os.environ["EARLYEVAL_LAUNCH"])
    with ExitStack() as stack:
        # Under any command: a wrapper script can hide that it starts Toolathlon.
        stack.callback(notes.unlink, missing_ok=True)
        stack.callback(live.collect_noted, notes)
        # Unlike `Path.is_file`, this does not raise on a folder that we may not read.
        if checkout := next((at for at in near if os.path.isfile(at / _AGENT)), None):  # noqa: PTH113
            dumps = _check(checkout, command)
            if is_placed(checkout):
                stack.enter_context(serving(checkout, dumps))
        yield


def is_placed(checkout: Path) -> bool:
    config = checkout / CONFIG
    return config.is_file() and b"import configs.earlyeval" in config.read_bytes()


def _arguments(script: str, command: Sequence[str]) -> Sequence[str]:
    return next((command[n + 1 :] for n, word in enumerate(command) if word.endswith(script)), ())


def _check(checkout: Path, command: Sequence[str]) -> Path | None:
    """Refuse a lone task that is out of reach. Returns the dump folder of lone containers."""
    decoupled = _arguments("run_single_decoupled.sh", command)
    if (decoupled and live.runs_claude_sdk(decoupled)) or _arguments("loop_claude_sdk", command):
        raise hosts.SetupError("the claude_agent_sdk loop is watched only under run_parallel.py")
    dumps = os.environ.get("EARLYEVAL_TOOLATHLON_DUMPS")
    if arguments := _arguments("run_single_containerized.sh", command):
        if not is_placed(checkout):
            raise hosts.SetupError(f"this agent runs in a container, out of reach. {live.PLACE}")
        dumps = dumps or str(checkout / ("".join(arguments[2:3]) or "dumps_quick_start"))
    return Path(dumps).absolute() if dumps else None


@contextmanager
def serving(checkout: Path, dumps: Path | None) -> Iterator[None]:
    """Judge the steps that containers send."""
    launch, token = hosts.launched().launch, secrets.token_urlsafe(32)

    @cache
    def sweep_of(sidecar: str) -> Sweep:
        """A container sends its sidecar, and so shows which folder on the host is its own."""
        about = json.loads(sidecar)
        if about.get("launch") == launch:
            folders = [Path(about["folder"])]
        else:  # one dump folder, or a folder of several
            roots = (dumps, *dumps.glob("*/")) if dumps else ()
            folders = [root / about["task_dir"] for root in roots]
        for folder in folders:
            if (folder / SIDECAR).is_file() and read_json(folder / SIDECAR) == about:
                return live.open_for_agent(folder, about)
        hosts.log.warning(
            "a task is not watched, because its output is not in this launch's dump folder. "
            "If it is yours, name that folder in EARLYEVAL_TOOLATHLON_DUMPS",
            task=about["task_dir"],
        )
        raise client.Refused(403, "not a run of this launch")

    folder = _copy_client(checkout)
    address = folder / hook.SERVERS.replace("*", str(os.getpid()))
    with hosts.serving(lambda about: sweep_of(json.dumps(about)), read.translate, token) as url:
        # Written under another name first: a container may copy the folder at any moment.
        draft = address.with_suffix(".new")
        draft.touch(mode=0o600)
        draft.write_text(json.dumps({"url": url, "token": token, "launch": launch}))
        draft.replace(address)
        try:
            yield
        finally:
            address.unlink(missing_ok=True)


def _copy_client(checkout: Path) -> Path:
    """Done at each launch, so that client and server are always of one release."""
    folder = checkout / live.CLIENT
    files = {".gitignore": "*\n", "__init__.py": "from .hook import activate\n\nactivate()\n"}
    for source in (Path(client.__file__), Path(hook.__file__)):
        files[source.name] = source.read_text().replace("\nfrom earlyeval_adapter.", "\nfrom .")
    for name, text in files.items():
        with replacing(folder / name) as file:
            file.write(text.encode())
    # A launcher that was killed leaves its address, whose port another program may take.
    for address in folder.glob(hook.SERVERS):
        try:
            with suppress(PermissionError):  # alive, and another user's
                os.kill(int(address.stem.rpartition("-")[2]), 0)
        except ProcessLookupError:
            address.unlink(missing_ok=True)
    return folder


def reopen(dumps: Path, runs: Sequence[str]) -> None:
    """Without its results, a task is run again. Toolathlon then archives the rest of its files."""
    for sidecar in [path for depth in ("", "*/", "*/*/") for path in dumps.glob(depth + SIDECAR)]:
        task, about = sidecar.parent, read_json(sidecar)
        if about["run"] in runs and read.sweep_folder(task, about["task_dir"]) == dumps:
            files = [task / name for name in (read.STATUS, read.RESULT, read.LOG, SIDECAR)]
            hosts.set_aside(files, task, task / "legacy_results/stopped")
