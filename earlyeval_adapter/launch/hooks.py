"""What happens inside the host's process, once a module that an adapter hooks has loaded."""

from __future__ import annotations

import os
import sys
from pkgutil import resolve_name

from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.launch.environment import restored
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.live.guard import guard
from earlyeval_adapter.live.monitor import Monitor, launched


def install(module: str) -> Monitor | None:
    """Whatever this raises ends the process, before it has made a request."""
    try:
        with restored():
            monitor = launched()
    except SetupError:
        # The launcher could write the ledger, so this is a fault in mid-sweep: let the host go on.
        with guard(Home(), "ledger", launch=os.environ["EARLYEVAL_LAUNCH"]):
            raise
        return None
    hooks = [adapter.hooks[module] for adapter in adapters().values() if module in adapter.hooks]
    if not hooks:
        raise SetupError(
            f"{sys.executable} imports {module}, but its adapter is not installed there"
        )
    for hook in hooks:
        resolve_name(hook)()
    return monitor
