"""A job's report in sentences and as JSON. The sentences are not yet safe to print."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from attrs import asdict

from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.report.savings import Savings
from earlyeval_adapter.report.sweep import Counts, Report
from earlyeval_adapter.text import plural


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.1f} agent hours"
    return f"{seconds / 60:.1f} agent minutes" if seconds >= 60 else f"{seconds:.1f} agent seconds"


def span(ends: tuple[float, float]) -> str:
    return f"{ends[0]:.1f}% to {ends[1]:.1f}%"


def saved(savings: Savings) -> str:
    """Money and time, or else work: "$4.10 of $8.00 (51%) and 2.0 agent hours (48%)"."""
    cost, seconds, (unit, work) = savings.cost, savings.seconds, savings.work
    parts = []
    if cost:
        parts.append(f"{dollars(cost.saved)} of {dollars(cost.total)} ({cost.percent:.0f}%)")
    elif work.total or not seconds:
        parts.append(f"{work.saved:,.0f} of {work.total:,.0f} {unit} ({work.percent:.0f}%)")
    if seconds:
        parts.append(f"{duration(seconds.saved)} ({seconds.percent:.0f}%)")
    return " and ".join(parts)


def title(report: Report) -> str:
    sweep = report.sweep
    about = filter(None, [f"job {sweep.id}", sweep.agent, f"policy {sweep.policy['name']}"])
    return f"{sweep.name} ({', '.join(about)})"


def closing_lines(report: Report) -> list[str]:
    """A heading, and under it the score, the savings, what ran, and anything amiss."""
    lines = [*score_lines(report), savings_line(report), counts_line(report.counts), *notes(report)]
    return [title(report), *(f"  {line}" for line in lines)]


def progress_line(report: Report) -> str:
    counts, score, planned = report.counts, report.score, report.sweep.planned
    done = counts.runs - counts.running - counts.reopened
    parts = [f"{done:,} of {planned:,} runs done" if planned else f"{plural(done, 'run')} done"]
    stops = {"skipped": counts.skipped, "stopped": counts.stopped - counts.skipped}
    parts += [f"{number:,} {name}" for name, number in stops.items() if number]
    if cost := sum(run.usage.cost or 0 for run in report.records):
        parts.append(f"{dollars(cost)} spent")
    elif seconds := sum(run.usage.seconds or 0 for run in report.records):
        parts.append(f"{duration(seconds)} spent")
    if score and score.headline is not None:
        bounds = f" ({span(score.interval)})" if counts.stopped else ""
        parts.append(f"score so far {score.headline:.1f}%{bounds}")
    return f"{report.sweep.name}: {', '.join(parts)}"


def score_lines(report: Report) -> Iterator[str]:
    score, counts = report.score, report.counts
    if score is None:
        why = "every run that started was an error" if counts.errors else "no run has ended yet"
        yield f"No score: {why}."
        return
    if score.basis == "reopened":
        yield f"No score yet: resume the job to finish {plural(counts.reopened, 'reopened run')}."
        return
    if score.headline is None:
        ungraded = counts.ungraded - counts.errors_left_out
        remedy = "Grade the job, then run `earlyeval report`, or give results to `earlyeval label`"
        why = (
            f"no grade for {plural(ungraded, 'run')}. {remedy}" if ungraded else "no run has ended"
        )
        yield f"No score yet: {why}."
        return
    lead = f"Score{' so far' if counts.running else ''}: {score.headline:.1f}%"
    if score.basis == "corrected":
        yield f"{lead} (95% interval {span(score.interval)}), estimated for the full sweep."
    elif score.basis == "verdicts":
        yield f"{lead} if every stop was right. None was checked, so it may be {span(score.range)}."
    elif score.range[0] < score.range[1]:
        yield f"{lead} ({span(score.range)}, depending on the ungraded runs)."
    else:
        yield f"{lead}."
    if counts.stopped:
        figure = "" if score.unmarked or counts.running else f" of {score.host:.1f}%"
        why = "skipped runs as failures" if counts.skipped else "stopped runs as if they had ended"
        if figure != f" of {score.headline:.1f}%":
            yield f"Use that, not the host's own score{figure}, which counts {why}."


def savings_line(report: Report) -> str:
    if (found := report.savings) and (found.cost or found.seconds or found.work[1].total):
        return f"Saved about {saved(found)}."
    if report.counts.stopped:
        return "Too little is known of the runs' cost to tell what was saved."
    if any(run.hold == "reopened" for run in report.records):
        return "Nothing was saved: the skipped and stopped runs were reopened."
    if report.would_save:
        most = saved(report.would_save)
        return f"Nothing was stopped. Stopping flagged runs would save up to {most}."
    return "Nothing was skipped or stopped."


def counts_line(counts: Counts) -> str:
    failed = counts.errors - counts.errors_left_out
    parts = {
        "graded": counts.graded - failed,
        "skipped": counts.skipped,
        "stopped in mid-run": counts.stopped - counts.skipped,
        "lost to errors and counted as failed": failed,
        "lost to errors and left out": counts.errors_left_out,
        "ungraded": counts.ungraded - counts.errors_left_out,
        "running or interrupted": counts.running,
        "reopened": counts.reopened,
    }
    listed = ", ".join(f"{number:,} {name}" for name, number in parts.items() if number)
    return f"{plural(counts.runs, 'run')}: {listed}." if listed else "No runs."


def notes(report: Report) -> Iterator[str]:
    """Whatever limited the stopping or the trust in it, with the remedy."""
    counts, policy = report.counts, report.sweep.policy
    if report.sweep.tripped:
        yield f"This job stopped no more runs once {report.sweep.tripped}."
    elif unchecked := unchecked_stops(report):
        yield f"Wrong stops could go unnoticed: {unchecked}."
    if proven := len(report.proven_wrong):
        yield f"{plural(proven, 'run')} passed in spite of being stopped as failing."
    if counts.held.get("disabled"):
        yield f"{plural(counts.held['disabled'], 'run')} finished because stopping was disabled."
    if policy["enforce"] and not policy.get("spend"):
        if (seen := sum(run.evidence is not None for run in report.records)) < policy["warmup"]:
            yield (
                f"This policy stops nothing until a job has {policy['warmup']} outcomes, and this "
                f"one has {seen}. The policy `sampled` needs none."
            )
        if held := len({run.task for run in report.records if run.hold == "unknown-task"}):
            yield f"Runs of {plural(held, 'new or changed task')} finish until they have a history."
    if baseline := report.sweep.baseline:
        yield f"For the gap to its baseline: `earlyeval compare {baseline} {report.sweep.id}`."
    if counts.empty_steps:
        yield f"{plural(counts.empty_steps, 'step')} arrived empty: has the host's format changed?"
    if report.faults:
        yield faults_line(report.faults)


def history_line(sweep: SweepRecord) -> str:
    model = sweep.model_source or sweep.model
    sources = [model] if model not in ("", "ledger") else []
    sources += [plural(len(sweep.learned_from), "earlier job")] if sweep.learned_from else []
    return f"Predictions came from {' and '.join(sources) or 'this job alone, with no history'}."


def total_saved(jobs: Sequence[Report]) -> dict[str, float]:
    """Dollars and seconds, of the jobs that have them."""
    known = [job.savings for job in jobs if job.savings]
    return {
        "cost": sum(savings.cost.saved for savings in known if savings.cost),
        "seconds": sum(savings.seconds.saved for savings in known if savings.seconds),
    }


def total_line(jobs: Sequence[Report], since: str) -> str:
    cost, seconds = total_saved(jobs).values()
    amounts = " and ".join([dollars(cost)] * bool(cost) + [duration(seconds)] * bool(seconds))
    saving = f"about {amounts}" if amounts else "no known cost or time"
    line = f"Since {since}, {plural(len(jobs), 'job')} saved {saving}."
    unpriced = sum(bool(j.counts.stopped) and not (j.savings and j.savings.cost) for j in jobs)
    if cost and unpriced:
        line += f" The dollars leave out {plural(unpriced, 'job')} with no known cost."
    return line


def faults_line(faults: Mapping[str, int]) -> str:
    kinds = "; ".join(f"{kind} ({number})" for kind, number in faults.items())
    return f"{plural(sum(faults.values()), 'fault')} in earlyeval (the runs went on): {kinds}."


def unchecked_stops(report: Report) -> str:
    """Why the breaker could miss wrong flags, if it could."""
    flagged = [run for run in report.records if run.flag and run.over and not run.hold]
    audits = [run for run in flagged if not (run.stopped or run.error)]
    missing = sum(run.outcome is None for run in audits)
    if missing and 2 * missing >= len(audits) and report.counts.stopped:
        return f"no grade for {missing:,} of {plural(len(audits), 'audited run')}"
    if report.counts.stops and not audits:
        return "no flagged run has finished as an audit"
    return ""


def report_json(report: Report) -> dict[str, object]:
    last = report.records[-1] if report.records else None
    return {
        **asdict(report.sweep),
        "folder": last.folder if last else "",
        "launch": last.launch if last else "",
        **asdict(report, filter=lambda field, _: field.name not in ("sweep", "records")),
        "wrong_flags": [*map(run_json, report.wrong_flags)],
        "proven_wrong": [*map(run_json, report.proven_wrong)],
        "blind": unchecked_stops(report),
        "notes": [*notes(report)],
    }


def run_json(run: RunRecord) -> dict[str, object]:
    names = {"sweep": run.sweep, "task": run.task, "run": run.run, "attempt": run.attempt}
    if (draw := run.draw) is None:
        return {**names}
    derived = {"verdict": draw.verdict, "risk": draw.risk, "reason": draw.reason}
    return {**names, **asdict(draw), **derived, "action": draw.action}
