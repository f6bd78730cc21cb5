"""Results tables: CSV with a row for each attempt, and no trajectories."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from math import inf
from pathlib import Path
from typing import IO
from unicodedata import normalize

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import MAX_BYTES, LogPath, naming, peek, reason
from earlyeval_adapter.schema import Run

SUFFIXES = (".csv", ".tsv")

#: The names that each column goes by. Where a table has several of them, the first is used.
_COLUMNS = {
    "agent": ("agent", "agent_name", "model", "model_name", "model_name_or_path"),
    "task": ("task", "task_name", "task_id", "instance_id", "instance"),
    "resolved": ("resolved", "is_resolved", "passed", "pass", "success", "solved", "reward"),
    "run": ("run", "trial_name", "run_id"),
    "cost": ("cost", "cost_usd", "total_cost"),
    "seconds": ("seconds", "duration_seconds"),
    "steps": ("steps", "n_steps", "num_steps"),
}
_REQUIRED = ("agent", "task", "resolved")
#: How far down the header may be, below a title and notes.
_HEADER_LINES = 50

#: What spreadsheets, R, pandas and databases write in a cell that has no value.
_MISSING = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "none", "null"))
_PASSED = ("1", "true", "t", "yes", "y", "pass", "passed", "resolved", "success")
_FAILED = ("0", "false", "f", "no", "n", "fail", "failed", "unresolved", "failure")
_RESULTS = dict.fromkeys(_PASSED, True) | dict.fromkeys(_FAILED, False) | dict.fromkeys(_MISSING)
_AFTER_QUOTE = re.compile(r'" +(?=[,;\t|\r\n]|$)')
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}$")


def find(path: Path, *, named: bool = False) -> Source | None:
    """A results table. A CSV file that comes close, or was `named`, is taken for one."""
    if not (named or path.suffix.lower() in SUFFIXES) or "json" in path.suffix or path.is_dir():
        return None
    lines = peek(path, 2**16).decode("utf-8-sig", "replace").splitlines()
    ours = _header(lines, _REQUIRED[:2]) or (named and path.suffix.lower() in SUFFIXES)
    return Source(path, path, read_table) if ours else None


def read_table(path: Path, *, needs_agent: bool = True) -> list[Run]:
    """A run for each row, in a sweep named after its agent. Any bad row refuses the table."""
    csv.field_size_limit(MAX_BYTES)
    with naming(path), LogPath(path).open(encoding="utf-8-sig", newline="") as file:
        runs = list(_runs(file, path, _REQUIRED if needs_agent else _REQUIRED[1:]))
    if not runs:
        raise InputError(f"{path}: has a header but no outcomes")
    return runs


def _runs(file: IO[str], path: Path, required: tuple[str, ...]) -> Iterator[Run]:
    lines = iter(partial(file.readline, MAX_BYTES + 1), "")
    top = list(islice(lines, _HEADER_LINES))
    if not (header := _header(top, required)):
        raise InputError(f"{path}: needs a header with the columns {', '.join(required)}")
    above, delimiter = header
    # Strict, or a quote that is never closed would swallow all the rows after it.
    tidy = (_AFTER_QUOTE.sub('"', line) for line in chain(top[above:], lines))
    rows = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True)
    spellings: dict[str, str] = {}
    try:
        places = _places(first := next(rows))
        if twice := [column for column, at in places.items() if at[1:]]:
            raise ValueError(f"has two columns named {twice[0]}")
        for row in rows:
            # Tables that were joined end to end repeat their header.
            if row == first or not any(map(str.strip, row)):
                continue
            if any(map(str.strip, row[len(first) :])):
                raise ValueError("has more cells than the header")
            cells = {key: _cell(key, row[at]) for key, [at] in places.items() if at < len(row)}
            if empty := [column for column in required[:-1] if not cells.get(column)]:
                raise ValueError(f"{empty[0]} is empty")
            # One agent typed two ways would count as two, each with part of its results.
            name = cells.get("agent", "")
            agent = spellings.setdefault(" ".join(normalize("NFKC", name).casefold().split()), name)
            yield _run(cells, agent, f"{path.stem}-{above + rows.line_num}")
    except (ValueError, csv.Error) as error:
        line = "" if isinstance(error, UnicodeError) else f":{above + rows.line_num}"
        why = f"a stray quote ({error})" if isinstance(error, csv.Error) else reason(error)
        raise InputError(f"{path}{line}: {why}") from error


def _run(cells: dict[str, str], agent: str, unnamed: str) -> Run:
    result = re.sub(r"(?<=\d)([.,]0*)?(e\+?0+)?$", "", cells.get("resolved", "").lower())
    if result not in _RESULTS:
        raise ValueError(f"resolved is {cells['resolved']!r:.40}; use 1 or 0, or true or false")
    steps = _amount(cells, "steps")
    if steps is not None and steps % 1:
        raise ValueError(f"steps is {cells['steps']!r}, which is not a whole number")
    return Run(
        sweep=agent,
        agent=agent,
        task=cells["task"],
        run=cells.get("run") or unnamed,
        resolved=_RESULTS[result],
        cost=_amount(cells, "cost"),
        seconds=_amount(cells, "seconds"),
        step_count=None if steps is None else int(steps),
    )


def _header(lines: Iterable[str], required: tuple[str, ...]) -> tuple[int, str] | None:
    """The count of lines above the header, and the delimiter that splits it."""
    for above, line in enumerate(islice(lines, _HEADER_LINES)):
        for delimiter in ",;\t|":
            if _places(line.replace('"', "").split(delimiter)).keys() >= set(required):
                return above, delimiter
    return None


def _places(header: list[str]) -> dict[str, list[int]]:
    """Where each column is, under the first of its names that the header has."""
    places = defaultdict(list)
    for place, cell in enumerate(header):
        places["_".join(cell.lower().replace("-", " ").split())].append(place)
    found = {key: [places[n] for n in names if n in places] for key, names in _COLUMNS.items()}
    return {key: present[0] for key, present in found.items() if present}


def _cell(column: str, text: str) -> str:
    """pandas writes the id 7 as 7.0 once its column has an empty cell."""
    text = text.strip("\0").strip()
    return text[:-2] if column != "agent" and re.fullmatch(r"\d+\.0", text) else text


def _amount(cells: dict[str, str], column: str) -> float | None:
    cell = cells.get(column, "")
    if cell.lower() in _MISSING:
        return None
    digits = cell.strip("$ ")
    with suppress(ValueError):
        # 1,234 may be a little over one, or over a thousand.
        if 0 <= (amount := float(digits.replace(",", "."))) < inf and not _THOUSANDS.match(digits):
            return amount
    raise ValueError(f"{column} is {cell!r:.40}; use a plain number, such as 1234.5")
