"""Policies from TOML files, by name or path."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from attrs import fields_dict

import earlyeval_policies
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.policy.policy import FORMAT, Policy
from earlyeval_adapter.runs.files import reason
from earlyeval_adapter.settings import setting

#: The ways to say how much is stopped. A policy has one of them.
_LIMITS = ({"spend"}, {"budget"}, {"success_threshold", "failure_threshold"})


def policy_folders() -> list[str]:
    """Ours come first, so that `shadow` always stops nothing."""
    listed = filter(None, setting("policy_path").split(os.pathsep))
    return [*earlyeval_policies.__path__, "policies", *listed]


def policy_files() -> dict[str, Path]:
    """Every policy that can be named."""
    folders = policy_folders()
    files: dict[str, Path] = {}
    for folder in folders:
        for path in sorted(Path(folder).glob("*.toml")):
            if files.setdefault(path.stem, path).parent == Path(folders[0]) != Path(folder):
                raise InputError(
                    f"{path}: {path.stem} is a built-in policy. "
                    f'Rename the file, and say extends = "{path.stem}" in it'
                )
    return files


def load_policy(policy: str | Path | Policy = "shadow", settings: Iterable[str] = ()) -> Policy:
    """A policy by name or path, with `key=value` settings applied."""
    if not isinstance(policy, Policy):
        path = find_policy(str(policy))
        policy = _build(_read(path, ()), str(path))
    changes = dict(map(_pair, settings))
    return _build(_merge(policy.values(), changes), "--set") if changes else policy


def find_policy(name: str, beside: Path | None = None) -> Path:
    if name.endswith(".toml") or os.sep in name:
        return Path(beside or "", name)
    files = policy_files()
    if beside and name not in files and (beside / f"{name}.toml").is_file():
        return beside / f"{name}.toml"
    if name not in files:
        places = ", ".join(str(Path(folder).absolute()) for folder in policy_folders()[1:])
        raise InputError(
            f"no policy is named {name!r}, among the built-in ones or in {places}. "
            f"There are: {', '.join(sorted(files))}"
        )
    return files[name]


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise InputError(f"{path}: extends itself")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {reason(error)}") from error
    if not values:  # the defaults would stop runs, which an unsaved file must not switch on
        raise InputError(f"{path}: empty")
    if (found := values.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"{path}: format {found!r}, but this release reads format {FORMAT}")
    parent = values.pop("extends", None)
    own = {"name": path.stem, "version": 1, "description": ""} | values
    if parent is None:
        return own
    try:
        base = find_policy(str(parent), path.parent)
    except InputError as error:
        raise InputError(f"{path}: extends: {error}") from error
    return _merge(_read(base, (*children, path.resolve())), own)


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A limit of one kind replaces an inherited limit of another."""
    given = [limit for limit in _LIMITS if limit & changes.keys()]
    dropped = {key for limit in _LIMITS if given and limit not in given for key in limit}
    if "spend" in changes and base.get("enforce"):
        dropped.add("enforce")
    return {key: value for key, value in base.items() if key not in dropped} | changes


def _pair(pair: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in pair.partition("="))
    if not equals or "\n" in text:
        raise InputError(f"--set {pair}: expected KEY=VALUE")
    if key == "heads":  # a shell strips the quotes from ["failure"]
        return key, [word.strip(" \"'") for word in text.strip("[]").split(",") if word.strip()]
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):  # a bare word
        return key, text


def _build(values: dict[str, Any], where: str) -> Policy:
    known = fields_dict(Policy)
    for key in sorted(values.keys() - known):
        hint = "".join(f". Did you mean {m}?" for m in get_close_matches(key.lower(), known, n=1))
        raise InputError(f"{where}: unknown key {key!r}{hint}")
    if "spend" in values and values.setdefault("enforce", 1) not in (0, 1):
        raise InputError(f"{where}: with spend, enforce must be 0 or 1. To skip less, raise spend")
    try:
        return Policy(**values)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{where}: {error}") from error
