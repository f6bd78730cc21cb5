"""Running the user's command so that each signal reaches it exactly once."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import NoReturn, Self

from earlyeval_adapter.errors import InputError

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (*_ENDING, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
POLL_SECONDS = 0.05
_WITNESS_SECONDS = 0.5


class Signals:
    """Collects the signals that would otherwise end this process."""

    def __init__(self) -> None:
        self.received: list[int] = []

    @property
    def ending(self) -> bool:
        return any(number in (*_ENDING, signal.SIGQUIT) for number in self.received)

    def __enter__(self) -> Self:
        # What is ignored, as under nohup, stays ignored for the command too.
        self._handlers = {
            number: signal.signal(number, lambda number, _frame: self.received.append(number))
            for number in _PASSED_ON
            if signal.getsignal(number) != signal.SIG_IGN
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


def run(
    command: Sequence[str],
    env: Mapping[str, str],
    signals: Signals,
    *,
    stdout: int | None,
    abort: Callable[[], bool] = lambda: False,
) -> int:
    """The exit code, negative for a signal. The command is terminated when `abort()` is true.

    It stays in our process group, so that the terminal, job control and a `kill -9` of the group
    treat it as they would without us.
    """
    with closing(_Witness()) as witness:
        try:
            child = subprocess.Popen(command, env=env, stdout=stdout, close_fds=False)
        except OSError as error:
            raise InputError(f"{command[0]}: {error.strerror}") from error
        handled = 0
        while child.poll() is None:
            if handled < len(signals.received):
                number = signals.received[handled]
                handled += 1
                if not witness.saw(number):
                    child.send_signal(number)
            elif abort():
                child.terminate()
            else:
                time.sleep(POLL_SECONDS)
    return child.returncode


def exit_like(code: int) -> NoReturn:
    """End as the command did. A shell leaves a loop on Ctrl-C only if its child died of it."""
    if -code in _ENDING:
        sys.stdout.flush()
        signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)


class _Witness:
    """An idle process in our group. A signal that it gets too went to the group, as Ctrl-C does.

    Nothing else tells such a signal from one that was sent to us alone.
    """

    # It writes a byte for each signal. It reads from us, so it ends even if we are killed.
    _PROGRAM = f"""
import os, signal
os.set_blocking(1, False)
signal.set_wakeup_fd(1)
for number in {list(map(int, _PASSED_ON))}:
    signal.signal(number, lambda *_: None)
os.write(1, b".")
os.read(0, 1)
"""

    def __init__(self) -> None:
        command = [sys.executable, "-I", "-S", "-c", self._PROGRAM]
        self._process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout
        self._output = self._process.stdout
        self._output.read(1)
        self._seen = bytearray()

    def saw(self, number: int) -> bool:
        while number not in self._seen:
            ready = select.select([self._output], [], [], _WITNESS_SECONDS)[0]
            if not (more := ready and self._output.read(64)):
                return False
            self._seen += more
        self._seen.remove(number)
        return True

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
