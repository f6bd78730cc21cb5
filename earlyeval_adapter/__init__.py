"""Stop agent evaluation runs once their result is plain.

sweep = Monitor("terminal-bench-2", "failure-only").sweep("my-agent")
with sweep.watch(task) as watch:
    for step in agent:
        if watch.feed(step).stop:
            break
watch.grade(verifier_passed)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from earlyeval_adapter.adapter import Adapter, Source
    from earlyeval_adapter.errors import EarlyEvalError
    from earlyeval_adapter.live.monitor import Monitor
    from earlyeval_adapter.live.sweep import Sweep
    from earlyeval_adapter.live.watch import Decision, Watch
    from earlyeval_adapter.policy.load import load_policy
    from earlyeval_adapter.policy.policy import Policy
    from earlyeval_adapter.schema import Call, Run, Step

__all__ = [
    "Adapter",
    "Call",
    "Decision",
    "EarlyEvalError",
    "Monitor",
    "Policy",
    "Run",
    "Source",
    "Step",
    "Sweep",
    "Watch",
    "load_policy",
]

# Imported on first use, because the launcher loads this package into every interpreter it starts.
_MODULES = {
    "adapter": ("Adapter", "Source"),
    "errors": ("EarlyEvalError",),
    "live.monitor": ("Monitor",),
    "live.sweep": ("Sweep",),
    "live.watch": ("Decision", "Watch"),
    "policy.load": ("load_policy",),
    "policy.policy": ("Policy",),
    "schema": ("Call", "Run", "Step"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
