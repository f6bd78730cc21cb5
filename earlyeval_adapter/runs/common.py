"""The common schema: JSON Lines, a run a line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from attrs import evolve, has
from cattrs import BaseValidationError, Converter, transform_error

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.runs.files import WHOLE, Span, peek, read_lines
from earlyeval_adapter.schema import Run, Skipped, Step, boolean

T = TypeVar("T")
FORMAT = 1
_SUFFIXES = (".jsonl", ".ndjson")


def find(path: Path, *, named: bool = False) -> Source | None:
    """A file in the common schema. One that the user `named` may have any suffix."""
    start = peek(path, 2**22) if named or path.suffix in _SUFFIXES else b""
    ours = re.search(rb'"format":\s*"?\d', start) and re.search(rb'"(sweep|task|steps)":', start)
    return Source(path, path, read, by_line=True) if ours else None


def read(path: Path, span: Span = WHOLE) -> Iterator[Run | Skipped]:
    numbers = count(span.first)
    return read_lines(path, lambda row: _run(row, f"{path.stem}-{next(numbers)}"), span)


def _run(row: Any, unnamed: str) -> Run:
    if not isinstance(row, dict) or "format" not in row:
        raise ValueError("not a run in any known format")
    if row["format"] != FORMAT:
        raise ValueError(f"format {row['format']!r}, but this release reads format {FORMAT}")
    run = _structure({"run": unnamed, "task": row["task"], **_present(row)}, Run)
    return evolve(run, resolved=None) if run.stopped else run


def step_from_json(row: Any) -> Step:
    return _structure(row, Step)


def to_json(value: Run | Step) -> dict[str, Any]:
    row: dict[str, Any] = _converter().unstructure(value)
    if isinstance(value, Step):
        return row
    row.pop("note", None)
    head = {"format": FORMAT, "sweep": value.sweep, "task": value.task, "run": value.run}
    return {**head, "resolved": value.resolved, "prompt": value.prompt, "steps": [], **row}


def _structure(row: Any, kind: type[T]) -> T:
    try:
        return _converter().structure(row, kind)
    except BaseValidationError as error:
        raise ValueError("; ".join(transform_error(error)[:3])) from error


def _present(row: dict[str, Any]) -> dict[str, Any]:
    """A null means the same as a key left out."""
    return {key: value for key, value in row.items() if value is not None}


def _text(value: Any, _: type) -> str:
    # A task may be numbered. Anything else would come out as its `repr`.
    if type(value) not in (str, int):
        raise ValueError(value)
    return str(value)


@cache
def _converter() -> Converter:
    converter = Converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})
    converter.register_structure_hook(bool, lambda value, _: boolean(value))
    converter.register_structure_hook(str, _text)

    def without_nulls(kind: type) -> Any:
        structure: Any = converter.gen_structure_attrs_fromdict(kind)
        return lambda row, _: structure(_present(row), kind)

    converter.register_structure_hook_factory(has, without_nulls)
    return converter
