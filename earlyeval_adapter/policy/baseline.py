"""Whether a job plainly differs from its baseline, so that the rest of it can be sampled thinly.

Runs are paired by task and attempt, and their credits are subtracted. For one agent the differences
are symmetric about 0, so with S their sum and V the sum of their squares, exp(bS - b²V/2) is an
e-process for any bet b (de la Peña). It may be looked at after every run.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from earlyeval_adapter.policy.budget import TRIP
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.schema import task_key

#: The best bet is the gap over the variance of a difference: 0.35 for 15 points at half the cost.
_BETS = (-0.7, -0.35, 0.35, 0.7)
#: The spend while the answer is plain. It is the sampler's least chance of finishing.
LOW_SPEND = 0.1
#: Thin sampling adds noise. Below this many standard errors the full spend returns, so that
#: `earlyeval compare`, which asks for about 2, still finds the gap at the end.
_STILL_PLAIN = 2.3


class BaselineTest:
    def __init__(self, baseline: Iterable[RunRecord]) -> None:
        self._baseline = {_key(run): run for run in baseline if _settled(run)}
        self._waiting: dict[int, RunRecord] = {}
        self._counted: set[int] = set()
        self._by_task: dict[str, float] = defaultdict(float)
        self._sum = self._squares = self._task_squares = 0.0
        self._rejected = False

    @property
    def plain(self) -> bool:
        return self._rejected and self._sum**2 >= _STILL_PLAIN**2 * self._task_squares

    def update(self, run: RunRecord) -> None:
        """Runs count in start order, because skips and quick failures are the first to be over."""
        if run.id not in self._counted:
            self._waiting[run.id] = run
        while self._waiting:
            oldest = next(iter(self._waiting.values()))
            if not (oldest.set_aside or _settled(oldest)):
                return
            self._counted.add(self._waiting.pop(oldest.id).id)
            if not oldest.set_aside and (old := self._baseline.pop(_key(oldest), None)):
                self._add(old, oldest)

    def _add(self, old: RunRecord, new: RunRecord) -> None:
        (a, a_weight), (b, b_weight) = _credit(old), _credit(new)
        gain, task = b * a_weight - a * b_weight, task_key(new.task)
        self._task_squares += gain * (gain + 2 * self._by_task[task])
        self._by_task[task] += gain
        self._sum += gain
        self._squares += gain**2
        logs = (bet * self._sum - bet**2 * self._squares / 2 for bet in _BETS)
        self._rejected = self._rejected or sum(map(math.exp, logs)) >= TRIP * len(_BETS)


def _key(run: RunRecord) -> tuple[str, int]:
    return task_key(run.task), run.attempt


def _settled(run: RunRecord) -> bool:
    return run.stopped or run.error or run.outcome is not None


def _credit(run: RunRecord) -> tuple[float, float]:
    """Its credit and its weight, as in `report.estimate`, with every error left out."""
    p, q = (run.draw.chance, run.draw.finish_chance) if run.draw else (0, 1)
    if run.stopped:
        return p, 1
    return p + (bool(run.evidence) - p) / q, 1 - run.error / q
