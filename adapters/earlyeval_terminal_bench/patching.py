"""Neither harness has a hook for each step, so both are watched by wrapping their methods."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from earlyeval_adapter.errors import EarlyEvalError, SetupError


class Stop(BaseException):
    """Leaves an agent's loop. Not an `Exception`, which the agent would catch and retry."""


def require(owner: Any, *names: str) -> None:
    if missing := [name for name in names if not hasattr(owner, name)]:
        kind = owner if isinstance(owner, type) else type(owner)
        raise SetupError(
            f"this release of {kind.__module__.partition('.')[0]} cannot be watched: "
            f"{kind.__name__} has no {missing[0]}. Use harbor 0.26 or terminal-bench 0.2.18"
        )


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method with `wrapper(method, ...)`."""
    method = getattr(owner, name)

    @wraps(method)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    setattr(owner, name, replacement)


@contextmanager
def starting() -> Iterator[None]:
    """End the host's command on a mistake in the set-up, with a message and not its traceback."""
    try:
        yield
    except EarlyEvalError as error:
        print(f"earlyeval: {error}", file=sys.stderr)
        raise SystemExit(2) from error
