"""How the launcher's settings reach the host, and what happens there once it has loaded."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.live.guard import Guard
from earlyeval_adapter.live.monitor import Monitor, launched
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.settings import variable
from earlyeval_adapter.text import digest

BOOT = Path(__file__).parent / "boot"


def settings(monitor: Monitor, grade: str, given: Sequence[str]) -> dict[str, str]:
    """Paths are absolute, because hosts change directory."""
    return {
        "EARLYEVAL_MODEL": monitor.model_source,
        "EARLYEVAL_POLICY": str(_save_policy(monitor)),
        "EARLYEVAL_SET": shlex.join(monitor.settings),
        "EARLYEVAL_SWEEP": monitor.name,
        "EARLYEVAL_JOB": monitor.job,
        "EARLYEVAL_BASELINE": monitor.baseline,
        "EARLYEVAL_TASK": monitor.task,
        "EARLYEVAL_GRADE": grade,
        "EARLYEVAL_SERVER": monitor.connection.client.url if monitor.connection else "",
        "EARLYEVAL_HOME": str(monitor.home.path),
        "EARLYEVAL_LAUNCH": monitor.launch,
        "EARLYEVAL_GIVEN": " ".join(given),
    }


def hooked(original: Mapping[str, str], refusal: Path) -> dict[str, str]:
    """This process's environment, with what a host needs to be hooked and to undo our changes."""
    before = {
        name: original.get(name)
        for name, value in os.environ.items()
        if name.startswith("EARLYEVAL_") or original.get(name) != value
    }
    plan = {
        "modules": [module for adapter in adapters().values() for module in adapter.hooks],
        # With the server's token, an agent could grade its own run.
        "before": before | {"EARLYEVAL_BOOT": None, "EARLYEVAL_TOKEN": None},
        "refusal": str(refusal),
    }
    path = os.pathsep.join(filter(None, [str(BOOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "EARLYEVAL_BOOT": json.dumps(plan), "PYTHONPATH": path}


def install(module: str) -> None:
    """Runs in the host. Whatever it raises ends the process, before that has made a request."""
    try:
        with restored():
            launched()
    except SetupError:
        # The launcher could write the ledger, so this is a fault in mid-job: let the host go on.
        with Guard(Home(), variable("launch"))("ledger"):
            raise
        return
    hooks = [adapter.hooks[module] for adapter in adapters().values() if module in adapter.hooks]
    if not hooks:
        raise SetupError(f"{sys.executable} imports {module}, but lacks its adapter")
    for hook in hooks:
        resolve_name(hook)()


@contextmanager
def restored() -> Iterator[None]:
    """Undo changes to the environment. Loading a model makes some: scikit-learn sets KMP_*."""
    original = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


def _save_policy(monitor: Monitor) -> Path:
    """The policy as it was checked, so that a worker that starts after an edit gets the same."""
    # These values are written alike in JSON and TOML.
    lines = (
        f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in monitor.policy.values().items()
    )
    text = "".join(lines).encode(errors="replace")
    path = monitor.home.path / "policies" / f"{digest(text)[:16]}.toml"
    with replacing(path) as file:
        file.write(text)
    return path
