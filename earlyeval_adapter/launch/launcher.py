"""One `earlyeval run`: start the command, and grade and show progress beside it."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from attrs import asdict

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.client import Json
from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.launch import environment, process
from earlyeval_adapter.launch.grading import Grader, Grading
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.live.summary import Summary, close
from earlyeval_adapter.report.sweep import read_report
from earlyeval_adapter.report.text import progress_line
from earlyeval_adapter.text import plain, plural

#: The time between lines of progress doubles from the first of these to the second.
PROGRESS_SECONDS = (30.0, 600.0)
_UNWATCHED = (
    "NO RUN WAS WATCHED, so nothing was stopped or recorded.",
    "The command started no run of a supported host, or started it out of reach: in a container, "
    "on another machine, under `python -I` or `-E`, or with PYTHONPATH replaced.",
)


class Launch:
    def __init__(self, monitor: Monitor, grader: Grader | None, given: Sequence[str]) -> None:
        """`given` names the options that outrank a script's own arguments to `Monitor`."""
        # Never an inherited one: this may itself be running under a launcher.
        monitor.launch = uuid.uuid4().hex
        self._monitor = monitor
        self._given = given
        self._grading = Grading(grader, monitor) if grader else None
        #: Why a host could not be watched.
        self._refusal = ""
        self._pause = PROGRESS_SECONDS[0]
        self._next_progress = time.monotonic() + self._pause
        self._progress: list[str] = []

    def run(self, command: Sequence[str], *, stdout: int | None = None) -> int:
        """The command's exit code, negative for a signal."""
        original, grading = dict(os.environ), self._grading
        with process.Signals() as signals, ExitStack() as stack:
            if not self._monitor.watching:
                return process.run(command, original, signals, stdout=stdout)
            stack.enter_context(environment.restored())
            grade = grading.grader.text if grading else ""
            os.environ.update(environment.settings(self._monitor, grade, self._given))
            for adapter in adapters().values():
                if adapter.around:
                    stack.enter_context(resolve_name(adapter.around)(list(command)))
            refusal = Path(stack.enter_context(TemporaryDirectory(prefix="earlyeval-")), "refusal")
            env = environment.hooked(original, refusal)
            if grading:
                stack.enter_context(grading)

            def poll() -> bool:
                self._show_progress()
                return self._refused(refusal)

            code = process.run(command, env, signals, stdout=stdout, abort=poll)
            self._refused(refusal)
            if self._refusal and not self._has_runs():
                raise SetupError(self._refusal)
            if grading:
                grading.finish(lambda: signals.ending)
            return code

    def summary(self) -> Json:
        """What came of it. "lines" says it in words."""
        monitor, grading = self._monitor, self._grading
        ended = close(monitor) if monitor.watching else Summary()
        lines, reports = ended.lines, ended.reports
        runs = sum(run.launch == monitor.launch for report in reports for run in report.records)
        result: Json = {"launch": monitor.launch, "runs": runs, "faults": ended.faults}
        result["sweeps"] = [
            {"id": report.sweep.id, "name": report.sweep.name, "counts": asdict(report.counts)}
            | {"score": report.score and asdict(report.score)}
            for report in reports
        ]
        if monitor.connection:
            result["runs"] = None
            url = monitor.connection.client.url
            lines.append(f"For the score, run `earlyeval report` where {url} is served.")
        elif monitor.watching and not (reports or ended.lines):
            lines += _UNWATCHED
        if self._refusal:
            lines.append(f"Some runs never started: {self._refusal}")
        if grading:
            result["grader"] = {"graded": grading.graded, "failures": grading.failures}
            if failed := grading.failures:
                lines.append(f"Grading failed {plural(len(failed), 'time')}. Last, {failed[-1]}")
        return result | {"lines": [*map(plain, lines)]}

    def _show_progress(self) -> None:
        if time.monotonic() < self._next_progress:
            return
        self._pause = min(2 * self._pause, PROGRESS_SECONDS[1])
        self._next_progress = time.monotonic() + self._pause
        monitor = self._monitor
        with monitor.guard("progress"):
            lines = [progress_line(read_report(monitor.ledger, job)) for job in monitor.jobs()]
            for line in lines:
                if line not in self._progress:
                    log.warning(plain(line))
            self._progress = lines

    def _refused(self, path: Path) -> bool:
        """True, once, if a process has refused its host before any run began.

        The command is then ended too, or a script would carry on and a pool wait for ever. Later,
        that would cost the runs in progress.
        """
        if self._refusal or not path.exists():
            return False
        self._refusal = path.read_text().partition("\n")[0]
        if self._refusal and self._has_runs():
            log.error("a process was ended before its first request", cause=self._refusal)
            return False
        return bool(self._refusal)

    def _has_runs(self) -> bool:
        """Or may have."""
        with suppress(SetupError):
            return bool(self._monitor.connection or self._monitor.jobs())
        return True
