"""From paths to sweeps: read the sources in parallel, keep each run once, and name the result."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from attrs import evolve, frozen

from earlyeval_adapter.adapter import Source
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.parallel import parallel_map
from earlyeval_adapter.runs.files import UNREADABLE, reason, spans
from earlyeval_adapter.runs.find import Finder
from earlyeval_adapter.runs.outcomes import read_table
from earlyeval_adapter.schema import Run, Skipped, task_key
from earlyeval_adapter.text import digest, plural

T = TypeVar("T")

#: Starting workers takes about a second, which fewer sources and bytes than these never win back.
_MANY_SOURCES, _MANY_BYTES = 200, 30 * 2**20
#: Steps with this many different words are not the same in two sweeps by chance. Set by judgement.
_DISTINCTIVE_WORDS = 150
_NO_OUTCOMES = (
    "no run has an outcome, since no grader's report was found or understood. "
    "Put one beside the runs, with resolved_ids and unresolved_ids"
)


@frozen
class SavedSweep(Generic[T]):
    name: str
    #: Each run without its prompt and steps, beside what `reduce_run` made of the whole run.
    runs: list[tuple[Run, T]]
    skipped: list[Skipped]

    @property
    def notes(self) -> list[str]:
        """What the readers did not understand or had to assume, once for each cause."""
        counts = Counter(run.note for run, _ in self.runs if run.note)
        first = {run.note: run.run for run, _ in reversed(self.runs)}
        notes = [f"{plural(n, 'run')}, such as {first[note]}: {note}" for note, n in counts.items()]
        # Errors count as failures without a report, so they do not show that one was found.
        if {run.resolved for run, _ in self.runs if not (run.stopped or run.error)} == {None}:
            notes.append(_NO_OUTCOMES)
        return [f"{self.name}: {note}" for note in notes]


class _Read(NamedTuple, Generic[T]):
    run: Run
    reduced: T
    #: Equal for two copies of a run.
    identity: Hashable
    #: No other run could have this identity by chance.
    distinctive: bool


class _Group(NamedTuple):
    """A sweep before it is named."""

    #: The folder or file that stands for it.
    home: Path
    #: The name that its runs give, if they give one.
    named: str = ""
    #: Set only where one home mixes agents.
    agent: str = ""

    def name(self, depth: int) -> str:
        last = self.home.stem if self.home.is_file() and not self.named else self.home.name
        parts = [*self.home.parts[1:-1], last, *filter(None, [self.named])]
        return "/".join(parts[-depth:]) + (f" ({self.agent})" if self.agent else "")


_Groups = dict[_Group, list[_Read[T]]]
_Skips = dict[Path, list[Skipped]]


def read_sweeps(
    paths: Iterable[Path],
    reduce_run: Callable[[Run], T],
    *,
    jobs: int = 1,
    ignore: Path | None = None,
) -> list[SavedSweep[T]]:
    """Read every run under `paths`. Only what `reduce_run` returns is kept of a run's text."""
    paths = list(paths)
    skipped: _Skips = defaultdict(list)
    with Finder() as finder:
        sources = _sources(finder, paths, ignore, skipped)
        sizes = (source.path.stat().st_size for source in sources if source.path.is_file())
        large = len(sources) >= _MANY_SOURCES or sum(sizes) >= _MANY_BYTES
        parts = [part for source in sources for part in _parts(source)]
        results = parallel_map(_read, parts, reduce_run, jobs=jobs if large else 1, label="Reading")
        groups = _grouped(zip(parts, results, strict=True), skipped)
        tables = {source.sweep for source in sources if source.read is read_table}
        groups = _without_copies(groups, tables, skipped)
        for listed in skipped.values():
            listed[:] = [Skipped(finder.shown(s.path), finder.shown(s.reason)) for s in listed]
        if not groups:
            if first := next((s for listed in skipped.values() for s in listed), None):
                raise InputError(f"no run could be read. {first.path}: {first.reason}")
            raise InputError(f"{', '.join(map(str, paths))}: holds no runs in any known format")
        groups |= {_Group(home): [] for home in skipped.keys() - {group.home for group in groups}}
        sweeps = []
        for name, (group, reads) in zip(_names(list(groups)), groups.items(), strict=True):
            runs = [(evolve(read.run, sweep=name), read.reduced) for read in reads]
            sweeps.append(SavedSweep(name, runs, skipped.pop(group.home, [])))
    return sorted(sweeps, key=lambda sweep: sweep.name)


def _sources(
    finder: Finder, paths: list[Path], ignore: Path | None, skipped: _Skips
) -> list[Source]:
    """Each source once, tables first. A file that was not read is listed with the nearest sweep."""
    found = [(path, item) for path in paths for item in finder.sources(path)]
    sources = {s.path.resolve(): s for _, s in found if isinstance(s, Source)}
    if ignore:
        sources.pop(ignore.resolve(), None)
    homes = {source.sweep for source in sources.values()}
    for path, item in found:
        if isinstance(item, Skipped):
            near = (folder for folder in Path(item.path).parents if folder in homes)
            skipped[next(near, path.absolute())].append(item)
    return sorted(sources.values(), key=lambda source: source.read is not read_table)


def _parts(source: Source) -> list[Source]:
    """Also for one worker, so that the names given to unnamed runs do not depend on `jobs`."""
    if source.by_line:
        with suppress(OSError):  # reading it will say why
            return [evolve(source, read=partial(source.read, span=s)) for s in spans(source.path)]
    return [source]


def _read(source: Source, reduce_run: Callable[[Run], T]) -> list[_Read[T] | Skipped]:
    """What `reduce_run` raises is our own fault and not the log's, so it is not caught."""
    stem = source.path.stem
    home = source.sweep.name if source.sweep.is_dir() else str(source.sweep)

    def reduced(run: Run) -> _Read[T]:
        bare = evolve(run, prompt="", steps=()) if run.prompt or run.steps else run
        return _Read(bare, reduce_run(run), *_identify(run, home, stem))

    return [reduced(run) if isinstance(run, Run) else run for run in _sound_runs(source)]


def _sound_runs(source: Source) -> Iterator[Run | Skipped]:
    path = os.fspath(source.path)
    try:
        for run in source.read(source.path):
            if isinstance(run, Run):
                try:
                    run.check()
                except UNREADABLE as error:  # a bad run costs only itself, not the rest of its file
                    run = Skipped(path, f"run {run.run!s:.100}: {reason(error)}")
            yield run
    except UNREADABLE as error:
        # The error may itself start with this file, or with a line of it.
        line, _, rest = (why := reason(error)).removeprefix(path).partition(": ")
        yield Skipped(path + line, rest) if why.startswith(f"{path}:") else Skipped(path, why)


def _identify(run: Run, home: str, stem: str) -> tuple[Hashable, bool]:
    """A run's identity, and whether it is distinctive. A copy may be in a file of another name."""
    task, totals = task_key(run.task), (run.resolved, run.cost, run.seconds)
    if not run.steps:
        # With nothing else to go by, a copy must say that it is of the same agent or sweep.
        return (run.agent or run.sweep or home, task, run.run, totals), False
    ends = (*run.steps[:3], *run.steps[3:][-3:])
    text = " ".join(f"{s.thought:.1000} {s.calls!r:.1000} {s.observation:.1000}" for s in ends)
    identity = (task, run.run.removeprefix(f"{stem}-"), len(run.steps), digest(text))
    if len(set(text.split())) >= _DISTINCTIVE_WORDS:
        return identity, True
    return (identity, run.agent, totals), False


def _grouped(
    results: Iterable[tuple[Source, list[_Read[T] | Skipped]]], skipped: _Skips
) -> _Groups[T]:
    runs: dict[_Group, dict[tuple[str, str, str], _Read[T]]] = defaultdict(dict)
    homes: dict[str, Path] = {}
    repeats: Counter[tuple[str, str, str]] = Counter()
    for source, reads in results:
        for read in reads:
            if isinstance(read, Skipped):
                if skipped[source.sweep][-1:] != [read]:  # every part of a file may fail alike
                    skipped[source.sweep].append(read)
                continue
            run = read.run
            # A sweep that its runs name is one sweep, however many files they are spread over.
            home = homes.setdefault(run.sweep, source.sweep) if run.sweep else source.sweep
            sweep, key = runs[_Group(home, run.sweep)], (run.agent, run.task, run.run)
            if key in sweep and source.read is read_table:
                # Every row of a table is an attempt, whatever its `run` says.
                repeats[key] += 1
                key = (run.agent, run.task, f"{run.run}#{repeats[key] + 1}")
                read = read._replace(run=evolve(run, run=key[2]))
            elif key in sweep:
                why = f"run {run.run} appears twice; the later one is used"
                skipped[home].append(Skipped(os.fspath(source.path), why))
            sweep[key] = read
    groups: _Groups[T] = defaultdict(list)
    for group, sweep in runs.items():
        # Runs that name no agent stay with the only one there is.
        mixed = len({agent for agent, _, _ in sweep} - {""}) > 1
        for read in sweep.values():
            groups[group._replace(agent=read.run.agent) if mixed else group].append(read)
    return groups


def _without_copies(groups: _Groups[T], tables: set[Path], skipped: _Skips) -> _Groups[T]:
    """Keep each run in one sweep only, or a model would be tested on runs that it was fitted on.

    A sweep goes if another has all its runs. A single run goes only if it is distinctive, or is a
    table's row for a task in the logs of the sweep that has its agent's name.
    """
    earlier: dict[_Group, set[Hashable]] = {}
    owners: dict[Hashable, _Group] = {}
    kept: _Groups[T] = defaultdict(list)
    for group in sorted(groups, key=lambda g: (g.home in tables, -len(groups[g]), bool(g.named))):
        name, table = group.name(1), group.home in tables
        identities = {read.identity for read in groups[group]}
        whole = next((other for other, held in earlier.items() if identities <= held), None)
        earlier[group] = identities
        copies: Counter[_Group] = Counter()
        for read in groups[group]:
            row = (name, task_key(read.run.task))
            first = whole or owners.get(row if table else read.identity, group)
            if first != group:
                copies[first] += 1
                continue
            kept[group].append(read)
            owners[row] = group
            if read.distinctive:
                owners[read.identity] = group
        for first, count in copies.items():
            why = f"repeats {plural(count, 'run')} of {first.name(1)}; each is used once"
            skipped[first.home].append(Skipped(os.fspath(group.home), why))
    return {group: kept[group] for group in groups if group in kept}


def _names(groups: Sequence[_Group]) -> list[str]:
    """Name each sweep after its folder, with as many parent folders as tell it from the rest."""
    depths = [1] * len(groups)
    for _ in range(max(len(group.home.parts) for group in groups)):
        names = [group.name(depth) for group, depth in zip(groups, depths, strict=True)]
        counts = Counter(names)
        if len(counts) == len(names):
            break
        depths = [depth + (counts[n] > 1) for n, depth in zip(names, depths, strict=True)]
    return names
