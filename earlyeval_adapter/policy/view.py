"""What one run is judged on: the sweep as it stood when the run last looked.

Runs that start together would otherwise all be judged on no outcomes, and held in warm-up to their
end. So while a sweep is young, a run in flight looks again each time that it has learned much more.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from earlyeval_adapter.policy.rules import Trigger

if TYPE_CHECKING:
    from earlyeval_adapter.policy.state import SweepState

#: A run looks again when the sweep has this many times the outcomes that it last saw.
_GROWTH = 1.25
#: With this many outcomes, those that arrive during one run change little.
_SETTLED = 100


class View:
    def __init__(self, state: SweepState, task: str, price: float | None = None) -> None:
        """A `price` takes the place of the one that the budget would set."""
        self.outlook = state.belief.outlook(task)
        self.trigger = Trigger(state.policy, state.price() if price is None else price)
        seen, warmup = state.outcomes, state.policy.warmup
        #: The run need not look again.
        self.final = seen >= max(warmup, _SETTLED)
        self._due = warmup if seen < warmup else max(seen * _GROWTH, seen + 1)

    def outdated(self, state: SweepState) -> bool:
        """Never before warm-up is over."""
        return not self.final and state.outcomes >= self._due
