"""How many flags a job can afford, how many of them it may stop, and the breaker on its audits.

The score is unbiased at any chance q of finishing, but a wrong flag adds 1 / q - 1 to its variance.
When an agent breaks or recovers, all flags of one verdict go wrong at once, and no model can know
before an outcome shows it. So q rises with the doubt on a verdict: the stops and surprises since
a run last bore it out.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Sequence

import numpy as np

from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.protocols import Belief
from earlyeval_adapter.records import VERDICTS, RunRecord, Verdict

#: The share of flags that the shipped policies stop in full use. A policy that enforces fewer is
#: charged the same, so that shadow and canary flag the runs that full use would.
_FULL_USE = 0.9
#: By Ville's inequality, evidence reaches this in at most 1 job of 20 whose flags are sound.
TRIP = 20.0
#: The breaker's alternatives, as multiples of the allowed share of wrong flags.
_MULTIPLES = (1.5, 2, 4, 8)
# These were chosen with benchmarks/verdicts.py, to hold the mean error under 2 points.
#: With no doubt, the odds of a stop are the square of the job's size in units of this many runs.
#: A smaller job counts as one unit, since a single run is already 2 points of its score.
_UNIT = 50
#: Doubt is counted in stops. A wholly unexpected outcome adds this much, until it is cleared.
_SURPRISE = 6
#: This much is added for good by a wrong audit, and by an upset: an outcome so far from its
#: forecast that the belief may have swung on it, as it does to "broken" in an outage.
_LASTING, _UPSET = 2, 0.85


def likelihood_ratio(wrong: int, audits: int, level: float, multiples: Sequence[float]) -> float:
    """An e-process: the mean likelihood ratio of these multiples of `level` against `level`."""
    logs = [
        wrong * math.log(c) + (audits - wrong) * math.log((1 - c * level) / (1 - level))
        for c in multiples
    ]
    return sum(math.exp(min(log, 700)) for log in logs) / len(logs)


def evidence(wrong: int, audits: int, level: float) -> float:
    """That the rate of error is above `level`."""
    worse = [c for c in _MULTIPLES if c * level < 1] or [(1 + level) / (2 * level)]
    return likelihood_ratio(wrong, audits, level, worse)


class Budget:
    def __init__(self, policy: Policy, planned: int = 0) -> None:
        self._policy = policy
        self._planned = planned
        #: Expected wrong flags per 100 runs. None under fixed thresholds.
        self._allowed = policy.budget and policy.budget / max(policy.enforce, _FULL_USE)
        self._runs = 0
        self._risk_spent = self._risk_audited = 0.0
        self._audits: Counter[Verdict] = Counter()
        self._wrong: Counter[Verdict] = Counter()
        #: The ids of the latest run to start, and of the latest that ended as each verdict says.
        self._latest = 0
        self._borne_out: Counter[Verdict] = Counter()
        #: For each unit of doubt, in order, the id after which a run must start to clear it.
        self._doubts: dict[Verdict, list[int]] = {verdict: [] for verdict in VERDICTS}
        self._upsets: Counter[Verdict] = Counter()
        self._noted: set[int] = set()
        #: Why the breaker tripped. It stays tripped.
        self.tripped = ""

    def count(self, run: RunRecord, sign: int) -> None:
        """Add a version of a record to the totals, or with -1 take it out."""
        self._runs += sign
        if sign > 0:
            self._note(run)
        if (flag := run.flag) is None or run.hold:
            return
        self._risk_spent += sign * flag.risk
        if run.evidence is not None:
            self._risk_audited += sign * flag.risk
            self._wrong[flag.verdict] += sign * run.wrong
        # Audits in flight count as right, because which end first can depend on their outcome.
        if run.evidence is not None or not run.over:
            self._audits[flag.verdict] += sign

    def max_risk_per_step(self, belief: Belief) -> float:
        """The line at which this agent would spend the budget on its cheapest stops."""
        if not (self._allowed and self._policy.heads):
            return 0.0
        # Tuned on the corpus: budget left unused so far is made up at twice its rate.
        unused = max(0.0, self._allowed - 100 * self._spent() / max(self._runs, 1))
        allowed, heads = self._allowed + 2 * unused, self._policy.heads
        tasks = belief.population(self._policy.min_step)
        if tasks.errors:
            lines, wrong = tasks.errors[heads]
            return float(lines[wrong <= allowed].max(initial=0))
        risks = np.minimum(
            1 - tasks.chances if "success" in heads else 1,
            tasks.chances if "failure" in heads else 1,
        )
        prices = risks / tasks.remaining
        order = prices.argsort()
        return float(np.interp(allowed / 100 * len(risks), risks[order].cumsum(), prices[order]))

    def affords(self, risk: float) -> bool:
        return self._allowed is None or self._spent(risk) <= self._allowed / 100 * self._runs

    def finish_chance(self, verdict: Verdict) -> float:
        least = 1 - self._policy.enforce
        if self._allowed is None or not least:
            return least
        odds = (max(self._planned, self._runs, _UNIT) / _UNIT) ** 2
        doubts = self._doubts[verdict]
        doubt: float = len(doubts) - bisect_left(doubts, self._borne_out[verdict])
        doubt += _LASTING * (self._wrong[verdict] + self._upsets[verdict])
        # A doubtful stop may add 1 to the variance, and the score can bear about `odds` of that.
        doubt = 1 + doubt * (1 + (doubt / odds) ** 2)
        return max(least, doubt / (doubt + odds))

    def check_breaker(self) -> str:
        level = self._policy.max_stop_error
        for verdict in () if self.tripped else VERDICTS:
            wrong, audits = self._wrong[verdict], self._audits[verdict]
            if wrong and evidence(wrong, audits, level) >= TRIP:
                self.tripped = (
                    f"{wrong} of {audits} audited {verdict} flags were wrong, "
                    f"where at most {level:.0%} may be"
                )
        return self.tripped

    def _note(self, run: RunRecord) -> None:
        self._latest = max(self._latest, run.id)
        if run.id in self._noted:
            return
        if run.flag and run.stopped:
            # Runs already in flight cannot clear it: they may be from before the change.
            self._noted.add(run.id)
            insort(self._doubts[run.flag.verdict], self._latest)
        elif run.outcome is not None:
            self._noted.add(run.id)
            seen, other = VERDICTS if run.outcome else VERDICTS[::-1]
            surprise = abs(run.outcome - (run.chance or 0.5))
            # An error that the host counts as a failure is a surprise, but bears nothing out.
            if not run.error:
                self._borne_out[seen] = max(self._borne_out[seen], run.id)
                self._upsets[seen] += surprise > _UPSET
            for _ in range(round(_SURPRISE * surprise)):
                insort(self._doubts[other], run.id)

    def _spent(self, more: float = 0.0) -> float:
        # Where audits find more errors than the model expected, all its risks are too low.
        scale = max(1.0, (self._wrong.total() + 1) / (self._risk_audited + 1))
        return scale * (self._risk_spent + more)
