"""Running the user's command so that each signal reaches it exactly once."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from earlyeval_adapter.errors import InputError

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (*_ENDING, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_POLL_SECONDS = 0.05


def run(
    command: Sequence[str], env: Mapping[str, str], *, stdout: int | None, abort: Callable[[], bool]
) -> tuple[int, bool]:
    """The exit code, negative for a signal, and whether a signal asked the command to end.

    The command stays in our process group, so that the terminal, job control and a `kill -9` of the
    group treat it as they would without us. It is terminated when `abort()` is true.
    """
    received: list[int] = []
    # What is ignored, as under nohup, stays ignored for the command too.
    handlers = {
        number: signal.signal(number, lambda number, _frame: received.append(number))
        for number in _PASSED_ON
        if signal.getsignal(number) != signal.SIG_IGN
    }
    witness, handled, aborted = _Witness(), 0, False
    try:
        try:
            child = subprocess.Popen(command, env=env, stdout=stdout, close_fds=False)
        except OSError as error:
            raise InputError(f"{command[0]}: {error.strerror}") from error
        while child.poll() is None:
            if handled < len(received):
                if not witness.saw(received[handled]):
                    child.send_signal(received[handled])
                handled += 1
            elif not aborted and (aborted := abort()):
                child.terminate()
            else:
                time.sleep(_POLL_SECONDS)
    finally:
        witness.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return child.returncode, any(number in _ENDING for number in received)


def exit_like(code: int) -> NoReturn:
    """End as the command did. A shell leaves a loop on Ctrl-C only if its child died of it."""
    if -code in _ENDING:
        sys.stdout.flush()
        signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)


class _Witness:
    """An idle process in our group. A signal that kills it went to the whole group, as Ctrl-C does.

    Nothing else tells such a signal from one that was sent to us alone.
    """

    def __init__(self) -> None:
        self._start()

    def saw(self, number: int) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.25)
        code = self._process.returncode
        if code is not None:
            self.close()
            self._start()
        return code == -number

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _start(self) -> None:
        # It reads from us, so it also ends if we are killed.
        idle = ["/bin/sh", "-c", "ulimit -c 0; read _"]
        self._process = subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
