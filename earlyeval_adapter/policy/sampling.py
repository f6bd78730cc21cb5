"""Which runs finish under a `spend`: Neyman allocation, which minimises the score's variance."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

import numpy as np

from earlyeval_adapter.protocols import POPULATION, Belief, Floats
from earlyeval_adapter.records import Draw, RunRecord
from earlyeval_adapter.schema import task_key
from earlyeval_adapter.text import digest

# These three were chosen on the results tables of docs/results.md.
#: No run's chance of finishing is below this share of the spend.
_FLOOR = 0.2
#: An overspend is paid back over the runs still to come, and this many more.
_CUSHION = 50
#: Paying back moves the spend of those runs by at most this factor.
_LEEWAY = 1.5
#: A job that is heading for a score this near to 0 or 1 needs less, and spends less. By judgement.
_PLAIN = 0.05
#: The most runs between two plans. A plan costs as much as several draws.
_REPLAN = 12
_SCALES = np.geomspace(0.02, 30, 24)


def uniform(salt: int, run: RunRecord, attempt: int | None = None) -> float:
    """A number from 0 to 1 that is the same whenever this attempt at this task is drawn."""
    return int(digest([salt, task_key(run.task), attempt or run.attempt])[:12], 16) / 16**12


class Sampler:
    """All that it knows comes from `count`, so processes that share a ledger share a spend."""

    def __init__(self, spend: float, salt: int, planned: Sequence[str] = ()) -> None:
        """`planned` has the task of each run of the job, if the host says."""
        #: It may be changed in mid-job.
        self.spend = spend
        self._salt = salt
        self._planned = Counter(map(task_key, planned))
        self._sample = list(self._planned)[:: len(self._planned) // POPULATION + 1]
        self._size = len(planned)
        #: For each task, its runs that are drawn or over, and the sum of their chances to finish.
        self._drawn: Counter[str] = Counter()
        self._position: dict[str, float] = defaultdict(float)
        self._runs = self._news = 0
        #: Expected cost of those runs: in full, and as paid for.
        self._full = self._paid = 0.0
        #: For each unit, sums over the runs that finished. `_overspend` explains them.
        self._real: dict[str, Floats] = defaultdict(lambda: np.zeros((2, 3)))
        self._plan = (math.nan, 0.0, 0.5)

    def count(self, run: RunRecord, sign: int) -> None:
        """Add a version of a record to the totals, or with -1 take it out."""
        if not (run.draw or run.ended):
            return
        draw, task, expected = run.draw, task_key(run.task), sign * run.expected_cost
        chance = draw.finish_chance if draw else 1.0
        sunk = draw.step / (draw.step + draw.remaining) if draw and draw.step else 0.0
        paid = sunk + (1 - sunk) * chance
        self._runs += sign
        self._news += sign * (1 + (run.evidence is not None))
        self._drawn[task] += sign
        self._position[task] += sign * chance
        self._full += expected
        self._paid += paid * expected
        if run.ended and not run.stopped and (price := run.usage.price):
            amounts = np.array([[sign * price[1]], [expected]])
            self._real[price[0]] += amounts * (1, paid / chance, 1 / chance)

    def draw(self, run: RunRecord, step: int, chance: float, belief: Belief) -> Draw:
        """Each task has one random number, and its attempts take their turns around a circle.

        So five attempts with a chance of a half finish two or three times, never none or all. An
        attempt's fate then tells of the next one's, and for the recorded chance to stay true,
        neither of an attempt's chances may depend on the outcomes of its own task.
        """
        if self._plan[0] != self.spend or self._news >= min(1 + self._runs // 8, _REPLAN):
            self._plan, self._news = (self.spend, *self._scale(step, belief)), 0
        _, scale, typical = self._plan
        odds = chance / (1 - chance) * belief.forecast(run.task).fresh_odds
        chance = odds / (1 + odds)
        if run.task_status == "changed":
            chance = (chance + typical) / 2
        need = math.sqrt(chance * (1 - chance) / run.expected_cost)
        finish_chance = min(max(scale * need, _FLOOR * self.spend), 1) if self.spend < 1 else 1.0
        turn = (uniform(self._salt, run, 1) - self._position[task_key(run.task)]) % 1
        finished = turn < finish_chance or finish_chance == 1
        return Draw(step=step, chance=chance, finish_chance=finish_chance, finished=finished)

    def _scale(self, step: int, belief: Belief) -> tuple[float, float]:
        """What a run's need is multiplied by so as to meet the spend, and the mean chance."""
        left = max(self._size - self._runs, 0)
        if left:
            parts = [belief.population(step, self._sample)]
            weights = np.array([self._planned[t] - self._drawn[t] for t in self._sample], float)
            weights = weights.clip(0.01)
        else:
            # The runs to come are taken to be like those so far, and at first like the model's.
            seen = list(islice(reversed(self._drawn), POPULATION))
            parts = [belief.population(step, tasks) for tasks in ([(), seen] if seen else [()])]
            known = len(parts[0].chances)
            weights = np.repeat([_CUSHION / 10 / known, 1], [known, len(seen)])
        chances, costs, remaining = np.hstack([(p.chances, p.costs, p.remaining) for p in parts])
        weights = weights / weights.sum()
        typical, cost = float(weights @ chances), float(weights @ costs)

        spend, horizon = self.spend, (left or self._runs / 4) + _CUSHION
        share = spend - self._overspend() / (horizon * cost)
        share = min(max(share, spend / _LEEWAY), spend * _LEEWAY, (1 + spend) / 2)
        if (plain := typical * (1 - typical) / (_PLAIN * (1 - _PLAIN))) < 1:
            share = min(share, spend) * plain
        needs = np.sqrt(chances * (1 - chances) / costs)
        skipped = 1 - np.outer(_SCALES, needs).clip(_FLOOR * spend, 1)
        paid = 1 - skipped @ (weights * costs * remaining / (step + remaining)) / cost
        return float(np.interp(share, paid, _SCALES)), typical

    def _overspend(self) -> float:
        """In typical runs. A run that finished corrects the expected cost of all it stands for."""
        over = self._paid - self.spend * self._full
        for real, expected in self._real.values():
            if min(real[0], expected[0]) > 1e-9:
                _, paid, full = real * (expected[0] / real[0]) - expected
                over += float(paid - self.spend * full)
        return over
