"""What hosts tell the ledger. A change that cannot be written waits in a file until it can."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrs import asdict, evolve, frozen

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.jobs import Opening, find_run, start_run
from earlyeval_adapter.ledger.store import Ledger, converter
from earlyeval_adapter.records import End, RunRecord, Start
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.usage import Usage


@frozen(kw_only=True)
class Progress:
    """What has been seen of a run's steps."""

    usage: Usage
    empty_steps: int
    scores: tuple[tuple[float, float], ...]

    def onto(self, run: RunRecord) -> RunRecord:
        if self.usage.steps < run.usage.steps:
            return run  # resumed, and not yet as far as it was
        scores = self.scores if run.flag else ()
        return evolve(run, usage=self.usage, empty_steps=self.empty_steps, scores=scores)


@frozen(kw_only=True)
class Change:
    """To the run with this `id`, or else the latest of this name. It holds no text of a run."""

    opening: Opening
    run: str
    id: int = 0
    start: Start | None = None
    #: A digest, in place of the start's own.
    prompt: str = ""
    progress: Progress | None = None
    end: End | None = None
    resolved: bool | None = None
    error: bool = False
    discard: bool = False

    def apply(self, ledger: Ledger) -> RunRecord | None:
        """The run's new record. None if there is no such run."""
        if self.start:
            return start_run(ledger, self.opening, self.start, self.prompt)
        run = ledger.get(self.id) if self.id else find_run(ledger, self.opening, self.run)
        if run is None:
            return None
        if self.progress:
            run = self.progress.onto(run)
        if self.end:
            run = _ended(run, self.end)
        if self.resolved is not None:
            run = graded(run, self.resolved, error=self.error)
        return ledger.save(evolve(run, set_aside="discarded") if self.discard else run)

    def defer(self, home: Home) -> None:
        with replacing(home.pending / f"{time.time_ns():020}-{os.getpid()}.json") as file:
            file.write(converter.dumps(self).encode())


def graded(run: RunRecord, resolved: bool, *, error: bool = False) -> RunRecord:
    """The one way in for a verifier's result, so that a stopped run never gets an outcome."""
    if run.stopped:
        return evolve(run, ended=True, partial=resolved)
    return evolve(run, ended=True, outcome=resolved, error=error or (run.error and not resolved))


@contextmanager
def writing(ledger: Ledger, wait: float | None = None) -> Iterator[None]:
    """A transaction that begins with the changes that were waiting, in their order."""
    with ledger.transaction(wait):
        waiting = _waiting(ledger.home)
        for path in waiting:
            if not ledger.query("SELECT 1 FROM applied WHERE name = ?", path.name):
                ledger.query("INSERT INTO applied VALUES (?)", path.name)
                converter.loads(path.read_bytes(), Change).apply(ledger)
        yield
    for path in waiting:
        path.unlink(missing_ok=True)


def open_ledger(home: Home | None = None) -> Ledger:
    """For a command. It takes in any changes that were waiting, if it can."""
    ledger = Ledger(home or Home())
    if _waiting(ledger.home):
        with suppress(SetupError), writing(ledger):
            pass
    return ledger


def _waiting(home: Home) -> list[Path]:
    return sorted(home.pending.glob("[0-9]*.json")) if home.pending.is_dir() else []


def _ended(run: RunRecord, end: End) -> RunRecord:
    if end.completed and run.stopped:  # it finished before the stop reached it
        run = evolve(run, draw=None, scores=())
    totals = {key: value for key, value in asdict(end).items() if value is not None}
    del totals["completed"], totals["error"]
    if end.input_tokens is not None:
        totals = {"cached_tokens": 0, "estimated": False} | totals
    # Until it is graded, the latest end counts: the host may have tried it again.
    error = not run.stopped and (end.error or (run.error and run.outcome is not None))
    return evolve(run, ended=True, error=error, usage=evolve(run.usage, **totals))
