"""The rules within one run: which steps cross the policy's line, and in which direction."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from earlyeval_adapter.policy.policy import Policy


@frozen
class Scores:
    """A model's view of some consecutive steps of one run, an entry a step."""

    success: NDArray[np.float64]
    failure: NDArray[np.float64]
    #: Steps that a stop is expected to save. All ones from a model that does not estimate it.
    remaining: NDArray[np.float64]
    #: The part of the log-odds of success that was known before the run began.
    history: float = 0.0
    #: History is no guide to this agent on this task yet, so no budget should buy a failure.
    untried: bool = False

    def of(self, verdict: str) -> NDArray[np.float64]:
        return self.success if verdict == "success" else self.failure

    def after(self, earlier: Scores, steps: int) -> Scores:
        """These scores, preceded by the first `steps` of `earlier`."""
        return evolve(
            self,
            success=np.append(earlier.success[:steps], self.success),
            failure=np.append(earlier.failure[:steps], self.failure),
            remaining=np.append(earlier.remaining[:steps], self.remaining),
        )


@frozen
class Crossing:
    #: Steps completed.
    step: int
    verdict: str
    #: The model's chance that the verdict is wrong.
    risk: float
    remaining: float


class Trigger:
    """Finds one run's crossings, in scores that arrive in batches of any size."""

    def __init__(self, policy: Policy, price: float) -> None:
        """Under a budget, `price` is the most risk to take for each step saved."""
        self._policy = policy
        self._price = price
        self._last = (0, "")
        self._streak = 0

    def crossings(self, scores: Scores, before: int) -> Iterator[Crossing]:
        """`before` is the number of steps that came before these scores."""
        policy = self._policy
        success, failure = self._margins("success", scores), self._margins("failure", scores)
        for row in np.flatnonzero((success >= 0) | (failure >= 0)).tolist():
            step = before + row + 1
            both = success[row] >= 0 and failure[row] >= 0
            if step < policy.min_step or (both and policy.dual_hit == "abstain"):
                continue
            verdict = "success" if success[row] > failure[row] else "failure"
            self._streak = self._streak + 1 if self._last == (step - 1, verdict) else 1
            self._last = (step, verdict)
            if self._streak >= policy.consecutive:
                risk = 1 - float(scores.of(verdict)[row])
                yield Crossing(step, verdict, risk, float(scores.remaining[row]))

    def _margins(self, head: str, scores: Scores) -> NDArray[np.float64]:
        """How far each score is past its line. A hit is zero or more."""
        policy, score = self._policy, scores.of(head)
        if head not in policy.heads or (policy.budget and scores.untried and head == "failure"):
            return np.full(len(score), -1.0)
        if (threshold := policy.threshold(head)) is not None:
            return score - threshold
        # However long the run, a flag that is riskier than the breaker's level is no bargain.
        return score - 1 + np.minimum(self._price * scores.remaining, policy.max_stop_error)
