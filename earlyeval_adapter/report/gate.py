"""Whether a series' audits justify stopping more. The answer holds however often it is asked."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

from attrs import frozen

from earlyeval_adapter.policy.budget import TRIP, evidence, likelihood_ratio
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.records import RunRecord, Verdict
from earlyeval_adapter.report.sweep import Report, proven_wrong
from earlyeval_adapter.text import plural

Advice = Literal["promote", "wait", "roll back"]
#: From the best to the worst. Exit code 2 means bad input.
EXIT_CODES: dict[Advice, int] = {"promote": 0, "wait": 3, "roll back": 1}
#: The better rates of error that promotion bets on, as multiples of the allowed one. Not tuned.
_MULTIPLES = (0.1, 0.3, 0.6)
#: An audit with no outcome after a day is taken to be lost.
_LOST_AFTER = 24 * 3600


@frozen(kw_only=True)
class Direction:
    verdict: Verdict
    decision: Advice
    #: Flagged runs that finished and were graded, and how many of them proved the flag wrong.
    audits: int
    wrong: int
    #: Audits of the latest job whose outcome is still to come.
    pending: int
    #: Stops whose half-done work passed.
    proven_wrong: int
    #: The most that the share of wrong flags can be, in percent, at 95%.
    upper: float
    #: The fewest further audits that could lead to promotion.
    needed: int


@frozen(kw_only=True)
class Gate:
    decision: Advice
    #: The policy's `max_stop_error`, in percent.
    level: float
    #: Empty under a policy that samples, which has nothing to promote.
    directions: list[Direction]
    #: Flags that are no evidence: held ones, errors, and those of another model or rule.
    uncounted: int
    #: The scope: fresh runs of these agents on these tasks, flagged in this way.
    jobs: int
    tasks: int
    agent: str
    model: str
    policy: str


def worst(decisions: Iterable[Advice]) -> Advice:
    return max(decisions, key=list(EXIT_CODES).index, default="promote")


def gate(series: Sequence[Report], heads: Sequence[Verdict] = ()) -> Gate:
    """Judge the flags in these directions, by default those of the last job's policy.

    Promotion needs every direction to pass, so each can be tested at the full 5%.
    """
    latest = series[-1].sweep
    policy = Policy(**latest.policy)
    every = [run for job in series for run in job.records]
    alike = [
        run
        for run in every
        if run.model == latest.model and (run.rule == policy.rule or run.policy == policy.id)
    ]
    flagged = [run for run in alike if run.flag and not (run.hold or run.error)]
    directions = [
        _direction(verdict, flagged, latest.id, policy.max_stop_error)
        for verdict in ([] if policy.spend else heads or policy.heads)
    ]
    ids = {run.sweep for run in alike} | {latest.id}
    jobs = [job.sweep for job in series if job.sweep.id in ids]
    return Gate(
        decision="roll back" if latest.tripped else worst(d.decision for d in directions),
        level=100 * policy.max_stop_error,
        directions=directions,
        uncounted=sum(run.flag is not None for run in every) - len(flagged),
        jobs=len(jobs),
        tasks=len({run.task for run in alike}),
        agent=", ".join(dict.fromkeys(job.agent for job in jobs if job.agent)),
        model=latest.model,
        policy=policy.id,
    )


def rules_out(rate: float, wrong: int, audits: int) -> bool:
    """The true rate is below `rate`: an e-process, wrong in at most 1 series of 20 at any look."""
    return likelihood_ratio(wrong, audits, rate, _MULTIPLES) >= TRIP


def _direction(verdict: Verdict, runs: Sequence[RunRecord], job: str, level: float) -> Direction:
    flagged = [run for run in runs if run.flag and run.flag.verdict == verdict]
    audits = sum(run.outcome is not None for run in flagged)
    wrong, proven = sum(run.wrong for run in flagged), sum(map(proven_wrong, flagged))
    waiting = [run for run in flagged if run.outcome is None and not run.stopped]
    pending = sum(run.sweep == job and time.time() - run.started < _LOST_AFTER for run in waiting)

    # Which runs are graded first can depend on their outcome. So a pending one counts against
    # whichever decision is being weighed: as wrong for promotion, and as right for rolling back.
    # The test may be stopped at any job's end, so one later wrong audit does not undo a promotion.
    looks = [(0, 0)]
    for _, own in groupby(flagged, key=lambda run: run.sweep):
        graded = [run.wrong for run in own if run.outcome is not None]
        looks.append((looks[-1][0] + sum(graded), looks[-1][1] + len(graded)))
    total = audits + pending
    looks[-1] = (wrong + pending, total)

    def below(rate: float) -> bool:
        return any(rules_out(rate, *look) for look in looks)

    decision: Advice = "wait"
    if max(evidence(wrong, total, level), evidence(wrong + proven, len(flagged), level)) >= TRIP:
        decision = "roll back"
    elif below(level) and wrong + proven <= level * len(flagged):
        decision = "promote"
    needed = bisect_left(range(2**31), True, key=lambda n: rules_out(level, wrong, audits + n))
    upper = bisect_left(range(1000), True, key=lambda n: below(n / 1000)) / 10
    return Direction(
        verdict=verdict,
        decision=decision,
        audits=audits,
        wrong=wrong,
        pending=pending,
        proven_wrong=proven,
        upper=upper,
        needed=max(needed, 1) if decision == "wait" else 0,
    )


def gate_lines(gate: Gate) -> Iterator[str]:
    """The decision, each direction's evidence, and the scope."""
    if not gate.directions:
        yield "Nothing to promote: this policy's score is unbiased whatever the model predicts."
        return
    yield {
        "promote": f"Promote: at most {gate.level:g}% of flags are wrong, with 95% confidence.",
        "roll back": f"Roll back: more than {gate.level:g}% of flags are wrong.",
        "wait": f"Wait: too few audits to show that at most {gate.level:g}% of flags are wrong.",
    }[gate.decision]
    for d in gate.directions:
        line = f"{d.verdict.capitalize()} flags: "
        line += f"{d.wrong:,} wrong in {plural(d.audits, 'audit')}" if d.audits else "no audits yet"
        line += f", {d.pending:,} more to be graded" if d.pending else ""
        line += f", {plural(d.proven_wrong, 'stop')} proven wrong" if d.proven_wrong else ""
        line += f", so at most {d.upper:.1f}%." if d.audits else "."
        if d.needed:
            line += f" Needs at least {plural(d.needed, 'more audit')}."
        elif gate.decision == "wait":
            line += f" A {d.verdict}-only policy can go ahead: check with --direction {d.verdict}."
        yield line
    if gate.tasks:
        yield (
            f"The evidence is from {plural(gate.jobs, 'job')} with the same flagging rule and "
            f"predictor, whatever their prompts. It covers runs like those of "
            f"{gate.agent or 'this agent'} on {plural(gate.tasks, 'task')}, and no others."
        )
