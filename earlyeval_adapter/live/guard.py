"""The one guard: inside a host, a fault of ours is logged and counted, and the run goes on."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import structlog
from attrs import frozen

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.ledger.home import Fault, Home
from earlyeval_adapter.settings import variable


def _render(_logger: Any, _level: str, entry: Any) -> str:
    event = entry.pop("event")
    return " ".join([f"earlyeval: {event}", *(f"{key}={value!r}" for key, value in entry.items())])


# Not passed up to the host's handlers, which may hide it or write it to stdout. With no handler
# of its own, the standard library sends warnings to stderr.
_logger = logging.getLogger("earlyeval")
_logger.propagate = False
_logger.setLevel(logging.INFO)
log = structlog.wrap_logger(_logger, [_render], wrapper_class=structlog.stdlib.BoundLogger)


@frozen
class Guard:
    """`with guard("what"):` counts a fault under these names, after calling `then`."""

    home: Home
    launch: str
    run: str = ""

    @contextmanager
    def __call__(self, where: str, then: Callable[[], None] = lambda: None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            then()
            if variable("strict") == "1":
                raise
            # Only our own messages are sure not to quote the run, which may hold secrets.
            kind = type(error).__name__
            cause = str(error) if isinstance(error, SetupError) else kind
            frame = traceback.extract_tb(error.__traceback__)[-1]
            at = f"{Path(frame.filename).name}:{frame.lineno}"
            log.error("fault; the run goes on", where=where, cause=cause, at=at, run=self.run)
            with suppress(OSError):
                self.home.count(Fault(where=where, error=kind, launch=self.launch, run=self.run))
