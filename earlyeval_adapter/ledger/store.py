"""The ledger in SQLite: safe across threads, processes, forks and `kill -9`."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakSet

from attrs import evolve
from cattrs import BaseValidationError
from cattrs.preconf.json import make_converter

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.ledger.formats import FORMAT, bound, upgrade, version
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.marker import markers_near, token_of
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.schema import task_key

T = TypeVar("T")

#: How long a command, or a host that is starting up, waits for another process's write.
BUSY_SECONDS = 10.0

converter = make_converter(omit_if_default=True)
_lock = threading.RLock()
_ledgers: WeakSet[Ledger] = WeakSet()


class Busy(SetupError):
    """Another process held the ledger for longer than we could wait."""


class Ledger:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.path = home.ledger
        self._connection: sqlite3.Connection | None = None
        self._wait = BUSY_SECONDS
        _ledgers.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with _lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def connected(self, wait: float | None = None) -> Iterator[sqlite3.Connection]:
        """Keeps this process's other threads out. `wait` replaces `BUSY_SECONDS` from now on."""
        with _lock:
            try:
                if wait not in (None, self._wait) and self._connection:
                    self._connection.execute(f"PRAGMA busy_timeout = {1000 * (wait or 0):.0f}")
                self._wait = self._wait if wait is None else wait
                self._connection = self._connection or self._connect()
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                raise (Busy if busy else SetupError)(f"{self.path}: {error}") from error

    @contextmanager
    def transaction(self, wait: float | None = None) -> Iterator[sqlite3.Connection]:
        """Keeps every other writer out. What is written inside lands together or not at all."""
        with self.connected(wait) as db:
            if db.in_transaction:
                yield db
                return
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def check_writable(self) -> None:
        self.query(f"PRAGMA user_version = {FORMAT}")

    def query(self, statement: str, *values: object) -> list[Any]:
        with self.connected() as db:
            return db.execute(statement, bound(*values)).fetchall()

    def sweeps(self, where: str = "true", *values: object) -> list[SweepRecord]:
        """Jobs in the order that they began."""
        rows = self.query(f"SELECT record FROM sweeps WHERE {where} ORDER BY rowid", *values)
        return [self._load(row[0], SweepRecord) for row in rows]

    def sweep(self, id: str) -> SweepRecord | None:
        return next(iter(self.sweeps("id = ?", id)), None)

    def series(self, name: str) -> list[SweepRecord]:
        return self.sweeps("name = ?", name)

    def sweeps_in(self, folder: Path) -> list[SweepRecord]:
        """The jobs that ran in this output folder, or in one just above or below it."""
        tokens = [token_of(marker.parent) for marker in markers_near(folder)]
        listed = ", ".join("?" * len(tokens))
        return self.sweeps(f"id IN (SELECT sweep FROM members WHERE member IN ({listed}))", *tokens)

    def find_sweep(self, name: str) -> SweepRecord:
        """By id, or else the latest job of that name or in that folder."""
        found = self.sweeps("id = ?", name) or self.series(name)
        if found := found or (self.sweeps_in(Path(name)) if os.path.isdir(name) else []):  # noqa: PTH112 (never raises)
            return found[-1]
        latest = ", ".join(dict.fromkeys(sweep.name for sweep in self.sweeps()[:-11:-1]))
        raise InputError(f"{self.path}: no sweep is named {name!r}. The latest: {latest or 'none'}")

    def save_sweep(self, sweep: SweepRecord) -> SweepRecord:
        self.query(
            "INSERT INTO sweeps VALUES (?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET record = excluded.record",
            *(sweep.id, sweep.key, sweep.name, converter.dumps(sweep)),
        )
        return sweep

    def records(self, where: str, *values: object) -> list[RunRecord]:
        """In start order, with those that were set aside."""
        rows = self.query(f"SELECT record FROM runs WHERE {where}", *values)
        return sorted((self._load(row[0], RunRecord) for row in rows), key=lambda run: run.id)

    def runs(self, sweep: str) -> list[RunRecord]:
        """The runs that count, in start order."""
        return [run for run in self.records("sweep = ?", sweep) if not run.set_aside]

    def reopened(self, sweep: str) -> list[RunRecord]:
        """The stopped runs that were set aside, and that the host has not started again."""
        runs = vacated(self.records("sweep = ?", sweep))
        return [run for run in runs if run.set_aside == "reopened"]

    def get(self, id: int) -> RunRecord:
        return self.records("id = ?", id)[0]

    def changes(self, sweep: str, after: int = 0) -> list[tuple[int, RunRecord]]:
        """Each record written since revision `after`, with its revision, oldest first."""
        query = "SELECT revision, record FROM runs WHERE sweep = ? AND revision > ? ORDER BY 1"
        return [(row[0], self._load(row[1], RunRecord)) for row in self.query(query, sweep, after)]

    def save(self, run: RunRecord) -> RunRecord:
        """Call it in a transaction. A run whose id is 0 is new, and is given one."""
        if not run.id:
            run = evolve(run, id=self.query("SELECT coalesce(max(id), 0) + 1 FROM runs")[0][0])
        self.query(
            "INSERT INTO runs"
            " VALUES (?, (SELECT coalesce(max(revision), 0) + 1 FROM runs), ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE"
            " SET revision = excluded.revision, record = excluded.record",
            *(run.id, run.sweep, run.run, task_key(run.task), converter.dumps(run)),
        )
        return run

    def _load(self, text: str, kind: type[T]) -> T:
        try:
            return converter.loads(text, kind)
        except (ValueError, BaseValidationError) as error:
            raise SetupError(f"{self.path}: a record is damaged") from error

    def _connect(self) -> sqlite3.Connection:
        self.home.path.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self.path, self._wait, isolation_level=None, check_same_thread=False)
        try:
            if version(db) < FORMAT:
                try:
                    upgrade(db)
                except (ValueError, KeyError, TypeError) as error:
                    raise SetupError(f"{self.path}: a record is damaged") from error
            if (found := version(db)) != FORMAT:
                raise SetupError(f"{self.path}: format {found}, but this release reads 1 and 2")
            _choose_journal(db, "wal" if self.home.on_local_disk else "delete")
        except BaseException:
            db.close()
            raise
        return db


def vacated(runs: list[RunRecord]) -> list[RunRecord]:
    """Those that were set aside, and whose attempt no later run has taken."""
    latest = {(task_key(run.task), run.attempt): run for run in runs}
    return [run for run in latest.values() if run.set_aside]


def _choose_journal(db: sqlite3.Connection, mode: str) -> None:
    try:
        [(chosen,)] = db.execute(f"PRAGMA journal_mode = {mode}")
    except sqlite3.OperationalError as error:
        # SQLite does not wait for this switch. The next connection tries again.
        if error.sqlite_errorname != "SQLITE_BUSY":
            raise
    else:
        db.execute(f"PRAGMA synchronous = {'NORMAL' if chosen == 'wal' else 'FULL'}")


def _before_fork() -> None:
    # A connection that is open across a fork can corrupt the file. Both sides open a new one.
    _lock.acquire()
    for ledger in _ledgers:
        ledger.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )
