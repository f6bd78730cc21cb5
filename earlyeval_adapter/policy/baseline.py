"""Lowers a job's spend as its gap to a baseline becomes plain.

Runs are paired by task and attempt, and their credits are subtracted. This decides nothing: the
score stays unbiased at any spend, and `earlyeval compare` judges the gap when the job is over.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.schema import task_key

# These were chosen on the results tables, with benchmarks/comparisons.py.
#: The spend falls between these gaps, in standard errors. Thin sampling adds noise, so if the gap
#: is in doubt again the spend returns, in time for `earlyeval compare`, which asks for about 2.
_DOUBTFUL, _PLAIN = 1.5, 2.2
_LOW_SPEND = 0.17
#: Imagined wins and losses, so that the first few runs cannot make a gap plain.
_PRIOR = 2.0


class Baseline:
    def __init__(self, records: Iterable[RunRecord]) -> None:
        self._unpaired = {_key(run): run for run in records if _settled(run)}
        self._waiting: dict[int, RunRecord] = {}
        self._by_task: dict[str, float] = defaultdict(float)
        #: The sum of the differences, and of the squares of each task's.
        self._sum, self._squares = 0.0, _PRIOR

    def update(self, run: RunRecord) -> None:
        """Take in a record of the new job, or a new version of one."""
        if _key(run) in self._unpaired and not run.set_aside:
            self._waiting[run.id] = run
        else:
            self._waiting.pop(run.id, None)

    def spend(self, full: float) -> float:
        # Runs count in start order, because skips and quick failures are the first to be over.
        for id in takewhile(lambda id: _settled(self._waiting[id]), sorted(self._waiting)):
            run = self._waiting.pop(id)
            if old := self._unpaired.pop(_key(run), None):
                self._add(old, run)
        gap = abs(self._sum) / math.sqrt(self._squares)
        plainness = min(max((gap - _DOUBTFUL) / (_PLAIN - _DOUBTFUL), 0), 1)
        return full - plainness * max(full - _LOW_SPEND, 0)

    def _add(self, old: RunRecord, new: RunRecord) -> None:
        (a, a_weight), (b, b_weight) = _credit(old), _credit(new)
        gain, task = b * a_weight - a * b_weight, task_key(new.task)
        self._squares += gain * (gain + 2 * self._by_task[task])
        self._by_task[task] += gain
        self._sum += gain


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
