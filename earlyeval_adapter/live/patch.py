"""For adapters of hosts that have no hook for each step, and are watched by wrapping methods."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from earlyeval_adapter.errors import SetupError


def require(owner: Any, *names: str, tested: str) -> None:
    """Refuse a release of the host that lacks what the adapter relies on."""
    for name in names:
        if not hasattr(owner, name):
            kind = getattr(owner, "__name__", type(owner).__name__)
            raise SetupError(f"{kind} has no {name}, so it cannot be watched. Tested: {tested}")


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Route calls of `owner.name` through `wrapper(original, ...)`. Twice is the same as once."""
    original = getattr(owner, name)
    wrappers = getattr(original, "_earlyeval_wrappers", ())
    if wrapper in wrappers:
        return

    @wraps(original)
    def called(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    @wraps(original)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    wrapped = awaited if iscoroutinefunction(wrapper) else called
    vars(wrapped)["_earlyeval_wrappers"] = (*wrappers, wrapper)
    setattr(owner, name, wrapped)
