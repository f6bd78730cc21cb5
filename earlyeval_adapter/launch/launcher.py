"""One `earlyeval run`: start the command, grade beside it, and find what was watched."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.launch import environment, process
from earlyeval_adapter.launch.grader import Grader
from earlyeval_adapter.launch.grading import Grading
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.monitor import Monitor


class Launch:
    def __init__(self, monitor: Monitor, *, model: str, grader: Grader | None, server: str) -> None:
        # Never an inherited one: this may itself be running under a launcher.
        monitor.launch = uuid.uuid4().hex
        self.monitor = monitor
        self.grading = Grading(grader, monitor, self.watched) if grader else None
        #: Why a host could not be watched.
        self.refusal = ""
        #: The address of the `earlyeval serve` that judges and records, if it is not done here.
        self.server = server
        grade = grader.text if grader else ""
        self._settings = partial(environment.settings, model=model, grade=grade, server=server)
        self._started = time.time()

    def run(self, command: Sequence[str], *, stdout: int | None = None) -> int:
        """The command's exit code, negative for a signal."""
        original = dict(os.environ)
        with process.Signals() as signals:
            if not self.monitor.watching:
                return process.run(command, original, signals, stdout=stdout)
            with ExitStack() as stack:
                stack.enter_context(environment.restored())
                os.environ.update(self._settings(self.monitor))
                for adapter in adapters().values():
                    if adapter.around:
                        stack.enter_context(resolve_name(adapter.around)(list(command)))
                folder = stack.enter_context(TemporaryDirectory(prefix="earlyeval-"))
                refusal = Path(folder, "refusal")
                env = environment.hooked(original, refusal)
                if self.grading:
                    stack.enter_context(self.grading)
                code = process.run(
                    command, env, signals, stdout=stdout, abort=lambda: self._refused(refusal)
                )
                self._refused(refusal)
                if self.refusal and not self._has_runs():
                    raise SetupError(self.refusal)
                if self.grading:
                    self.grading.finish(lambda: signals.ending)
                return code

    def watched(self) -> list[tuple[SweepRecord, list[RunRecord]]]:
        """The sweeps with a run of this launch, each with all its runs."""
        ledger = self.monitor.ledger
        # A minute's slack, in case the clock was set back.
        recent = (sweep for sweep in ledger.sweeps() if sweep.opened > self._started - 60)
        found = ((sweep, ledger.runs(sweep.id)) for sweep in recent)
        return [
            (s, runs) for s, runs in found if any(r.launch == self.monitor.launch for r in runs)
        ]

    def _refused(self, path: Path) -> bool:
        """True, once, if a process has refused its host before any run began.

        The command is then ended too, or a script would carry on and a pool wait for ever. Later,
        that would cost the runs in progress.
        """
        if self.refusal or not path.exists():
            return False
        self.refusal = path.read_text().partition("\n")[0]
        if self.refusal and self._has_runs():
            log.error("a process was ended before its first request", cause=self.refusal)
            return False
        return bool(self.refusal)

    def _has_runs(self) -> bool:
        """Or may have."""
        with suppress(SetupError):
            return bool(self.server or self.watched())
        return True
