"""What a job's records add up to, for the judges of all its runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic

from earlyeval_adapter.policy.baseline import Baseline
from earlyeval_adapter.policy.budget import Budget
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.policy.sampling import Sampler
from earlyeval_adapter.protocols import Belief, Features, Predictor
from earlyeval_adapter.records import RunRecord

#: A belief cannot unlearn, so it is built again once this share of what it learned has been taken
#: back. That keeps the cost of a discard constant on average, however large the job.
_STALE_SHARE = 0.02


class SweepState(Generic[Features]):
    def __init__(
        self,
        policy: Policy,
        predictor: Predictor[Features],
        salt: int = 0,
        planned: Sequence[str] = (),
    ) -> None:
        """`planned` has the task of each run that the host means to make, if it said."""
        self.policy = policy
        self.predictor = predictor
        self.salt = salt
        self.budget = Budget(policy, len(planned))
        self.sampler = Sampler(policy.spend, salt, planned) if policy.spend else None
        #: Of a job that is run against another. Set it before the first `update`.
        self.baseline: Baseline | None = None
        #: The kill switch is on.
        self.disabled = False
        self.runs = self.ended = self.outcomes = 0
        self._records: dict[int, RunRecord] = {}
        self._belief = predictor.belief()
        self._stale = 0

    @property
    def belief(self) -> Belief:
        if self._stale > _STALE_SHARE * self.ended:
            self._belief, self._stale = self.predictor.belief(), 0
            for record in filter(_teaches, self._records.values()):
                self._belief.observe(record)
        return self._belief

    @property
    def warming_up(self) -> bool:
        return not self.sampler and self.outcomes < self.policy.warmup

    def update(self, record: RunRecord) -> None:
        """Take in a new record, or a new version of one."""
        old = self._records.get(record.id)
        self._records[record.id] = record
        if self.baseline:
            self.baseline.update(record)
        if old:
            self._count(old, -1)
        self._count(record, 1)
        if old and _teaches(old):
            if not _teaches(record) or old.outcome not in (None, record.outcome):
                self._stale += 1
                return
            if old.outcome == record.outcome:
                return
        if _teaches(record):
            self._belief.observe(record)

    def _count(self, record: RunRecord, sign: int) -> None:
        if record.set_aside:
            return
        self.runs += sign
        self.ended += sign * record.over
        self.outcomes += sign * (record.evidence is not None)
        (self.sampler or self.budget).count(record, sign)


def _teaches(record: RunRecord) -> bool:
    return record.ended and not (record.stopped or record.error or record.set_aside)
