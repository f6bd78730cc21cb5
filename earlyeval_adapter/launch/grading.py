"""`--grade`: the user's grader, run in the background on batches of finished runs."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.launch import labels
from earlyeval_adapter.launch.process import POLL_SECONDS
from earlyeval_adapter.ledger.marker import folders_of
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.runs import swebench
from earlyeval_adapter.runs.files import reason

#: Twice what `swebench-eval` allows one instance.
BATCH_SECONDS = 7200.0
LOOK_SECONDS = 1.0
#: Before a run that got no outcome is tried again. It doubles each time.
RETRY_SECONDS = 30.0
#: The least that we wait for the grader once the command has ended.
PATIENCE_SECONDS = 60.0
_SHELL_WORDS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


class Grader:
    def __init__(self, text: str, timeout: float | None = None) -> None:
        self.text = text
        self.timeout = timeout
        try:
            self._words = shlex.split(text)
        except ValueError as error:
            raise InputError(f"--grade {text}: {error}") from error
        if not any("{}" in word for word in self._words):
            raise InputError(f"--grade {text}: needs {{}}, which stands for the file to grade")
        if _SHELL_WORDS.intersection(self._words):
            raise InputError(f"--grade {text}: no shell runs this. Put it in a script")
        if not shutil.which(self._words[0]):
            raise InputError(f"--grade: {self._words[0]}: no such program")
        # As it is before the launcher adds to it, so that a grader that imports a host is unhooked.
        self._env = dict(os.environ)

    def grade(self, rows: Iterable[str], cancelled: threading.Event) -> dict[str, swebench.Mark]:
        """The marks in the grader's report. After a failure, its files are kept to look at."""
        # The SWE-bench harness reuses any mark that it finds beside its input under the same run
        # id, so no two batches share a folder.
        folder = Path(tempfile.mkdtemp(prefix="earlyeval-grade-"))
        batch, log = folder / "output.jsonl", folder / "grader.log"
        try:
            batch.write_text("".join(row.rstrip("\r\n") + "\n" for row in rows), encoding="utf-8")
            self._run(batch, log, cancelled)
            reports = map(swebench.read_report, swebench.reports(folder))
            if not (marks := {task: mark for found in reports for task, mark in found.items()}):
                raise InputError("left no report beside its input")
        except (InputError, OSError) as error:
            raise InputError(f"{reason(error)}. Its output is in {log}") from error
        shutil.rmtree(folder, ignore_errors=True)
        return marks

    def _run(self, batch: Path, log: Path, cancelled: threading.Event) -> None:
        seconds = self.timeout or BATCH_SECONDS
        deadline = time.monotonic() + seconds
        with log.open("wb") as output:
            child = subprocess.Popen(
                [word.replace("{}", str(batch)) for word in self._words],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # so that all that it starts can be ended with it
            )
        while child.poll() is None:
            if cancelled.wait(POLL_SECONDS) or time.monotonic() > deadline:
                _end(child)
                raise InputError(
                    "was ended before it had finished"
                    if cancelled.is_set()
                    else f"did not finish in {seconds:g} s (--grade-timeout)"
                )
        if child.returncode:
            raise InputError(f"exited with code {child.returncode}")


def _end(child: subprocess.Popen[bytes]) -> None:
    """Give it a moment to remove its containers."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(child.pid, number)
            child.wait(5)


class Grading:
    """A thread of the launcher, so nothing here can hold up a run. One batch runs at a time."""

    def __init__(self, grader: Grader, monitor: Monitor) -> None:
        self.grader = grader
        self.graded = 0
        #: What went wrong, once for each batch.
        self.failures: list[str] = []
        self._monitor = monitor
        self._tries: Counter[int] = Counter()
        self._not_before: dict[int, float] = {}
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
        for sweep in self._monitor.jobs():
            runs, adapter = self._monitor.ledger.runs(sweep.id), adapters().get(sweep.host)
            # With earlier launches' runs in the same folders, which an interruption left ungraded.
            own = (run for run in runs if run.launch == self._monitor.launch)
            due = [
                run
                for run in runs
                if run.ended and not run.stopped and (run.outcome is None or run.grader_error)
                if last or self._not_before.get(run.id, 0) <= time.monotonic()
            ]
            for shard, folder in folders_of(own).items():
                if adapter and adapter.rows and (batch := [r for r in due if r.shard == shard]):
                    yield adapter.rows, folder, batch

    def _grade(self, rows: dict[str, str], runs: list[RunRecord]) -> None:
        if not (runs := [run for run in runs if run.run in rows]) or self._cancelled.is_set():
            return
        graded = set()
        try:
            found = self.grader.grade((rows[run.run] for run in runs), self._cancelled)
            marks = labels.match(runs, [(name, name, mark) for name, mark in found.items()]).marks
            labels.write(self._monitor.ledger, marks)
            graded = {id for id, mark in marks.items() if not mark.error}
            if len(graded) < len(runs):
                self._fail(f"left {len(runs) - len(graded)} of {len(runs)} runs ungraded")
        except InputError as error:
            self._fail(str(error))
        self.graded += len(graded)
        for id in {run.id for run in runs} - graded:
            self._not_before[id] = time.monotonic() + RETRY_SECONDS * 2 ** self._tries[id]
            self._tries[id] += 1

    def _fail(self, what: str) -> None:
        self.failures.append(f"the grader {what}")
        log.warning("no run is harmed, but outcomes are missing", cause=self.failures[-1])
