"""What the hooks for Harbor and for `tb` have in common."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from earlyeval_adapter.errors import EarlyEvalError

HOST = "terminal-bench"
TESTED = "harbor 0.26 and terminal-bench 0.2.18"


class Stop(BaseException):
    """Leaves an agent's loop. Not an `Exception`, which the agent would catch and retry."""


@contextmanager
def starting() -> Iterator[None]:
    """End the host's command on a mistake in the set-up, with a message and not its traceback."""
    try:
        yield
    except EarlyEvalError as error:
        print(f"earlyeval: {error}", file=sys.stderr)
        raise SystemExit(2) from error
