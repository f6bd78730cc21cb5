"""Results without trajectories: a table of agent, task and resolved, a row an attempt."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import reason
from earlyeval_adapter.schema import task_key

COLUMNS = ("agent", "task", "resolved")

_PASSED = ("true", "t", "yes", "y", "pass", "passed", "resolved", "success")
_FAILED = ("false", "f", "no", "n", "fail", "failed", "unresolved", "failure")
_RESULTS = dict.fromkeys(_PASSED, True) | dict.fromkeys(_FAILED, False)


def read_outcomes(path: Path) -> dict[str, dict[str, tuple[int, int]]]:
    """Passes and attempts, by agent and then by task."""
    outcomes: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for name, task, passed in _attempts(file, path):
                # One agent typed two ways would count as two, each with part of its results.
                agent = spellings.setdefault(normalize("NFKC", name).casefold(), name)
                passes, attempts = outcomes[agent].get(task, (0, 0))
                outcomes[agent][task] = (passes + passed, attempts + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as CSV UTF-8") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"{path}: {reason(error)}") from error
    if not outcomes:
        raise InputError(f"{path}: has a header but no outcomes")
    return dict(outcomes)


def _attempts(file: TextIO, path: Path) -> Iterator[tuple[str, str, bool]]:
    above, header, delimiter = _find_header(file, path)
    rows = csv.reader(chain([header], file), delimiter=delimiter, skipinitialspace=True)
    names = _names(next(rows))
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise InputError(f"{path}:{above + 1}: has two columns named {twice[0]}")
    places = [names.index(name) for name in COLUMNS]
    for row in rows:
        # Tables that were joined end to end repeat their header.
        if not "".join(row).strip() or _names(row) == names:
            continue
        where = f"{path}:{above + rows.line_num}"
        agent, task, result = cells = ["".join(row[at : at + 1]).strip() for at in places]
        if not all(cells):
            raise InputError(f"{where}: {COLUMNS[cells.index('')]} is empty")
        if any(cell.strip() for cell in row[len(names) :]):
            raise InputError(f"{where}: has more cells than the header")
        if (passed := _result(result)) is None:
            raise InputError(f"{where}: resolved is {result!r}; use 1 or 0, or true or false")
        yield agent, task_key(task), passed


def _find_header(file: TextIO, path: Path) -> tuple[int, str, str]:
    """The count of lines above the header, the header, and the delimiter that splits it."""
    for above, line in enumerate(file):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(COLUMNS) <= set(_names(cells)):
                return above, line, delimiter
    raise InputError(f"{path}: needs a header with the columns agent, task and resolved")


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _result(cell: str) -> bool | None:
    try:
        return {1.0: True, 0.0: False}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _RESULTS.get(cell.lower())
