"""Get an agent's benchmark score for a part of the cost. `protocols.py` states the design."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from earlyeval_adapter.adapter import Adapter as Adapter
    from earlyeval_adapter.adapter import Source as Source
    from earlyeval_adapter.errors import EarlyEvalError as EarlyEvalError
    from earlyeval_adapter.live.monitor import Monitor as Monitor
    from earlyeval_adapter.live.sweep import Sweep as Sweep
    from earlyeval_adapter.live.sweep import Watch as Watch
    from earlyeval_adapter.policy.load import load_policy as load_policy
    from earlyeval_adapter.policy.policy import Policy as Policy
    from earlyeval_adapter.records import Decision as Decision
    from earlyeval_adapter.records import Stamp as Stamp
    from earlyeval_adapter.schema import Call as Call
    from earlyeval_adapter.schema import Run as Run
    from earlyeval_adapter.schema import Skipped as Skipped
    from earlyeval_adapter.schema import Step as Step
else:
    # Imported on first use, because the launcher loads this package into every host it starts.
    _MODULES = {
        "adapter": ("Adapter", "Source"),
        "errors": ("EarlyEvalError",),
        "live.monitor": ("Monitor",),
        "live.sweep": ("Sweep", "Watch"),
        "policy.load": ("load_policy",),
        "policy.policy": ("Policy",),
        "records": ("Decision", "Stamp"),
        "schema": ("Call", "Run", "Skipped", "Step"),
    }
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
