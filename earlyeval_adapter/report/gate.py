"""Whether a sweep's audits justify stopping more. Valid however often it is asked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import frozen

from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.policy import breaker
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.report.bounds import DELTA, anytime_upper, clean_audits_needed

#: Each decision's exit code, from the best to the worst. 2 is taken: it means bad input.
EXIT_CODES = {"promote": 0, "wait": 3, "roll back": 1}


@frozen(kw_only=True)
class Direction:
    verdict: str
    decision: str
    #: Flagged runs that finished and were graded, and how many of them proved the flag wrong.
    audits: int
    wrong: int
    #: Flagged runs left to finish that have no outcome yet.
    pending: int
    #: Stops whose half-done work passed.
    proven_wrong: int
    #: The most that the share of wrong flags can be, in percent.
    upper: float
    #: The fewest further outcomes that could lead to promotion.
    needed: int


@frozen(kw_only=True)
class Gate:
    decision: str
    #: The policy's `max_stop_error`, in percent.
    level: float
    directions: list[Direction]
    #: Flags that are no evidence: held ones, and those of an earlier model or policy.
    uncounted: int
    #: What the decision covers: fresh runs of this agent on these tasks, judged in this way.
    tasks: int
    agent: str
    model: str
    policy: str


def worst(decisions: Iterable[str]) -> str:
    return max(decisions, key=list(EXIT_CODES).index, default="wait")


def gate(sweep: SweepRecord, records: Sequence[RunRecord], heads: Sequence[str] = ()) -> Gate:
    """Judge the flags in these directions, by default those of the sweep's policy."""
    policy = Policy(**sweep.policy)
    heads = heads or policy.heads
    # Another model or policy flags other runs, and held flags are not of the kind that stop.
    runs = [r for r in records if (r.policy, r.model) == (policy.id, sweep.model) and not r.hold]
    directions = [
        _direction(verdict, runs, policy.max_stop_error, DELTA / len(heads)) for verdict in heads
    ]
    return Gate(
        decision="roll back" if sweep.tripped else worst(d.decision for d in directions),
        level=100 * policy.max_stop_error,
        directions=directions,
        uncounted=sum(bool(run.flag) for run in records) - sum(bool(run.flag) for run in runs),
        tasks=len({run.task for run in runs}),
        agent=sweep.agent,
        model=sweep.model,
        policy=policy.id,
    )


def _direction(verdict: str, runs: Sequence[RunRecord], level: float, delta: float) -> Direction:
    flagged = [run for run in runs if run.flag and run.flag.verdict == verdict]
    finishing = [run for run in flagged if not run.stopped]
    audits = sum(run.outcome is not None for run in finishing)
    wrong = sum(run.wrong for run in finishing)
    pending = len(finishing) - audits
    proven = sum(map(proven_wrong, flagged))

    # Which runs are graded first can depend on their outcome. So one that is not counts against
    # whichever decision is being weighed: as wrong for promotion, and as right for rolling back.
    upper = anytime_upper(wrong + pending, len(finishing), delta)
    evidence = max(
        breaker.evidence(wrong, len(finishing), level),
        breaker.evidence(wrong + proven, len(flagged), level),
    )
    if evidence >= breaker.TRIP:
        decision = "roll back"
    elif upper <= level and wrong + proven <= level * len(flagged):
        decision = "promote"
    else:
        decision = "wait"
    needed = max(clean_audits_needed(wrong, audits, level, delta), 1)
    return Direction(
        verdict=verdict,
        decision=decision,
        audits=audits,
        wrong=wrong,
        pending=pending,
        proven_wrong=proven,
        upper=100 * upper,
        needed=needed if decision == "wait" else 0,
    )


def proven_wrong(run: RunRecord) -> bool:
    """Stopped as a failure, and yet its half-done work passed. The reverse proves nothing."""
    return run.flag is not None and run.flag.verdict == "failure" and run.partial is True
