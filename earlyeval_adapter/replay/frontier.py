"""Savings against errors as the line moves. Picked in hindsight, so no policy's promise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np
from attrs import evolve, frozen

from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import Conditions, Played, simulate

#: Wrong per 100 at which frontiers are compared, and so measured most finely.
LEVELS = (1.0, 2.0)
_HALVINGS = 5


@frozen(order=True)
class Point:
    wrong_per_100: float
    #: Percent of all steps of all runs.
    steps_saved: float


def measure(played: Sequence[Played]) -> Point:
    labelled = sum(p.entry.run.resolved is not None for p in played)
    wrong = sum(p.mistaken for p in played if p.record.stopped)
    saved, steps = sum(p.saved for p in played), sum(p.entry.steps for p in played)
    return Point(100 * wrong / max(labelled, 1), 100 * saved / max(steps, 1))


def play(folds: Iterable[Fold], policy: Policy, conditions: Conditions) -> list[list[Played]]:
    """Each sweep under the policy as it is."""
    return [simulate(fold.entries, fold.model.predictor, policy, conditions) for fold in folds]


def best(points: Iterable[Point], level: float) -> float:
    """The most steps saved within `level` wrong per 100."""
    return max((p.steps_saved for p in points if p.wrong_per_100 <= level), default=0.0)


def frontier(
    folds: Sequence[Fold], policy: Policy, conditions: Conditions, levels: Sequence[float] = LEVELS
) -> list[Point]:
    """Move the policy's threshold, with every flag enforced and no cap on risk."""
    policy = evolve(policy, enforce=1.0, max_stop_error=0.499)

    def at(risk: float) -> Point:
        if policy.budget is None:
            moved = evolve(policy, success_threshold=1 - risk, failure_threshold=1 - risk)
        else:
            moved = evolve(policy, budget=100.0)
        sweeps = (simulate(f.entries, f.model.predictor, moved, conditions, risk) for f in folds)
        return measure([played for sweep in sweeps for played in sweep])

    return _trace(at, levels) if policy.heads else [Point(0.0, 0.0)]


def step_cap(folds: Sequence[Fold]) -> list[Point]:
    """The baseline with no model: fail every run that is not done after N steps, for each N."""
    entries = [entry for fold in folds for entry in fold.entries]
    steps = np.array([entry.steps for entry in entries])
    passed = np.array([entry.run.resolved is True for entry in entries])
    labelled = max(sum(entry.run.resolved is not None for entry in entries), 1)
    return sorted(
        Point(
            100 * int((passed & (steps > cap)).sum()) / labelled,
            100 * int(np.maximum(steps - cap, 0).sum()) / max(int(steps.sum()), 1),
        )
        for cap in np.unique(steps)
    )


def _trace(at: Callable[[float], Point], levels: Sequence[float]) -> list[Point]:
    """Loosen the line until it is well past the levels, then halve the gaps that span one."""
    points: dict[float, Point] = {}
    for risk in (0.49 / 2**power for power in range(14, -1, -1)):
        points[risk] = at(risk)
        if points[risk].wrong_per_100 > 2.5 * max(levels):
            break
    for level in list(levels) * _HALVINGS:
        for low, high in pairwise(sorted(points)):
            if points[low].wrong_per_100 <= level < points[high].wrong_per_100:
                points[math.sqrt(low * high)] = at(math.sqrt(low * high))
    return sorted(set(points.values()))
