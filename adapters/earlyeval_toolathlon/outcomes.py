"""Takes outcomes to the ledger as tasks are graded.

Toolathlon grades in another process, mostly in a container, but always into the task's output
folder. So the launcher watches those folders, which also shows it the tasks that time out.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.runs.files import read_json, read_lines
from earlyeval_toolathlon import read
from earlyeval_toolathlon.hook import SIDECAR, Json

if TYPE_CHECKING:
    from earlyeval_adapter.live.monitor import Monitor
    from earlyeval_adapter.live.sweep import Sweep

POLL_SECONDS = 1.0

_noted: set[tuple[Path, str]] = set()


def open_sweep(monitor: Monitor, task_folder: Path, about: Json) -> Sweep:
    """The sweep of the run that `about` describes. The launcher is told to watch its folder."""
    folder = read.sweep_folder(task_folder, about["task_dir"])
    note = {"folder": str(folder), "config": about["config"], "agent": about["agent"]}
    notes, line = _notes(monitor.home, monitor.launch), json.dumps(note) + "\n"
    if (notes, line) not in _noted:
        _noted.add((notes, line))
        with notes.open("a") as file:
            file.write(line)
    return _sweep(monitor, note)


def task_folders(folder: Path) -> Iterator[tuple[Path, Json]]:
    """The watched tasks of a sweep's folder, each with its run's description."""
    for depth in ("", "*/", "*/*/"):
        for sidecar in sorted(folder.glob(depth + SIDECAR)):
            with suppress(InputError):  # being written, or moved aside
                about = read_json(sidecar)
                if read.sweep_folder(sidecar.parent, about["task_dir"]) == folder:
                    yield sidecar.parent, about


@contextmanager
def following(launch: str) -> Iterator[None]:
    """Deliver the outcomes of this launch's sweeps while the block lasts, and once at its end."""
    notes, done = _notes(Home(), launch), threading.Event()
    seen: dict[Path, object] = {}

    def follow() -> None:
        while not done.wait(POLL_SECONDS):
            _poll(notes, seen)

    thread = threading.Thread(target=follow, name="earlyeval-outcomes", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        _poll(notes, seen)
        notes.unlink(missing_ok=True)


def _notes(home: Home, launch: str) -> Path:
    return home.path / f"toolathlon-{launch}.jsonl"


def _sweep(monitor: Monitor, note: Json) -> Sweep:
    config = {"agent": note["config"]}
    return monitor.sweep(
        host="toolathlon", folder=note["folder"], config=config, agent=note["agent"]
    )


def _poll(notes: Path, seen: dict[Path, object]) -> None:
    if not notes.exists():
        return
    from earlyeval_adapter.live.monitor import launched

    monitor = launched()
    with monitor.guard("outcomes"):
        rows = [row for row in read_lines(notes, dict) if isinstance(row, dict)]
        for note in {tuple(row.values()): row for row in rows}.values():
            for folder, about in task_folders(Path(note["folder"])):
                state = [_changed(folder / name) for name in (read.RESULT, read.STATUS)]
                if about["config"] == note["config"] and seen.get(folder) != state:
                    seen[folder] = state
                    # A file that is half written will change again.
                    with monitor.guard("outcome"), suppress(InputError):
                        _deliver(_sweep(monitor, note), folder, about)


def _changed(path: Path) -> object:
    with suppress(FileNotFoundError):
        stat = path.stat()
        return stat.st_mtime_ns, stat.st_size
    return None


def _deliver(sweep: Sweep, folder: Path, about: Json) -> None:
    if (run := read.run_in(folder)).resolved is None:
        return
    if (folder / read.LOG).exists():
        if not (stamp := read.stamp_in(folder)):
            return  # a later run, which nothing watched
        if stamp.get("offline"):
            # The run outlived its server, so the ledger has only a part of it, or none.
            watch = sweep.watch(run.task, run=about["run"], prompt=run.prompt)
            watch.catch_up(run.steps)
            watch.end(completed=True)
    sweep.grade(about["run"], run.resolved)
