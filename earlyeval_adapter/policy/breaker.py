"""The alarm on wrong flags: an e-process, which stays valid however often it is looked at."""

from __future__ import annotations

import math

#: While at most `level` of flags are wrong, the evidence ever reaches this in 1 sweep of 20.
TRIP = 20.0
_MULTIPLES = (1.5, 2, 4, 8)


def evidence(wrong: int, audits: int, level: float) -> float:
    """The mean likelihood ratio of some worse rates of error against `level`."""
    logs = [
        wrong * math.log(c) + (audits - wrong) * math.log((1 - c * level) / (1 - level))
        for c in [c for c in _MULTIPLES if c * level < 1] or [(1 + level) / (2 * level)]
    ]
    return sum(math.exp(min(log, 700)) for log in logs) / len(logs)
