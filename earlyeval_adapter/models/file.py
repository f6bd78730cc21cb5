"""The model file: a zip of named parts, with a manifest that holds their digests."""

from __future__ import annotations

import json
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from attrs import evolve, field, frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.protocols import PastJob
from earlyeval_adapter.records import TaskStatus
from earlyeval_adapter.runs.files import MAX_BYTES, UNREADABLE, reason, replacing
from earlyeval_adapter.schema import task_key
from earlyeval_adapter.text import digest

if TYPE_CHECKING:
    from earlyeval_adapter.models.base import AnyRecipe

FORMAT = 2
BUNDLED = Path(__file__).parent / "bundled"
RECIPES = {
    "default": "earlyeval_adapter.models.default:Default",
    "paper": "earlyeval_adapter.models.paper:Paper",
}


def recipe_class(name: str) -> type[AnyRecipe]:
    found: type[AnyRecipe] = resolve_name(RECIPES[name])
    return found


@frozen(kw_only=True)
class Model:
    recipe: str
    predictor: AnyRecipe
    #: The tasks that it knows, each with the checksums that it was seen under.
    tasks: Mapping[str, list[str]]
    #: What it was trained on, and how it did on held-out sweeps.
    card: Mapping[str, Any] = field(factory=dict)
    #: Recipe and digest. Empty until the model has been saved and loaded.
    id: str = ""

    def task_status(self, task: str, checksum: str | None) -> TaskStatus:
        seen = self.tasks.get(task_key(task))
        if seen is None:
            return "unseen"
        # In SOURCE::CHECKSUM, only a checksum from the same source can show a change.
        source, _, own = (checksum or "").rpartition("::")
        alike = any(old.rpartition("::")[0] == source for old in seen)
        same = any(old.rpartition("::")[2] == own for old in seen)
        return "changed" if own and alike and not same else "known"

    def with_jobs(self, jobs: Sequence[PastJob]) -> Model:
        """With these jobs added to its history. The id stays that of the file."""
        if not jobs:
            return self
        tasks = {**self.tasks}
        for task, checksum in {(task_key(r.task), r.checksum) for job in jobs for r in job.runs}:
            if tasks.get(task) != []:  # else it is known under any checksum
                tasks[task] = [*tasks.get(task, ()), *filter(None, [checksum])]
        return evolve(self, predictor=self.predictor.with_jobs(jobs), tasks=tasks)


def blank_model() -> Model:
    """The default recipe with no history."""
    from earlyeval_adapter.models.default import Default

    return Model(recipe="default", predictor=Default.blank(), tasks={}, id="ledger")


def bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.model"))}


def bundled_for(benchmark: str, tasks: Sequence[str]) -> str | None:
    """The bundled model that knows most of these tasks, if one knows any.

    Benchmarks can share ids, so where `benchmark` is named, the model must be one of its family.
    """
    name, keys = re.sub(r"[^a-z]", "", benchmark.lower()), {task_key(task) for task in tasks}
    known = {
        model: len(keys & _bundled_tasks(model))
        for model in bundled_models()
        if not name or "".join(model.split("-")[:2]) in name
    }
    return max(filter(known.get, known), key=known.__getitem__, default=None)


@cache
def _bundled_tasks(name: str) -> set[str]:
    with zipfile.ZipFile(bundled_models()[name]) as archive:
        return {task_key(task) for task in json.loads(archive.read("about.json"))["tasks"]}


def save_model(model: Model, path: Path) -> None:
    about = {"recipe": model.recipe, "tasks": model.tasks, "card": model.card}
    parts = {"about.json": json.dumps(about).encode(), **model.predictor.dump()}
    manifest = {"format": FORMAT, "parts": {name: digest(data) for name, data in parts.items()}}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in {"manifest.json": json.dumps(manifest).encode(), **parts}.items():
            # A bare ZipInfo has a fixed date, so equal models are equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def load_model(name: str | Path) -> Model:
    """A model file, or a bundled model by its name."""
    id, about, parts = read_parts(name)
    try:
        # Keys have changed since the first release, and may again.
        about["tasks"] = {task_key(task): seen for task, seen in about["tasks"].items()}
        return Model(predictor=recipe_class(about["recipe"]).load(parts), id=id, **about)
    except UNREADABLE as error:
        raise InputError(f"{name}: {reason(error)}") from error


def read_parts(name: str | Path) -> tuple[str, dict[str, Any], dict[str, bytes]]:
    """Everything is checked here, before LightGBM sees it: a cut-off tree kills the process."""
    bundled = bundled_models()
    path = Path(name) if Path(name).is_file() else bundled.get(str(name))
    if path is None:
        raise InputError(f"{name}: no such file or bundled model ({', '.join(bundled)})")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_BYTES:
                raise ValueError("unpacks to more than the limit of 1 GiB")
            manifest = json.loads(archive.read("manifest.json"))
            if (found := manifest["format"]) not in range(1, FORMAT + 1):
                raise ValueError(f"format {found!r}, but this release reads up to {FORMAT}")
            parts = {part: archive.read(part) for part in manifest["parts"]}
        if altered := [p for p, data in parts.items() if digest(data) != manifest["parts"][p]]:
            raise ValueError(f"{altered[0]} has been altered: it does not match its digest")
        about = json.loads(parts.pop("about.json"))
        if about["recipe"] not in RECIPES:
            raise ValueError(f"made by recipe {about['recipe']!r}, which this release lacks")
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError) as error:
        raise InputError(f"{path}: not a model file, or cut off or damaged") from error
    except (*UNREADABLE, RuntimeError) as error:
        raise InputError(f"{path}: {reason(error)}") from error
    return f"{about['recipe']}+{digest(manifest)[:12]}", about, parts
