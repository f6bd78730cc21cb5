"""A report in sentences, shared by the terminal, the page and the launcher's last lines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from earlyeval_adapter.report.compare import Comparison
from earlyeval_adapter.report.gate import Direction, Gate
from earlyeval_adapter.report.savings import Savings
from earlyeval_adapter.report.score import Score
from earlyeval_adapter.report.sweep import Counts, Report

_HELD = {
    "warmup": "in warm-up",
    "unknown-task": "on unknown tasks",
    "reopened": "in reopened runs",
    "breaker": "after the breaker tripped",
    "disabled": "while stopping was disabled",
}


def closing_lines(report: Report, launch: str = "") -> list[str]:
    """What ran, what it saved, which score to use, and anything amiss. Not yet safe to print."""
    score = score_lines(report, launch)
    return [counts_line(report.counts), savings_line(report), *score, *notes(report)]


def launch_lines(report: Report, launch: str) -> list[str]:
    """The same, under a heading, for the end of a host's output."""
    return [f"Sweep {title(report)}:", *(f"  {line}" for line in closing_lines(report, launch))]


def title(report: Report) -> str:
    sweep = report.sweep
    about = ", ".join(filter(None, [sweep.id, sweep.agent, f"policy {report.gate.policy}"]))
    return f"{sweep.name} ({about})"


def answer(report: Report) -> str:
    """The headline of the page."""
    headline = report.score.headline if report.score else None
    scope = f" over {len(report.jobs)} jobs" if report.jobs else ""
    scope += " so far" if report.counts.running else ""
    score = "No score yet" if headline is None else f"The score{scope} is {headline:.1f}%"
    return f"{score}. {savings_line(report)}"


def some(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(ends: tuple[float, float]) -> str:
    return f"{ends[0]:.1f}% to {ends[1]:.1f}%"


def counts_line(counts: Counts) -> str:
    runs = {
        "graded": counts.graded,
        "stopped": counts.stopped,
        "with no outcome": counts.ungraded,
        "running or lost": counts.running,
        "reopened": counts.reopened,
    }
    flags = {f"stopped as a {verdict}": number for verdict, number in sorted(counts.stops.items())}
    flags["left to finish as audits"] = counts.audits
    flags |= {_HELD[why]: number for why, number in counts.held.items()}
    return f"{_parts(counts.runs, 'run', runs)} {_parts(counts.flags, 'flag', flags)}"


def _parts(total: int, noun: str, parts: Mapping[str, int]) -> str:
    listed = ", ".join(f"{number:,} {name}" for name, number in parts.items() if number)
    return f"{some(total, noun)}: {listed}." if total else f"No {noun}s."


def saved(savings: Savings) -> str:
    """Cost comes first where it is known."""
    steps = f"{savings.steps.percent:.1f}% of steps"
    return f"{savings.cost.percent:.1f}% of cost and {steps}" if savings.cost else steps


def savings_line(report: Report) -> str:
    if report.savings:
        return f"The stops saved about {saved(report.savings)} (an estimate)."
    if report.counts.stopped:
        return "What the stops saved is unknown: too few flagged runs finished to tell."
    if any(run.hold == "reopened" for run in report.records):
        return "Nothing was saved: the stopped runs were reopened."
    if report.would_save:
        return f"Nothing was stopped. Stopping at the flags would save {saved(report.would_save)}."
    return "Nothing was stopped."


def score_lines(report: Report, launch: str = "") -> list[str]:
    """The first line is the headline. `launch` picks the job to show, by default the latest."""
    if not report.jobs:
        return [*_headline(report.score, report.counts), *_advice(report.score, report.counts)]
    # Pooled with earlier jobs, a change in the latest would hardly show.
    job = max(reversed(report.jobs), key=lambda job: job.launch == launch)
    lines = [*_headline(report.score, report.counts, f" over {len(report.jobs)} jobs")]
    if job.folder and job.counts.runs > 1:
        lines += _headline(job.score, job.counts, f" of {job.folder} alone")
        lines += _advice(job.score, job.counts)
    return lines


def _headline(score: Score | None, counts: Counts, scope: str = "") -> Iterator[str]:
    if score is None:
        yield f"No score{scope} yet: no run has ended."
        return
    if score.headline is None:
        why = f"{counts.ungraded:,} of {some(score.runs, 'run')} have no outcome"
        remedy = "`earlyeval label` adds outcomes"
        if score.basis == "reopened":
            why = f"it waits for {some(counts.reopened, 'reopened run')}"
            remedy = "Resume the job to finish them"
        could = f"it could be anything from {span(score.range)}"
        yield f"No score{scope} yet: {why}, so {could}. {remedy}."
        return
    lead = f"Score{scope}{' so far' if counts.running else ''}: {score.headline:.1f}%"
    if score.interval:
        bounds = f"95% interval from the audits: {span(score.interval)}"
    else:
        bounds = f"no audit checks them; whatever they would have done: {span(score.range)}"
    if score.basis == "full":
        most = f", or up to {score.range[1]:.1f}% with every run graded" if counts.ungraded else ""
        yield f"{lead}{most}."
    elif score.basis == "corrected":
        yield f"{lead}, corrected by the audits ({bounds})."
        yield f"The audits contradict the score with verdicts, {score.with_verdicts:.1f}%."
    else:
        yield f"{lead}, with stopped runs counted as their verdicts ({bounds})."


def _advice(score: Score | None, counts: Counts) -> Iterator[str]:
    """Which figure to use, ours or the one that the host prints."""
    if score is None or score.headline is None:
        return
    use = f"Use {score.headline:.1f}%"
    if score.basis == "full":
        yield "No run was stopped, so the host's own score stands."
    elif counts.ungraded or score.unmarked:  # what the host makes of these is not known here
        yield f"{use} and not the host's own score, which takes stopped runs for finished ones."
    elif round(score.host, 1) == round(score.headline, 1):
        yield f"{use}. The host's own score is the same."
    else:
        yield f"{use} and not the host's own score, {score.host:.1f}%, which grades half-done work."


def notes(report: Report) -> Iterator[str]:
    """Whatever limits the stopping or the trust in it, with the remedy."""
    counts = report.counts
    if report.sweep.tripped:
        yield f"The breaker has tripped, so this sweep stops no more runs: {report.sweep.tripped}."
    elif blind := blindness(report):
        yield f"The breaker is blind: {blind}."
    if proven := len(report.proven_wrong):
        yield f"Proven wrong: {some(proven, 'run')} stopped as failing, whose partial work passed."
    if counts.ungraded and report.score and report.score.headline is not None:
        yield (
            f"Counted as not passed: {some(counts.ungraded, 'run')} that ended with no outcome. "
            "A host that leaves such runs out scores higher."
        )
    if counts.graded < (warmup := report.sweep.policy["warmup"]):
        yield (
            f"Still warming up: no run is stopped before the sweep has {warmup} outcomes, and it "
            f"has {counts.graded}. Use `run --grade` or `earlyeval label`, or join jobs by --sweep."
        )
    remedy = "Add full runs of them with `earlyeval train --from`."
    if counts.unknown_tasks:
        yield f"The model has not seen {some(counts.unknown_tasks, 'task')}. {remedy}"
    if counts.changed_tasks:
        yield f"The checksum of {some(counts.changed_tasks, 'task')} has changed. {remedy}"
    if counts.empty_steps:
        yield f"{some(counts.empty_steps, 'step')} arrived empty: has the host's format changed?"
    if report.faults:
        yield faults_line(report.faults)


def faults_line(faults: Mapping[str, int]) -> str:
    kinds = "; ".join(f"{kind} ({number})" for kind, number in faults.items())
    return f"{some(sum(faults.values()), 'fault')} of ours (the runs went on): {kinds}."


def blindness(report: Report) -> str:
    """Why the breaker could miss wrong flags, if it could."""
    flagged = [run for run in report.records if run.flag and run.ended and not run.hold]
    finished = [run for run in flagged if not run.stopped]
    missing = sum(run.outcome is None for run in finished)
    if missing and 2 * missing >= len(finished):
        return (
            f"it has no outcome for {missing:,} of {some(len(finished), 'audit')}. "
            "Use `run --grade` or `earlyeval label`"
        )
    if flagged and not finished:
        return "no flagged run has been left to finish. A lower `enforce` gives it audits"
    return ""


def gate_lines(gate: Gate) -> list[str]:
    """The decision, each direction's evidence, and the scope."""
    lead = {
        "promote": f"Promote: at most {gate.level:g}% of flags are wrong, with 95% confidence.",
        "roll back": f"Roll back: more than {gate.level:g}% of flags are wrong.",
        "wait": f"Not enough evidence yet that at most {gate.level:g}% of flags are wrong.",
    }
    scope = (
        f"This covers fresh runs of {gate.agent or 'this agent'} on these "
        f"{some(gate.tasks, 'task')}, under model {gate.model} and policy {gate.policy}. "
        "It says nothing of other tasks or agents."
    )
    if gate.uncounted:
        scope += f" Not counted: {some(gate.uncounted, 'flag')} held or under an earlier setting."
    lines = [lead[gate.decision], *map(_direction, gate.directions)]
    if gate.decision == "wait":
        lines += [
            f"A {d.verdict}-only policy can go ahead already: check with --direction {d.verdict}."
            for d in gate.directions
            if d.decision == "promote"
        ]
    return [*lines, scope]


def _direction(d: Direction) -> str:
    line = f"{d.verdict.capitalize()} flags: {d.wrong:,} wrong in {some(d.audits, 'audit')}"
    if d.pending:
        line += f", {d.pending:,} more with no outcome"
    if d.proven_wrong:
        line += f", {some(d.proven_wrong, 'stop')} proven wrong"
    advice = f"Needs at least {some(d.needed, 'more audited run')}"
    return f"{line}; at most {d.upper:.1f}%. {advice if d.needed else d.decision.capitalize()}."


def comparison_lines(comparison: Comparison, first: str, second: str) -> list[str]:
    c = comparison
    if c.result == "disjoint":
        return [f"{first} and {second} cannot be compared: they share {some(c.tasks, 'task')}."]
    if not (c.interval and c.paired_interval):
        return [f"{first} and {second} cannot be compared until more of their runs have outcomes."]
    lead = {
        "first": f"{first} is better than {second}.",
        "second": f"{second} is better than {first}.",
        "tie": f"{first} and {second} differ by no more than chance would give.",
        "undecided": f"Undecided: {second} against {first} hangs on runs that have no outcome.",
    }
    interval = "{:+.1f} to {:+.1f}".format(*c.interval)
    if c.interval != c.paired_interval:
        interval += "; {:+.1f} to {:+.1f} if every verdict is right".format(*c.paired_interval)
    lines = [
        lead[c.result],
        f"{second} scores {c.difference:+.1f} points against {first}, over {some(c.pairs, 'pair')} "
        f"of runs on {some(c.tasks, 'task')} (95% interval: {interval}).",
    ]
    if c.finish:
        lines.append(
            f"To settle it, finish or grade {some(len(c.finish), 'run')}. "
            "`earlyeval reopen` has the host run stopped ones in full."
        )
    return lines
