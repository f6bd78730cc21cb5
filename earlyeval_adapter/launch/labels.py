"""Giving a job its outcomes afterwards, from a grader's report, a table or the host's logs."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from attrs import Factory, define, evolve

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.ledger.changes import graded, writing
from earlyeval_adapter.ledger.marker import MARKER, folders_of, markers_near, token_of
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.live.summary import write_score
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.report.sweep import read_report
from earlyeval_adapter.runs import outcomes, swebench
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.runs.swebench import Mark
from earlyeval_adapter.schema import Run, Skipped, task_key

#: Some file systems keep times no finer than this.
_CLOCK_SECONDS = 2.0
_KINDS = ("labelled", "changed", "unchanged", "errors", "stopped", "ambiguous", "stale")


@define
class Labels:
    #: By the id of the run's record.
    marks: dict[int, Mark] = Factory(dict)
    #: Runs whose mark may be of another attempt ("ambiguous"), or is older than they are ("stale").
    doubts: dict[int, str] = Factory(dict)
    skipped: list[Skipped] = Factory(list)

    def update(self, later: Labels) -> None:
        self.marks |= later.marks
        doubts = self.doubts | later.doubts
        self.doubts = {id: doubt for id, doubt in doubts.items() if id not in self.marks}
        self.skipped += later.skipped


def match(runs: Sequence[RunRecord], marks: Iterable[tuple[str, str, Mark]]) -> Labels:
    """Pair runs with (name, task, mark) by name, or else by task where that leaves no doubt."""
    names = Counter(run.run for run in runs)
    tasks = Counter(task_key(run.task) for run in runs if not run.skipped)
    by_name, by_task = defaultdict(list), defaultdict(list)
    for name, task, mark in marks:
        by_name[name].append(mark)
        if name not in names:
            by_task[task_key(task)].append(mark)
    labels = Labels()
    for run in runs:
        named, key = run.run in by_name, task_key(run.task)
        found = by_name[run.run] if named else by_task[key]
        if run.skipped or all(mark.resolved is None for mark in found):
            continue
        if len(found) > 1 or (names[run.run] if named else tasks[key]) > 1:
            labels.doubts[run.id] = "ambiguous"
        else:
            labels.marks[run.id] = found[0]
    return labels


def read_labels(ledger: Ledger, paths: Iterable[Path], sweep: str | None) -> Labels:
    """Everything is read before anything is written. Of two marks, the later path's counts."""
    labels = Labels()
    for given in paths:
        if not given.exists():
            raise InputError(f"{given}: no such file or folder")
        found = Labels()
        for folder in [marker.parent for marker in markers_near(given)] or [given]:
            path = folder if given in folder.parents else given
            found.update(_read(path, _runs(ledger, path, token_of(folder), sweep)))
        if not (found.marks or found.doubts):
            raise InputError(f"{given}: grades none of the sweep's runs")
        labels.update(found)
    return labels


def label_from_folder(ledger: Ledger, sweep: SweepRecord) -> None:
    """Take in any grader's report in the job's folder that is newer than the runs' labels."""
    runs, labels = ledger.runs(sweep.id), Labels()
    for shard, folder in folders_of(runs).items():
        for report in swebench.reports(folder) if token_of(folder) == shard else ():
            found = _read_report(report, _runs_in(ledger, shard))
            written = report.stat().st_mtime
            newer = {run.id for run in runs if run.labelled < written}
            labels.marks |= {id: mark for id, mark in found.marks.items() if id in newer}
    if labels.marks:
        apply(ledger, labels)


def write(ledger: Ledger, marks: dict[int, Mark]) -> dict[int, str]:
    """In start order. Returns what kind of change it was to each run."""
    kinds = {}
    with writing(ledger):
        for id, mark in sorted(marks.items()):
            old = ledger.get(id)
            run = evolve(old, error=False) if old.grader_error else old
            new = graded(run, bool(mark.resolved), error=mark.error)
            ledger.save(evolve(new, grader_error=new.error > run.error, labelled=time.time()))
            change = "unchanged" if old.outcome == new.outcome else "changed"
            kind = "errors" if mark.error else "labelled" if old.outcome is None else change
            kinds[id] = "stopped" if old.stopped else kind
    return kinds


def apply(ledger: Ledger, labels: Labels) -> list[dict[str, str | int]]:
    """Write the marks. Returns what that did to each job."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for id, kind in (write(ledger, labels.marks) | labels.doubts).items():
        counts[ledger.get(id).sweep][kind] += 1
    rows: list[dict[str, str | int]] = []
    for sweep in filter(None, map(ledger.sweep, counts)):
        report = read_report(ledger, sweep)
        write_score(report)
        left = sum(run.outcome is None and not run.stopped for run in ledger.runs(sweep.id))
        changes = {kind: counts[sweep.id][kind] for kind in _KINDS}
        rows.append({"id": sweep.id, "name": sweep.name, **changes, "unlabelled": left})
    return rows


def _runs(ledger: Ledger, path: Path, shard: str, name: str | None) -> list[RunRecord]:
    """The runs that `path` can be about."""
    runs = _runs_in(ledger, shard) if shard else []
    if not runs and name:
        return ledger.runs(ledger.find_sweep(name).id)
    if not runs:
        why = f"{ledger.path} has no run of this job" if shard else f"no {MARKER} lies beside it"
        raise InputError(f"{path}: {why}. Name its sweep with --sweep")
    if name:
        named = {sweep.id for sweep in ledger.sweeps("? IN (id, name)", name)}
        if not (runs := [run for run in runs if run.sweep in named]):
            raise InputError(f"{path}: belongs to another sweep than {name!r}")
    return runs


def _runs_in(ledger: Ledger, shard: str) -> list[RunRecord]:
    """A folder that several jobs have used holds the latest run of each name."""
    runs = ledger.records("sweep IN (SELECT sweep FROM members WHERE member = ?)", shard)
    return list({run.run: run for run in runs if run.shard == shard and not run.set_aside}.values())


def _read(path: Path, runs: list[RunRecord]) -> Labels:
    if path.suffix.lower() in outcomes.SUFFIXES and path.is_file():
        return match(runs, map(_mark, outcomes.read_table(path, needs_agent=False)))
    labels, reports = Labels(), swebench.reports(path)
    for report in reports:
        labels.update(_read_report(report, runs))
    # Logs name each run, so they can tell apart the attempts that a report cannot.
    if not reports or ("ambiguous" in labels.doubts.values() and path.is_dir()):
        sweeps = read_sweeps([path], lambda run: None)
        labels.update(match(runs, (_mark(run) for sweep in sweeps for run, _ in sweep.runs)))
        labels.skipped += (skipped for sweep in sweeps for skipped in sweep.skipped)
    return labels


def _read_report(path: Path, runs: list[RunRecord]) -> Labels:
    found = match(runs, ((task, task, mark) for task, mark in swebench.read_report(path).items()))
    written = path.stat().st_mtime + _CLOCK_SECONDS
    for run in runs:
        # This mark is on an earlier run in the folder, such as the half-done one that it replaces.
        if (written < run.started or run.awaited) and run.id in found.marks:
            del found.marks[run.id]
            found.doubts[run.id] = "stale"
    return found


def _mark(run: Run) -> tuple[str, str, Mark]:
    return run.run, run.task, Mark(run.resolved, bool(run.error))
