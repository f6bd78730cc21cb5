"""The rules across a sweep: warm-up, budget, audits and the breaker. Replay and live share them."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from earlyeval_adapter.ledger.records import Flag, RunRecord
from earlyeval_adapter.policy import breaker
from earlyeval_adapter.policy.policy import VERDICTS, Policy
from earlyeval_adapter.text import digest

if TYPE_CHECKING:
    from earlyeval_adapter.models.base import Predictor
    from earlyeval_adapter.policy.rules import Crossing

#: The budget is for wrong stops, and in full use this share of flags are stops. A policy that
#: enforces fewer is charged the same, so that shadow and canary flag what full use would.
_FULL_USE = 0.9


class SweepState:
    """Running totals of one sweep's records, and the model's belief about its agent."""

    def __init__(self, policy: Policy, predictor: Predictor) -> None:
        self.policy = policy
        self._predictor = predictor
        #: Expected wrong flags per 100 runs.
        self._budget = policy.budget and policy.budget / max(policy.enforce, _FULL_USE)
        self._records: dict[int, RunRecord] = {}
        self.belief = predictor.belief()
        self.runs = self.ended = self.outcomes = 0
        self._risk_spent = self._risk_audited = 0.0
        self._audits: Counter[str] = Counter()
        self._wrong: Counter[str] = Counter()
        #: Why the breaker tripped. It stays tripped.
        self.tripped = ""

    def update(self, record: RunRecord) -> None:
        """Take in a new record, or a new version of one."""
        old = self._records.get(record.id)
        self._records[record.id] = record
        if old:
            self._count(old, -1)
        self._count(record, 1)
        if old and old.ended and (record.set_aside or old.outcome not in (None, record.outcome)):
            self.belief = self._predictor.belief()  # a belief cannot unlearn
            for kept in self._records.values():
                self._teach(kept)
        elif not old or (old.ended, old.outcome) != (record.ended, record.outcome):
            self._teach(record)

    def hold(self, known: bool) -> str:
        """Why a run that starts now must finish, if it must."""
        if not known and self.policy.unknown_tasks == "finish":
            return "unknown-task"
        return "warmup" if self.outcomes < self.policy.warmup else ""

    def price(self) -> float:
        """The most risk to take for each step saved, on what is known now."""
        if not self._budget:
            return 0.0
        # What is unspent so far is spread over the next half as many runs.
        unspent = max(0.0, self._budget - 100 * self._spent() / max(self.runs, 1))
        return self.belief.price(self._budget + 2 * unspent, self.policy.heads)

    def flag(self, run: RunRecord, crossing: Crossing, *, disabled: bool = False) -> Flag | None:
        """What becomes of a crossing. None if the budget cannot pay for it yet."""
        if not run.hold and not self._affords(crossing.risk):
            return None
        action = run.hold or ("breaker" if self.check_breaker() else "disabled" if disabled else "")
        finish_chance = 1.0
        if not action:
            finish_chance = 1 - self.policy.enforce
            draw = int(digest([self.policy.salt, run.task, run.attempt])[:12], 16) / 16**12
            action = "stop" if draw < self.policy.enforce else "audit"
        return Flag(
            step=crossing.step,
            verdict=crossing.verdict,
            risk=crossing.risk,
            remaining=crossing.remaining,
            action=action,
            finish_chance=finish_chance,
        )

    def check_breaker(self) -> str:
        level = self.policy.max_stop_error
        for verdict in VERDICTS:
            wrong, audits = self._wrong[verdict], self._audits[verdict]
            if (
                wrong
                and not self.tripped
                and breaker.evidence(wrong, audits, level) >= breaker.TRIP
            ):
                self.tripped = (
                    f"{wrong} of {audits} audited {verdict} flags were wrong, "
                    f"where at most {level:.0%} may be"
                )
        return self.tripped

    def _affords(self, risk: float) -> bool:
        return self._budget is None or self._spent(risk) <= self._budget / 100 * self.runs

    def _spent(self, more: float = 0.0) -> float:
        # Where audits find more errors than the model expected, all its risks are too low.
        scale = max(1.0, (self._wrong.total() + 1) / (self._risk_audited + 1))
        return scale * (self._risk_spent + more)

    def _teach(self, record: RunRecord) -> None:
        if record.ended and not record.set_aside:
            self.belief.observe(record)

    def _count(self, record: RunRecord, sign: int) -> None:
        if record.set_aside:
            return
        self.runs += sign
        self.ended += sign * record.ended
        self.outcomes += sign * (record.outcome is not None)
        flag = record.flag
        if flag is None or record.hold:
            return
        self._risk_spent += sign * flag.risk
        if record.outcome is not None:
            self._risk_audited += sign * flag.risk
            self._wrong[flag.verdict] += sign * record.wrong
        # Audits in flight count as right: which end first can depend on their outcome.
        if record.outcome is not None or not record.ended:
            self._audits[flag.verdict] += sign
