"""The one judge of a run. It does no I/O: live adds a transaction to it, and replay a clock."""

from __future__ import annotations

import math
from collections import deque
from typing import Generic

import numpy as np
from attrs import evolve, frozen

from earlyeval_adapter.policy.sampling import uniform
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.protocols import Features, Floats, Reader, Scores
from earlyeval_adapter.records import Draw, Hold, RunRecord, Verdict

#: Runs that start together would all be judged on no outcomes. So a run in flight takes a new
#: forecast when the job's outcomes have grown by this factor, until the job has `_SETTLED` of them.
#: Neither was tuned: they keep new forecasts, which cost a read of the ledger, few.
_GROWTH = 1.25
_SETTLED = 100


@frozen
class _Crossing:
    """A step at which a head is past the policy's line."""

    step: int
    head: Verdict
    chance: float
    remaining: float


class Judge(Generic[Features]):
    """Call `start` once. Then `read` the steps, and call `decide` at each one that is `due`."""

    def __init__(
        self, state: SweepState[Features], task: str, max_risk_per_step: float | None = None
    ) -> None:
        """`max_risk_per_step` takes the place of the line that the budget would set."""
        self._state = state
        self._policy = state.policy
        self._task = task
        self._fixed_line = max_risk_per_step
        self._readings: Floats = np.empty((0, 1))
        self._before = self._blank = 0
        #: The success and failure scores after each step that has been read.
        self.scores: list[tuple[float, float]] = []
        self._forecast()

    def start(self, run: RunRecord, *, steps: bool = True) -> RunRecord:
        """The record with its forecast, and any draw before its start.

        `steps` is false for a run whose steps will not be seen, so that it is now or never.
        """
        policy, forecast = self._policy, self.forecast
        hold = run.hold or self._hold(run, steps)
        run = evolve(run, chance=forecast.chance, expected_cost=forecast.cost, hold=hold)
        if steps and policy.min_step:
            return run
        chance = np.array([forecast.chance])
        self._find_crossings(Scores(chance, 1 - chance, np.array([forecast.steps])), 0)
        self._streak = 0
        return self._drawn(run, 0)

    def read(self, readings: Floats, *, blank: int = 0) -> None:
        """Take in the heads' readings of the next steps.

        The run's first `blank` steps were empty. That may be a broken translation, and history
        alone is no judge of a run that is under way, so they are never flagged.
        """
        self._readings, self._before, self._blank = readings, len(self.scores), blank
        self._score(self._before)

    def due(self, run: RunRecord, after: int) -> int | None:
        """The next step after `after` at which `decide` may change the record, if there is one."""
        if run.draw:
            return None
        if self._state.sampler:
            return max(after + 1, self._policy.min_step) if self._policy.min_step else None
        if self._next_forecast is not None:
            return after + 1
        return next((found.step for found in self._crossings if found.step > after), None)

    def decide(self, run: RunRecord, step: int) -> RunRecord:
        """The record after `step`, which must not be the run's last. Safe to repeat."""
        if run.draw or run.outcome is not None:
            return run
        state = self._state
        if self._next_forecast is not None and state.outcomes >= self._next_forecast:
            self._forecast()
            self._score(step - 1)
        if run.hold == "warmup" and not state.warming_up:
            run = evolve(run, hold=None)
        return self._drawn(run, step)

    def drivers(self, reader: Reader[Features], row: int, verdict: Verdict) -> dict[str, float]:
        """What drove a flag at that row of the reader's last block, in log-odds, largest first."""
        odds = math.log(self.forecast.chance / (1 - self.forecast.chance))
        drivers = reader.drivers(row, verdict) if row >= 0 else {}
        if (history := odds if verdict == "success" else -odds) > 0:
            drivers["task_history"] = history
        return dict(sorted(drivers.items(), key=lambda item: -item[1]))

    def _forecast(self) -> None:
        state, warmup = self._state, self._policy.warmup
        self.forecast = state.belief.forecast(self._task)
        line = self._fixed_line
        self._line = state.budget.max_risk_per_step(state.belief) if line is None else line
        self._crossings: deque[_Crossing] = deque()
        self._last: tuple[int, Verdict] | None = None
        self._streak = 0
        seen = state.outcomes
        #: At how many outcomes to take another forecast.
        self._next_forecast: float | None = None
        if seen < max(warmup, _SETTLED):
            self._next_forecast = warmup if seen < warmup else max(seen * _GROWTH, seen + 1)

    def _hold(self, run: RunRecord, steps: bool) -> Hold | None:
        policy = self._policy
        if not steps and policy.min_step and policy.no_steps == "finish":
            return "no-steps"
        if not policy.spend and run.task_status != "known" and policy.unknown_tasks == "finish":
            return "unknown-task"
        return "warmup" if self._state.warming_up else None

    def _score(self, before: int) -> None:
        """Score the steps that follow the first `before`, on the present forecast."""
        readings = self._readings[before - self._before :]
        scores = self._state.predictor.scores(self.forecast, readings, before)
        self.scores[before:] = zip(scores.success.tolist(), scores.failure.tolist(), strict=True)
        self._crossings.clear()
        self._find_crossings(scores, before + 1)

    def _find_crossings(self, scores: Scores, first: int) -> None:
        policy = self._policy
        if policy.spend:
            return
        success = self._margins("success", scores.success, scores.remaining)
        failure = self._margins("failure", scores.failure, scores.remaining)
        for row in np.flatnonzero((success >= 0) | (failure >= 0)).tolist():
            step, both = first + row, success[row] >= 0 and failure[row] >= 0
            if 0 < step < policy.min_step or (both and policy.dual_hit == "abstain"):
                continue
            head: Verdict = "success" if success[row] > failure[row] else "failure"
            self._streak = self._streak + 1 if self._last == (step - 1, head) else 1
            self._last = (step, head)
            if step == 0 or (self._streak >= policy.consecutive and step > self._blank):
                chance = scores.success[row] if head == "success" else 1 - scores.failure[row]
                remaining = float(scores.remaining[row])
                self._crossings.append(_Crossing(step, head, float(chance), remaining))

    def _margins(self, head: Verdict, scores: Floats, remaining: Floats) -> Floats:
        """How far each score is past the line. A hit is zero or more."""
        policy = self._policy
        # A better agent would show on an untried task, so a budget may not call it a failure.
        spared = head == "failure" and policy.budget and self.forecast.untried
        if head not in policy.heads or spared:
            return np.full(len(scores), -1.0)
        if (threshold := policy.threshold(head)) is not None:
            return scores - threshold
        # However many steps it would save, no flag may be riskier than the breaker allows.
        return scores - 1 + np.minimum(self._line * remaining, policy.max_stop_error)

    def _drawn(self, run: RunRecord, step: int) -> RunRecord:
        draw = self._sample(run, step) if self._state.sampler else self._flag(run, step)
        if draw is None:
            return run
        state = self._state
        hold = run.hold or ("breaker" if state.budget.check_breaker() else None)
        hold = hold or ("disabled" if state.disabled else None)
        if hold or not self._policy.enforce:
            draw = evolve(draw, hold=hold, finish_chance=1.0, finished=True)
        return evolve(run, draw=draw)

    def _sample(self, run: RunRecord, step: int) -> Draw | None:
        sampler, forecast = self._state.sampler, self.forecast
        if sampler is None or 0 < step < self._policy.min_step:
            return None
        chance = self.scores[step - 1][0] if step else forecast.chance
        if (baseline := self._state.baseline) and self._policy.spend:
            sampler.spend = baseline.spend(self._policy.spend)
        draw = sampler.draw(run, step, chance, self._state.belief)
        return evolve(draw, remaining=max(forecast.steps - step, 1))

    def _flag(self, run: RunRecord, step: int) -> Draw | None:
        while self._crossings and self._crossings[0].step < step:
            self._crossings.popleft()
        if not self._crossings or (found := self._crossings[0]).step != step:
            return None
        budget = self._state.budget
        finish_chance = budget.finish_chance(found.head)
        draw = Draw(
            step=step,
            chance=found.chance,
            finish_chance=finish_chance,
            finished=uniform(self._state.salt, run) >= 1 - finish_chance,
            head=found.head,
            remaining=found.remaining,
        )
        return draw if run.hold or budget.affords(draw.risk) else None
