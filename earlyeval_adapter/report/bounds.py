"""Exact bounds on counts of errors. scipy loads slowly, so only a bound that needs it does."""

from __future__ import annotations

import math
from bisect import bisect_left

#: Every interval and bound is at 95%.
DELTA = 0.05


def clopper_pearson(wrong: int, total: int) -> float:
    """The one-sided upper bound on a rate. It holds for one look, at a sample fixed beforehand."""
    if wrong == total:
        return 1.0
    from scipy.special import betaincinv

    return float(betaincinv(wrong + 1, total - wrong, 1 - DELTA))


def anytime_upper(wrong: int, total: int, delta: float = DELTA) -> float:
    """The upper end of a confidence sequence for a rate. It holds at every look at once."""
    if wrong == total:
        return 1.0
    low, high = wrong / total, 1.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (low, middle) if _ruled_out(middle, wrong, total, delta) else (middle, high)
    return high


def clean_audits_needed(wrong: int, total: int, level: float, delta: float = DELTA) -> int:
    """How many more audits, none of them wrong, bring `anytime_upper` down to `level`."""
    totals = range(total, 2**62)
    return bisect_left(totals, True, key=lambda n: _ruled_out(level, wrong, n, delta))


def _ruled_out(rate: float, wrong: int, total: int, delta: float) -> bool:
    """The rate is too high: (n + 1) times the binomial chance of the data is at most `delta`."""
    ways = math.lgamma(total + 2) - math.lgamma(wrong + 1) - math.lgamma(total - wrong + 1)
    chance = wrong * math.log(rate) + (total - wrong) * math.log1p(-rate)
    return wrong < rate * total and ways + chance <= math.log(delta)


def wrong_stops(caught: int, stops: int, chance: float, delta: float = DELTA) -> tuple[int, int]:
    """The fewest and most wrong `stops`, when audits drawn with `chance` `caught` wrong flags.

    Of F wrong flags, the audits catch Binomial(F, chance). An F is kept unless it puts `caught`
    in one of the tails.
    """
    if not stops or not chance:
        return 0, stops
    from scipy.special import bdtr, bdtrc

    missed, tail = range(stops + 1), delta / 2
    fewest = bisect_left(missed, True, key=lambda n: bdtrc(caught - 1, caught + n, chance) > tail)
    too_many = bisect_left(missed, True, key=lambda n: bdtr(caught, caught + n, chance) <= tail)
    return min(fewest, stops), max(too_many - 1, 0)
