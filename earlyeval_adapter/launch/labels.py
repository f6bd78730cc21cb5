"""Giving a live sweep its outcomes afterwards, from a grader's report or the host's logs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from attrs import define, field

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.ledger.job import MARKER, job_of
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.runs import swebench
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.schema import Skipped, task_key

#: Some file systems keep times no finer than this.
_CLOCK_SECONDS = 2.0

#: A run's name, its task, and whether it passed, if it was graded.
Mark = tuple[str, str, bool | None]


@define
class Labels:
    #: By the id of the run's record.
    marks: dict[int, bool] = field(factory=dict)
    #: Runs whose task has a mark, but which may be of another of its attempts.
    ambiguous: set[int] = field(factory=set)
    #: Runs whose mark is older than they are.
    stale: set[int] = field(factory=set)
    skipped: list[Skipped] = field(factory=list)

    def update(self, later: Labels) -> None:
        self.marks |= later.marks
        self.ambiguous = (self.ambiguous | later.ambiguous) - self.marks.keys()
        self.stale = (self.stale | later.stale) - self.marks.keys()
        self.skipped += later.skipped


def match(runs: Sequence[RunRecord], marks: Iterable[Mark]) -> Labels:
    """Pair runs with marks by name, or else by task where that leaves no doubt."""
    names = Counter(run.run for run in runs)
    tasks = Counter(task_key(run.task) for run in runs)
    by_name, by_task = defaultdict(list), defaultdict(list)
    for name, task, mark in marks:
        by_name[name].append(mark)
        if name not in names:
            by_task[task_key(task)].append(mark)
    labels = Labels()
    for run in runs:
        named, key = run.run in by_name, task_key(run.task)
        found = by_name[run.run] if named else by_task[key]
        if all(mark is None for mark in found):
            continue
        if len(found) > 1 or (names[run.run] if named else tasks[key]) > 1:
            labels.ambiguous.add(run.id)
        else:
            labels.marks[run.id] = bool(found[0])
    return labels


def read_labels(ledger: Ledger, paths: Iterable[Path], sweep: str | None) -> Labels:
    """Everything is read before anything is written. Of two marks, the later path's counts."""
    labels = Labels()
    for given in paths:
        if not given.exists():
            raise InputError(f"{given}: no such file or folder")
        found = Labels()
        for path, job in _jobs(given):
            found.update(_read(path, _runs(ledger, path, job, sweep)))
        if not (found.marks or found.ambiguous or found.stale):
            raise InputError(f"{given}: grades none of the sweep's runs")
        labels.update(found)
    return labels


def apply(ledger: Ledger, labels: Labels) -> list[dict[str, str | int]]:
    """Write the marks in start order. Returns what that did to each sweep."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with ledger.transaction():
        for id, mark in sorted(labels.marks.items()):
            run = ledger.get(id)
            before = run.partial if run.stopped else run.outcome
            kind = "labelled" if before is None else "unchanged" if before == mark else "changed"
            counts[run.sweep]["stopped" if run.stopped else kind] += 1
            if before != mark:
                ledger.grade(id, mark)
    for kind, ids in (("ambiguous", labels.ambiguous), ("stale", labels.stale)):
        for id in ids:
            counts[ledger.get(id).sweep][kind] += 1
    kinds = ("labelled", "changed", "unchanged", "stopped", "ambiguous", "stale")
    return [
        {"id": sweep.id, "name": sweep.name}
        | {kind: counts[sweep.id][kind] for kind in kinds}
        | {"unlabelled": sum(r.outcome is None and not r.stopped for r in ledger.runs(sweep.id))}
        for sweep in ledger.sweeps()
        if sweep.id in counts
    ]


def _jobs(path: Path) -> list[tuple[Path, str]]:
    """The path with the token of the job that holds it, or else each job that it holds."""
    # Hosts make their folder some levels below the one that they are given.
    for depth in range(5):
        if markers := sorted(path.glob("[!.]*/" * depth + MARKER)):
            return [(marker.parent, job_of(marker.parent)) for marker in markers]
    return [(path, next(filter(None, map(job_of, path.resolve().parents)), ""))]


def _runs(ledger: Ledger, path: Path, job: str, name: str | None) -> list[RunRecord]:
    """The runs that `path` can be about."""
    sweeps = ledger.sweeps()
    runs = [run for sweep in sweeps for run in ledger.runs(sweep.id) if job and run.job == job]
    if not runs and name:
        return ledger.runs(ledger.find_sweep(name).id)
    if not runs:
        why = f"{ledger.path} has no run of this job" if job else f"no {MARKER} lies beside it"
        raise InputError(f"{path}: {why}. Name its sweep with --sweep")
    # A folder that was used again under another configuration holds the latest run of each name.
    runs = list({run.run: run for run in sorted(runs, key=lambda run: run.id)}.values())
    if name:
        named = {sweep.id for sweep in sweeps if name in (sweep.id, sweep.name)}
        if not (runs := [run for run in runs if run.sweep in named]):
            raise InputError(f"{path}: belongs to another sweep than {name!r}")
    return runs


def _read(path: Path, runs: list[RunRecord]) -> Labels:
    labels, reports = Labels(), swebench.reports(path)
    for report in reports:
        marks = swebench.read_report(report)
        found = match(runs, ((name, name, mark.resolved) for name, mark in marks.items()))
        written = report.stat().st_mtime + _CLOCK_SECONDS
        for run in runs:
            # This mark is on an earlier run in the folder, such as the half-done one it replaces.
            stale = written < run.started or run.awaited
            if stale and found.marks.pop(run.id, None) is not None:
                found.stale.add(run.id)
        labels.update(found)
    # Logs name each run, so they can tell apart the attempts that a report cannot.
    if not reports or (labels.ambiguous and path.is_dir()):
        sweeps = read_sweeps([path], lambda run: None)
        labels.update(match(runs, ((r.run, r.task, r.resolved) for s in sweeps for r, _ in s.runs)))
        labels.skipped += (skipped for sweep in sweeps for skipped in sweep.skipped)
    return labels
