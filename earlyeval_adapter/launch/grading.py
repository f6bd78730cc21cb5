"""Grading in the background: which runs go into the next batch, and when to stop waiting."""

from __future__ import annotations

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.launch.grader import BATCH_SECONDS, Grader
from earlyeval_adapter.launch.labels import match
from earlyeval_adapter.launch.process import POLL_SECONDS
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.monitor import Monitor

Watched = Callable[[], list[tuple[SweepRecord, list[RunRecord]]]]

LOOK_SECONDS = 1.0
#: Before a run that got no outcome is tried again. It doubles each time.
RETRY_SECONDS = 30.0
#: The least that we wait for the grader once the command has ended.
PATIENCE_SECONDS = 60.0


class Grading:
    """A thread of the launcher, so nothing here can hold up a run. One batch runs at a time."""

    def __init__(self, grader: Grader, monitor: Monitor, watched: Watched) -> None:
        self.grader = grader
        self.graded = 0
        #: What went wrong, once for each batch.
        self.failures: list[str] = []
        self._monitor, self._watched = monitor, watched
        self._tries: Counter[int] = Counter()
        self._not_before: dict[int, float] = {}
        self._unsupported: set[str] = set()
        self._last, self._cancelled = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="earlyeval-grading")

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        self._last.set()
        self._thread.join()

    def finish(self, interrupted: Callable[[], bool]) -> None:
        """Grade what is left. By default a hung grader at most doubles the time of the command."""
        if interrupted():
            return
        ended, said = time.monotonic(), False
        patience = min(max(ended - self._started, PATIENCE_SECONDS), BATCH_SECONDS)
        self._last.set()
        while self._thread.is_alive() and not interrupted():
            waited = time.monotonic() - ended
            if self.grader.timeout is None and waited > patience:
                self._fail(f"took over {patience:.0f} s more. --grade-timeout gives it longer")
                return
            if waited > 3 and not said:
                said = True
                log.warning("waiting for the grader. Ctrl-C leaves the rest to `earlyeval label`")
            self._thread.join(POLL_SECONDS)

    def _work(self) -> None:
        while not self._cancelled.is_set():
            last, looking = self._last.is_set(), time.thread_time()
            with self._monitor.guard("--grade"):
                for rows, folder, runs in list(self._waiting(last)):
                    self._grade(resolve_name(rows)(folder, [run.run for run in runs]), runs)
            if last:
                return
            # A host's logs can be large, and reading them should not take a core from the runs.
            self._last.wait(max(LOOK_SECONDS, 10 * (time.thread_time() - looking)))

    def _waiting(self, last: bool) -> Iterator[tuple[str, Path, list[RunRecord]]]:
        for sweep, runs in self._watched():
            adapter = adapters().get(sweep.host)
            # With earlier launches' runs in the same folders, which an interruption left ungraded.
            jobs = {run.job for run in runs if run.launch == self._monitor.launch}
            folders = {run.job: run.folder for run in runs if run.folder}  # the latest place
            waiting = defaultdict(list)
            for run in runs:
                due = last or self._not_before.get(run.id, 0) <= time.monotonic()
                if (
                    run.job in jobs
                    and run.ended
                    and not run.stopped
                    and run.outcome is None
                    and due
                ):
                    waiting[run.job].append(run)
            for job, batch in waiting.items():
                if adapter and adapter.rows and job in folders:
                    yield adapter.rows, Path(folders[job]), batch
                elif last and sweep.id not in self._unsupported:
                    self._unsupported.add(sweep.id)
                    self._fail(f"was not run on {sweep.name}: its host gives no rows to grade")

    def _grade(self, rows: dict[str, str], runs: list[RunRecord]) -> None:
        if not (runs := [run for run in runs if run.run in rows]) or self._cancelled.is_set():
            return
        try:
            outcomes = self.grader.grade((rows[run.run] for run in runs), self._cancelled)
            matched = match(runs, [(name, name, mark) for name, mark in outcomes.items()]).marks
            if len(matched) < len(runs):
                self._fail(f"left {len(runs) - len(matched)} of {len(runs)} runs ungraded")
        except InputError as error:
            self._fail(str(error))
            matched = {}
        for run in runs:
            if run.id in matched:
                self._monitor.ledger.grade(run.id, matched[run.id])
                self.graded += 1
            else:
                wait = RETRY_SECONDS * 2 ** self._tries[run.id]
                self._not_before[run.id] = time.monotonic() + wait
                self._tries[run.id] += 1

    def _fail(self, what: str) -> None:
        self.failures.append(f"the grader {what}")
        log.warning("no run is harmed, but outcomes are missing", cause=self.failures[-1])
