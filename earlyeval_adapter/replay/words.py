"""A replay in sentences and tables, shared by the terminal and the page."""

from __future__ import annotations

from earlyeval_adapter.replay.figures import Rate
from earlyeval_adapter.replay.summary import Result, Summary
from earlyeval_adapter.report.tables import MEASURE_NAMES, Table, percent, shares, signed
from earlyeval_adapter.report.words import saved, some


def stop(summary: Summary) -> str:
    return "flag" if summary.shadowed else "stop"


def answer(summary: Summary) -> list[str]:
    """The first line is the headline."""
    shown, name = summary.pooled.shown, summary.policy.name
    if not shown.stops:
        return [f"Policy {name} would {stop(summary)} none of these {some(shown.runs, 'run')}."]
    errors = f"with {shown.wrong_per_100:.2f} wrong per 100 runs"
    outcome = f"{saved(shown.savings)}, {errors if shown.labelled else 'at an unknown error'}"
    runs = f"{shown.stops:,} of {some(shown.runs, 'run')}"
    if summary.shadowed:
        lines = [
            f"Stopping at every flag would save {outcome}.",
            f"Policy {name} stops nothing, so these figures are of its flags, on {runs}. "
            "Replay --policy dual or failure-only for real stops.",
        ]
    else:
        lines = [f"Policy {name} would save {outcome}.", f"It stops {runs}."]
    drift, sweep = largest_drift(summary)
    if drift:
        lines.append(f"The score that moves most is that of {sweep}, by {drift:+.1f} points.")
    return lines


def largest_drift(summary: Summary) -> tuple[float, str]:
    """Pooled, the drifts of different sweeps would cancel."""
    return max(((s.shown.drift or 0, s.name) for s in summary.sweeps), key=lambda d: abs(d[0]))


def setting(summary: Summary) -> str:
    how = summary.conditions
    return (
        f"Policy {summary.policy.id}. Model: {summary.model}. "
        f"Labels {how.labels}, order {how.order}, seed {how.seed}, {how.in_flight} in flight."
    )


def ranking(summary: Summary) -> str:
    if (found := summary.ranking) is None:
        return ""
    line = f"{found.same_rank} of {found.sweeps} sweeps keep their exact rank"
    line += "." if found.spearman is None else f" (Spearman {found.spearman:.3f})."
    if found.gap_size is not None:
        line += (
            f" Of {some(found.clear_gaps, 'clear gap')} between sweeps, {found.gaps_kept} stay "
            f"clear, and together they keep {found.gap_size:.0f}% of their size."
        )
    return f"{line} No gap changes by more than {found.largest_change:.1f} points."


def auc(summary: Summary) -> str:
    found = summary.auc
    about = f"passing and failing runs of the same sweep and task at step {found.step}"
    if found.value is None:
        return f"There are no pairs of {about}, so nothing shows how well the heads read a run."
    return f"AUC between {about}: {found.value:.2f} ({some(found.pairs, 'pair')}; chance is 0.50)."


def savings_table(summary: Summary) -> Table:
    rows = [
        [
            result.name,
            f"{result.shown.runs:,}",
            *(percent(direction.percent) for direction in result.shown.coverage.values()),
            *(
                share and f"{'~' if savings.tokens_estimated and token else ''}{share.percent:.1f}%"
                for share, token in zip(shares(savings), (0, 0, 1, 1, 1), strict=True)
            ),
        ]
        for result in _results(summary)
        for savings in [result.shown.savings]
    ]
    note = f"The {stop(summary)}s are shares of runs. The rest are shares saved."
    if summary.pooled.shown.savings.tokens_estimated:
        note += " ~ marks token counts estimated from the length of the text."
    stops = [f"Success {stop(summary)}s", f"Failure {stop(summary)}s"]
    return Table("Savings", ["Sweep", "Runs", *stops, *MEASURE_NAMES], rows, note=note)


def errors_table(summary: Summary) -> Table:
    def rate(rate: Rate) -> str | None:
        return f"{rate.percent:.1f}% ({rate.upper:.1f})" if rate.of else None

    rows = [
        [
            result.name,
            shown.wrong_of_runs.count,
            *map(rate, (shown.wrong_of_stops, shown.wrong_of_passes, shown.wrong_of_runs)),
            percent(shown.score),
            percent(shown.with_verdicts),
            signed(shown.drift),
        ]
        for result in _results(summary)
        for shown in [result.shown]
    ]
    rates = [f"Of {stop(summary)}s", "Of passes", "Of runs"]
    headers = ["Sweep", "Wrong", *rates, "Score", "With verdicts", "Drift"]
    note = (
        "In brackets, the 95% upper bound (Clopper-Pearson) for fresh runs of these agents on "
        "these tasks. Of passes: would-be passes that were called failures."
    )
    return Table("Errors", headers, rows, note=note)


def baselines_table(summary: Summary) -> Table:
    rows = [
        [
            f"{row.wrong_per_100:.2f}{' (this policy)' if row is summary.baselines[0] else ''}",
            *map(percent, (row.model, row.history, row.step_cap)),
        ]
        for row in summary.baselines
    ]
    notes = ["No policy can do this: it picks thresholds after the outcomes.", auc(summary)]
    gains = [row.model - row.history for row in summary.baselines if row.history is not None]
    if gains:
        notes.insert(1, f"Reading the runs adds {min(gains):+.1f} to {max(gains):+.1f} points.")
    return Table(
        "Steps saved at the same level of error, in hindsight",
        ["Wrong per 100", "This model", "History alone", "Step cap"],
        rows,
        note=" ".join(notes),
    )


def wrong_table(summary: Summary) -> Table | None:
    rows = [
        [
            p.record.sweep,
            p.record.task,
            p.record.run,
            flag.verdict,
            f"{flag.step} of {p.entry.steps}",
            percent(100 * flag.risk),
        ]
        for p in summary.wrong
        if (flag := p.record.flag)
    ]
    headers = ["Sweep", "Task", "Run", "Verdict", "Step", "Risk"]
    return Table(f"Wrong {stop(summary)}s", headers, rows, left=4) if rows else None


def _results(summary: Summary) -> list[Result]:
    return [*summary.sweeps, summary.pooled] if len(summary.sweeps) > 1 else summary.sweeps
