"""The ledger in SQLite: safe across threads, processes, forks and `kill -9`."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from attrs import evolve
from cattrs import BaseValidationError
from cattrs.preconf.json import make_converter

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.records import RunRecord, SweepRecord

T = TypeVar("T")

FORMAT = 1
#: How long to wait for another process's write before giving up on ours.
BUSY_SECONDS = 10.0

_SCHEMA = (
    "CREATE TABLE sweeps (id TEXT PRIMARY KEY, record TEXT NOT NULL)",
    # Each write takes the next revision, so a process reads only what changed since it last looked.
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY, revision INTEGER NOT NULL UNIQUE, sweep TEXT NOT NULL,
        job TEXT NOT NULL, run TEXT NOT NULL, task TEXT NOT NULL, set_aside TEXT NOT NULL,
        record TEXT NOT NULL)""",
    "CREATE INDEX changes ON runs (sweep, revision)",
    "CREATE INDEX attempts ON runs (sweep, task)",
    "CREATE UNIQUE INDEX names ON runs (sweep, job, run) WHERE set_aside = ''",
    f"PRAGMA user_version = {FORMAT}",
)

_json = make_converter(omit_if_default=True)
_lock = threading.RLock()
_ledgers: WeakSet[Ledger] = WeakSet()


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        _ledgers.add(self)

    def close(self) -> None:
        with _lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        """Keeps this process's other threads out."""
        with _lock:
            try:
                self._connection = self._connection or _connect(self.path)
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                raise SetupError(f"{self.path}: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Keeps every other writer out. What is written inside lands together or not at all."""
        with self.connected() as db:
            if db.in_transaction:
                yield db
                return
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def check_writable(self) -> None:
        with self.transaction() as db:
            db.execute(f"PRAGMA user_version = {FORMAT}")

    def sweeps(self) -> list[SweepRecord]:
        """The most recently started comes last."""
        found = (self._load(row[0], SweepRecord) for row in self._all("SELECT record FROM sweeps"))
        return sorted(found, key=lambda sweep: sweep.opened)

    def sweep(self, id: str) -> SweepRecord | None:
        rows = self._all("SELECT record FROM sweeps WHERE id = ?", id)
        return self._load(rows[0][0], SweepRecord) if rows else None

    def find_sweep(self, name: str) -> SweepRecord:
        """By id, or the latest with that name."""
        sweeps = self.sweeps()
        for sweep in reversed(sweeps):
            if name in (sweep.id, sweep.name):
                return sweep
        latest = ", ".join(dict.fromkeys(sweep.name for sweep in reversed(sweeps[-10:])))
        raise InputError(f"{self.path}: no sweep is named {name!r}. The latest: {latest or 'none'}")

    def save_sweep(self, sweep: SweepRecord) -> None:
        with self.transaction() as db:
            db.execute("REPLACE INTO sweeps VALUES (?, ?)", (sweep.id, _json.dumps(sweep)))

    def runs(self, sweep: str) -> list[RunRecord]:
        """The runs that count, in start order."""
        return self._runs("sweep = ? AND set_aside = '' ORDER BY id", sweep)

    def reopened(self, sweep: str) -> list[RunRecord]:
        """The stopped runs that were set aside, and that the host has not started again."""
        return _unreplaced(self._runs("sweep = ? ORDER BY id", sweep))

    def run(self, sweep: str, job: str, run: str) -> RunRecord | None:
        found = self._runs("sweep = ? AND job = ? AND run = ? AND set_aside = ''", sweep, job, run)
        return found[0] if found else None

    def get(self, id: int) -> RunRecord:
        return self._runs("id = ?", id)[0]

    def changes(self, sweep: str, after: int = 0) -> list[tuple[int, RunRecord]]:
        """Each record written since revision `after`, with its revision, oldest first."""
        query = "SELECT revision, record FROM runs WHERE sweep = ? AND revision > ? ORDER BY 1"
        return [(row[0], self._load(row[1], RunRecord)) for row in self._all(query, sweep, after)]

    def add(self, run: RunRecord) -> RunRecord:
        """Give a new run its id, and its job's reopened attempt at the task or else a free one."""
        with self.transaction():
            earlier = self._runs("sweep = ? AND task = ?", run.sweep, run.task)
            if reopened := [r.attempt for r in _unreplaced(earlier) if r.job == run.job]:
                run = evolve(run, attempt=min(reopened), hold="reopened")
            else:
                taken = {other.attempt for other in earlier if other.set_aside != "discarded"}
                run = evolve(run, attempt=next(n for n in count(1) if n not in taken))
            [(last,)] = self._all("SELECT coalesce(max(id), 0) FROM runs")
            return self.save(evolve(run, id=last + 1))

    def save(self, run: RunRecord) -> RunRecord:
        with self.transaction() as db:
            row = (run.id, run.sweep, run.job, run.run, run.task, run.set_aside, _json.dumps(run))
            db.execute(
                "REPLACE INTO runs"
                " VALUES (?, (SELECT coalesce(max(revision), 0) + 1 FROM runs), ?, ?, ?, ?, ?, ?)",
                _bound(row),
            )
        return run

    def change(self, id: int, **values: Any) -> RunRecord:
        """Change some values of a run, and keep what others wrote to the rest."""
        with self.transaction():
            return self.save(evolve(self.get(id), **values))

    def grade(self, id: int, resolved: bool) -> RunRecord:
        """The one way in for a verifier's result, so that a stopped run never gets an outcome."""
        with self.transaction():
            name = "partial" if self.get(id).stopped else "outcome"
            return self.change(id, ended=True, **{name: resolved})

    def _runs(self, where: str, *values: object) -> list[RunRecord]:
        rows = self._all(f"SELECT record FROM runs WHERE {where}", *values)
        return [self._load(row[0], RunRecord) for row in rows]

    def _all(self, query: str, *values: object) -> list[Any]:
        with self.connected() as db:
            return db.execute(query, _bound(values)).fetchall()

    def _load(self, text: str, kind: type[T]) -> T:
        try:
            return _json.loads(text, kind)
        except (ValueError, BaseValidationError) as error:
            raise SetupError(f"{self.path}: a record is damaged") from error


def _unreplaced(runs: list[RunRecord]) -> list[RunRecord]:
    taken = {(run.task, run.attempt) for run in runs if not run.set_aside}
    return [r for r in runs if r.set_aside == "reopened" and (r.task, r.attempt) not in taken]


def _bound(values: tuple[object, ...]) -> list[object]:
    """SQLite refuses the lone surrogates that a file's name may hold. The JSON keeps them."""
    return [
        v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values
    ]


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if _format(db) == 0:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for statement in _SCHEMA if _format(db) == 0 else ():
                    db.execute(statement)
        if (found := _format(db)) != FORMAT:
            raise SetupError(f"{path}: format {found}, but this release reads format {FORMAT}")
        _use_write_ahead_log(db)
    except BaseException:
        db.close()
        raise
    return db


def _format(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    try:
        db.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # SQLite does not wait for this switch. The old mode is safe too, until the next try.
        if error.sqlite_errorname != "SQLITE_BUSY":
            raise
    else:
        db.execute("PRAGMA synchronous = NORMAL")


def _before_fork() -> None:
    # A connection that is open across a fork can corrupt the file. Both sides open a new one.
    _lock.acquire()
    for ledger in _ledgers:
        ledger.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )
