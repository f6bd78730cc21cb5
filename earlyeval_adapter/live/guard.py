"""The one guard: inside a host, a fault of ours is logged and counted, and the run goes on."""

from __future__ import annotations

import logging
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import structlog

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.ledger.home import Fault, Home


def _render(_logger: Any, _level: str, entry: Any) -> str:
    event = entry.pop("event")
    return " ".join([f"earlyeval: {event}", *(f"{key}={value!r}" for key, value in entry.items())])


# Not passed up to the host's handlers, which may hide it or write it to stdout. With no handler
# of its own, the standard library sends warnings to stderr.
_logger = logging.getLogger("earlyeval")
_logger.propagate = False
_logger.setLevel(logging.INFO)
log = structlog.wrap_logger(_logger, [_render], wrapper_class=structlog.stdlib.BoundLogger)


@contextmanager
def guard(
    home: Home, where: str, *, then: Callable[[], None] = lambda: None, **scope: str
) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        then()
        if os.environ.get("EARLYEVAL_STRICT") == "1":
            raise
        # Only the ledger's messages are sure not to quote the run, which may hold secrets.
        cause = str(error) if isinstance(error, SetupError) else type(error).__name__
        frame = traceback.extract_tb(error.__traceback__)[-1]
        at = f"{Path(frame.filename).name}:{frame.lineno}"
        log.error("fault; the run goes on", where=where, cause=cause, at=at, run=scope.get("run"))
        with suppress(OSError):
            home.count(Fault(where=where, error=type(error).__name__, **scope))
