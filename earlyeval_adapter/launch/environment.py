"""The variables that carry the launcher's settings into the host."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.text import digest

BOOT = Path(__file__).parent / "boot"


def settings(monitor: Monitor, *, model: str, grade: str, server: str) -> dict[str, str]:
    """Paths are absolute, because hosts change directory."""
    return {
        "EARLYEVAL_MODEL": str(Path(model).absolute()) if Path(model).is_file() else model,
        "EARLYEVAL_POLICY": str(_save_policy(monitor)),
        "EARLYEVAL_SET": "",
        "EARLYEVAL_SWEEP": monitor.name or "",
        "EARLYEVAL_TASK": monitor.task or "",
        "EARLYEVAL_GRADE": grade,
        "EARLYEVAL_SERVER": server,
        "EARLYEVAL_HOME": str(monitor.home.path),
        "EARLYEVAL_LAUNCH": monitor.launch,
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
