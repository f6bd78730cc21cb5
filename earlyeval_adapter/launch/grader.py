"""The user's `--grade` command, run on one batch of rows."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.launch.process import POLL_SECONDS
from earlyeval_adapter.runs import swebench
from earlyeval_adapter.runs.files import reason

#: Twice what `swebench-eval` allows one instance.
BATCH_SECONDS = 7200.0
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

    def grade(self, rows: Iterable[str], cancelled: threading.Event) -> dict[str, bool]:
        """The outcomes in the grader's report. After a failure, its files are kept to look at."""
        # The SWE-bench harness reuses any mark that it finds beside its input under the same run
        # id, so no two batches share a folder.
        folder = Path(tempfile.mkdtemp(prefix="earlyeval-grade-"))
        batch, log = folder / "output.jsonl", folder / "grader.log"
        try:
            batch.write_text("".join(row.rstrip("\r\n") + "\n" for row in rows), encoding="utf-8")
            self._run(batch, log, cancelled)
            outcomes: dict[str, bool] = {}
            for report in swebench.reports(folder):
                marks = swebench.read_report(report)
                if not all(mark.error for mark in marks.values()):
                    outcomes |= {task: bool(mark.resolved) for task, mark in marks.items()}
            if not outcomes:
                raise InputError("left no report beside its input, or one of errors only")
        except (InputError, OSError) as error:
            raise InputError(f"{reason(error)}. Its output is in {log}") from error
        shutil.rmtree(folder, ignore_errors=True)
        return outcomes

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
