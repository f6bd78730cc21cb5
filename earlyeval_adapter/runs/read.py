"""From paths to sweeps: find the sources, read them in parallel, and name the result."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from attrs import evolve, frozen

from earlyeval_adapter.adapter import Source, adapters
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.parallel import parallel_map
from earlyeval_adapter.runs import common, outcomes
from earlyeval_adapter.runs.files import UNREADABLE, reason, spans
from earlyeval_adapter.schema import Run, Skipped

T = TypeVar("T")

#: Starting workers takes about a second, which fewer sources and bytes than these never win back.
_MANY_SOURCES = 200
_MANY_BYTES = 30 * 2**20


@frozen
class SavedSweep(Generic[T]):
    name: str
    #: Each run without its prompt and steps, beside what `digest` made of the whole run.
    runs: list[tuple[Run, T]]
    skipped: list[Skipped]


def read_sweeps(
    paths: Iterable[Path], digest: Callable[[Run], T], *, jobs: int = 1, ignore: Path | None = None
) -> list[SavedSweep[T]]:
    """Read every run under `paths`. Only its digest is kept, so the logs need not fit in memory."""
    paths = list(paths)
    unique = {source.path.resolve(): source for path in paths for source in _sources(path)}
    sources = [source for real, source in unique.items() if real != (ignore and ignore.resolve())]
    sizes = (source.path.stat().st_size for source in sources if source.path.is_file())
    large = len(sources) >= _MANY_SOURCES or sum(sizes) >= _MANY_BYTES
    sources.sort(key=lambda source: source.read is not outcomes.read_table)
    sources = [part for source in sources for part in _parts(source)]
    results = parallel_map(_read, sources, digest, jobs=jobs if large else 1, label="Reading")

    runs: dict[tuple[Path, str], dict[tuple[str, str, str], tuple[Run, T]]] = defaultdict(dict)
    skipped: dict[Path, list[Skipped]] = defaultdict(list)
    homes: dict[str, Path] = {}
    repeats: Counter[tuple[str, str, str]] = Counter()
    for source, items in zip(sources, results, strict=True):
        for item in items:
            if isinstance(item, Skipped):
                if skipped[source.sweep][-1:] != [item]:  # every part of a file may fail alike
                    skipped[source.sweep].append(item)
                continue
            run = item[0]
            # A sweep that its runs name is one sweep, however many files they are spread over.
            home = homes.setdefault(run.sweep, source.sweep) if run.sweep else source.sweep
            sweep, key = runs[home, run.sweep], (run.agent, run.task, run.run)
            if key in sweep and source.read is outcomes.read_table:
                # Every row of a table is an attempt, whatever its `run` says.
                repeats[key] += 1
                item = evolve(run, run=f"{run.run}#{repeats[key] + 1}"), item[1]
                key = (run.agent, run.task, item[0].run)
            elif key in sweep:
                why = f"run {run.run} appears twice; the later one is used"
                skipped[home].append(Skipped(str(source.path), why))
            sweep[key] = item
    if not runs:
        first = next((s for listed in skipped.values() for s in listed), None)
        if first:
            raise InputError(f"no run could be read. {first.path}: {first.reason}")
        raise InputError(f"{', '.join(map(str, paths))}: holds no runs in any known format")

    groups = [
        (folder, named, agent, items)
        for (folder, named), found in runs.items()
        for agent, items in _by_agent(list(found.values())).items()
    ]
    groups += [(folder, "", "", []) for folder in skipped.keys() - {key[0] for key in runs}]
    sweeps = [
        SavedSweep(name, [(_in(name, r), d) for r, d in items], skipped.pop(folder, []))
        for name, (folder, _, _, items) in zip(_names([g[:3] for g in groups]), groups, strict=True)
    ]
    return sorted(sweeps, key=lambda sweep: sweep.name)


def _in(sweep: str, run: Run) -> Run:
    return run if run.sweep == sweep else evolve(run, sweep=sweep)


def _sources(path: Path) -> Iterator[Source]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    try:
        yield from _walk(Path(os.path.normpath(path.absolute())), set(), named=True)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {reason(error)}") from error


def _walk(path: Path, seen: set[Path], *, named: bool = False) -> Iterator[Source]:
    found = next(filter(None, (adapter.find(path) for adapter in adapters().values())), None)
    if found := found or outcomes.find(path, named=named) or common.find(path, named=named):
        yield found
    elif path.is_dir() and path.resolve() not in seen:  # links can loop
        seen.add(path.resolve())
        for child in sorted(path.iterdir()):
            if not child.name.startswith("."):
                yield from _walk(child, seen)


def _parts(source: Source) -> list[Source]:
    """Also for one worker, so that the names given to unnamed runs do not depend on `jobs`."""
    if source.by_line:
        with suppress(OSError):  # reading it will say why
            return [evolve(source, read=partial(source.read, span=s)) for s in spans(source.path)]
    return [source]


def _read(source: Source, digest: Callable[[Run], T]) -> list[tuple[Run, T] | Skipped]:
    items: list[tuple[Run, T] | Skipped] = []
    try:
        for run in source.read(source.path):
            items.append(run if isinstance(run, Skipped) else _digested(source, run, digest))
    except UNREADABLE as error:
        items.append(Skipped(str(source.path), reason(error).removeprefix(f"{source.path}: ")))
    return items


def _digested(source: Source, run: Run, digest: Callable[[Run], T]) -> tuple[Run, T] | Skipped:
    """A bad run costs only itself, not the rest of its file."""
    try:
        run.check()
        return evolve(run, prompt="", steps=()) if run.prompt or run.steps else run, digest(run)
    except UNREADABLE as error:
        return Skipped(str(source.path), f"run {run.run!s:.100}: {reason(error)}")


def _by_agent(items: list[tuple[Run, T]]) -> dict[str, list[tuple[Run, T]]]:
    """Split a folder that mixes agents. Runs that name none stay with the only one there is."""
    agents = {run.agent for run, _ in items} - {""}
    if len(agents) < 2:
        return {"": items}
    groups = defaultdict(list)
    for item in items:
        groups[item[0].agent].append(item)
    return groups


def _names(sweeps: Sequence[tuple[Path, str, str]]) -> list[str]:
    """Name each sweep after its folder, with as many parent folders as tell it from the rest."""

    def name(folder: Path, named: str, agent: str, depth: int) -> str:
        parts = [*folder.parts[1:], named] if named else list(folder.parts[1:])
        if not named and folder.is_file():
            parts[-1] = folder.stem
        return "/".join(parts[-depth:]) + (f" ({agent})" if agent else "")

    depths = [1] * len(sweeps)
    for _ in range(max(len(sweep[0].parts) for sweep in sweeps)):
        names = [name(*sweep, depth) for sweep, depth in zip(sweeps, depths, strict=True)]
        counts = Counter(names)
        depths = [depth + (counts[n] > 1) for n, depth in zip(names, depths, strict=True)]
    return names
