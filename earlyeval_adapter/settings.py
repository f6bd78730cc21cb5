"""Settings that were not given as options: from variables, or else from the project's file."""

from __future__ import annotations

import os
import re
import sys
import tomllib
from pathlib import Path
from typing import Literal

from earlyeval_adapter.errors import InputError

Name = Literal["policy", "model", "sweep", "policy_path"]
_KEYS = ("policy", "model", "sweep", "series", "policy_path")
_MISNAMED = r"(?i)(tool\.)?early.?eval(.adapter)?"


def variable(name: str) -> str:
    """`EARLYEVAL_NAME`, also once the launcher has hidden it from the agent's programs."""
    key = f"EARLYEVAL_{name.upper()}"
    hidden: dict[str, str] = getattr(sys.modules.get("_earlyeval_boot"), "HIDDEN", {})
    return hidden.get(key) or os.environ.get(key, "")


def setting(name: Name) -> str:
    """Empty if it is not set. Under the launcher, the file has been read already."""
    return variable(name) or ("" if variable("launch") else project_settings().get(name, ""))


def project_settings() -> dict[str, str]:
    """From the nearest `earlyeval.toml`, or `pyproject.toml` that has `[tool.earlyeval]`."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        for path in (folder / "earlyeval.toml", folder / "pyproject.toml"):
            if os.path.isfile(path) and (table := _table(path)) is not None:  # noqa: PTH113 (never raises)
                entries = dict(_entry(path, key, value) for key, value in table.items())
                if len(entries) < len(table):
                    raise InputError(f"{path}: two of {', '.join(table)} name the same setting")
                return {"policy_path": str(folder / "policies")} | entries
    return {}


def _table(path: Path) -> dict[str, object] | None:
    ours = path.name == "earlyeval.toml"
    try:
        if not ours and not re.search(b"(?i)early.?eval", path.read_bytes()):
            return None  # so a broken file that is not about us stops nothing
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        tools = document.get("tool", {})
        for name in (*(f"tool.{tool}" for tool in tools), *document):
            if name != "tool.earlyeval" and re.fullmatch(_MISNAMED, name):
                raise ValueError(f"[{name}] is not read. Name it [tool.earlyeval]")
        if "earlyeval" in tools and not (ours and len(document) > 1):
            return {**tools["earlyeval"]}
        return document if ours else None
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error


def _entry(path: Path, written: str, value: object) -> tuple[str, str]:
    """Paths are relative to the file, so that they hold from any subfolder."""
    key = written.replace("-", "_")
    if key not in _KEYS:
        raise InputError(f"{path}: unknown key {written!r}. The keys are: {', '.join(_KEYS)}")
    if not isinstance(value, str):
        raise InputError(f"{path}: {written} must be text in quotes, not {value!r}")
    if key in ("sweep", "series"):
        return "sweep", value.strip()
    parts = value.strip().split(os.pathsep) if key == "policy_path" else [value.strip()]
    for at, part in enumerate(parts):
        beside = path.parent / os.path.expanduser(part)  # noqa: PTH111 (never raises)
        is_path = key == "policy_path" or os.sep in part or part.endswith((".toml", ".model"))
        if part and (is_path or (key == "model" and beside.is_file())):
            parts[at] = str(beside)
    return key, os.pathsep.join(parts)
