"""A replay in sentences, tables and JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from attrs import asdict

from earlyeval_adapter.replay import details
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import PILOT, ReplayedRun
from earlyeval_adapter.replay.summary import OverSeeds, Summary, full_score, graded
from earlyeval_adapter.report.score import score
from earlyeval_adapter.report.tables import Table, hours, keyed, percent
from earlyeval_adapter.report.text import dollars, saved
from earlyeval_adapter.text import plural

#: A simpler way whose error is within this factor of the policy's does as well. By judgement.
_AS_WELL = 1.05
_HINT = "Try --policy sampled."


def answer(summary: Summary) -> Iterator[str]:
    """The first line is the headline."""
    found, error, policy = summary.pooled, summary.pooled.error, summary.policy
    runs, sweeps = plural(sum(map(len, summary.first)), "run"), plural(len(summary.folds), "sweep")
    in_mid_run = policy.min_step and any(run.judge.scores for own in summary.first for run in own)
    verb = "flag" if not policy.enforce else "stop" if in_mid_run else "skip"
    if not found.stops:
        yield f"Policy {policy.name} would {verb} none of the {runs}."
        yield from [] if policy.spend else [_HINT]
        return
    savings, spread = found.savings, found.saved
    measured = savings.cost or savings.seconds or savings.work[1].total
    amount = saved(savings) if measured else f"{spread.mean:.0f}% of the runs"
    who = f"Policy {policy.name}" if policy.enforce else "Stopping at every flag"
    off = f", with the score off by {error.points.mean:.2f} points on average" if error else ""
    yield f"{who} would save {amount}{off}."
    if error:
        both = {"a random subset": error.random_subset, "fewer attempts": error.fewer_attempts}
        ways = {way: points for way, points in both.items() if points is not None}
        listed = ", and ".join(f"by {points:.2f} with {way}" for way, points in ways.items())
        yield f"For the same cost, it would be off {listed}."
        if ways[way := min(ways, key=ways.__getitem__)] <= _AS_WELL * error.points.mean:
            does = "better" if _AS_WELL * ways[way] < error.points.mean else "as well"
            yield f"So in this replay the policy gains nothing: running {way} does {does}."
    if found.seeds > 1:
        off = f" and is off by {error.points.low:.2f} to {error.points.high:.2f}" if error else ""
        yield f"Over {found.seeds} seeds, it saves {spread.low:.1f}% to {spread.high:.1f}%{off}."
    yield f"It would {verb} {found.stops:,.0f} of {runs}, in {sweeps}."
    if not policy.enforce:
        yield f"Policy {policy.name} itself stops nothing. {_HINT}"


def particulars(summary: Summary) -> Iterator[str]:
    how, error = summary.conditions, summary.pooled.error
    if error and summary.pooled.stops:
        yield (
            f"The 95% interval reaches {error.interval:.1f} points each way, and holds the full "
            f"score {error.covered:.0f}% of the time. No score is off by over {error.largest:.1f}."
        )
        if not summary.policy.spend:
            wrong = details.wrong_rates(run for own in summary.shown for run in own)[
                "wrong_of_stops"
            ]
            yield f"With seed {how.seed}, {wrong.count:,} of {wrong.of:,} verdicts are wrong."
        if ranking := details.ranking(summary.shown):
            yield (
                "With seed {seed}, {same_rank} of {sweeps} sweeps keep their exact rank, and "
                "{gaps_kept:,} of the {clear_gaps:,} clear gaps between them stay clear."
            ).format(**ranking, seed=how.seed)
    yield (
        f"Policy {summary.policy.id}. Predictor: {model_name(summary)}. "
        f"Labels {how.labels}, order {how.order}, {how.in_flight} in flight."
    )


def model_name(summary: Summary) -> str:
    models = [fold.model for fold in summary.folds]
    trained = {id(model) for model in models if not model.id}
    held = "each sweep left out in turn"
    if len(trained) < sum(not model.id for model in models):
        held = f"sweeps left out in {len(trained)} groups"
    names = (model.id or f"{model.recipe} recipe, {held}" for model in models)
    return "; ".join(dict.fromkeys("none" if name == "ledger" else name for name in names))


def warnings(summary: Summary) -> list[str]:
    sweeps = defaultdict(list)
    for fold, replayed in zip(summary.folds, summary.first, strict=True):
        for warning in _warnings(summary, fold, replayed):
            sweeps[warning].append(fold.name)
    return [
        f"{', '.join(names) if len(names) < 4 else f'{names[0]} and {len(names) - 1} more'}: {text}"
        for text, names in sweeps.items()
    ]


def _warnings(summary: Summary, fold: Fold, replayed: Sequence[ReplayedRun]) -> Iterator[str]:
    holds = {run.record.hold or (run.record.draw and run.record.draw.hold) for run in replayed}
    if fold.left_out:
        yield (
            "runs that were really skipped or stopped are left out, which biases the rest. "
            "`earlyeval reopen` has the host run them in full."
        )
    if fold.seen:
        yield (
            "the model was trained on these runs, so the figures flatter it. "
            "Without --model, each sweep is held out."
        )
    if full_score(fold) is None:
        yield "no run has an outcome, so errors are unknown. Put the grader's report beside it."
    if "unknown-task" in holds:
        yield "runs of tasks that the model has not seen in this version are left to finish."
    if "warmup" in holds and holds <= {"warmup", "unknown-task"}:
        cause = {
            "none": "--labels none reveals none. Use --labels pilot",
            "pilot": f"its first {PILOT} runs gave too few in time. Give more graded runs",
            "live": "it had too few before its last runs ended. Give more graded runs",
        }[summary.conditions.labels]
        needs = plural(summary.policy.warmup, "outcome")
        yield f"nothing is stopped until a job has {needs}, and {cause}."
    if "breaker" in holds:
        yield "too many checked flags were wrong, so no later run was stopped."


def sweeps_table(summary: Summary) -> Table:
    rows = []
    for fold, found in zip(summary.folds, summary.sweeps, strict=True):
        cost, seconds, error = found.savings.cost, found.savings.seconds, found.error
        points = {
            "Score error": error and error.points.mean,
            "Random subset": error and error.random_subset,
            "Fewer attempts": error and error.fewer_attempts,
        }
        row = {"Sweep": fold.name, "Full score": percent(full_score(fold))}
        row |= {
            "Saved": percent(found.saved.mean),
            "Dollars saved": dollars(cost.saved) if cost else None,
        }
        row |= {"Hours saved": hours(seconds.saved) if seconds else None}
        rows.append(row | {key: None if p is None else f"{p:.2f}" for key, p in points.items()})
    note = "Means over the seeds. Errors are in points, and all are at the same cost."
    return keyed("Each sweep", rows, note)


def wrong_table(summary: Summary) -> Table:
    records = (run.record for run in details.wrong_stops(summary))
    rows = [[r.sweep, r.task, r.run, r.flag.verdict, r.flag.step] for r in records if r.flag]
    return Table("Wrong verdicts", ["Sweep", "Task", "Run", "Verdict", "Step"], rows, left=4)


def to_json(summary: Summary, curves: dict[str, list[details.Point]]) -> dict[str, object]:
    policy, runs = summary.policy, [run for replayed in summary.first for run in replayed]

    def figures(at: slice, seeds: OverSeeds) -> dict[str, object]:
        flags = None if policy.enforce else details.figures(summary.shown[at])
        return details.figures(summary.first[at]) | {"if_enforced": flags, "over_seeds": seeds}

    baselines = [
        {"wrong_per_100": level, "history": None}
        | {name: details.best(points, level) for name, points in curves.items()}
        for level in (details.levels(summary) if curves else ())
    ]
    auc, ranking = details.within_task_auc(summary.folds), details.ranking(summary.shown)
    pooled = {"ranking": ranking, "auc": auc, "baselines": baselines, "reported": None}
    return {
        "policy": policy.id,
        "model": model_name(summary),
        **asdict(summary.conditions),
        "seeds": summary.pooled.seeds,
        "summary": figures(slice(None), summary.pooled) | pooled,
        "sweeps": [
            {"name": fold.name, "reported": score(graded(summary.first[at]))}
            | figures(slice(at, at + 1), summary.sweeps[at])
            for at, fold in enumerate(summary.folds)
        ],
        "frontier": [{"wrong_per_100": w, "steps_saved": s} for w, s in curves.get("model", ())],
        "calibration": {head: details.calibration(runs, head) for head in policy.heads if curves},
        "wrong": [*map(_run_json, details.wrong_stops(summary))],
        "runs": [*map(_run_json, runs)],
        "warnings": warnings(summary),
    }


def _run_json(replayed: ReplayedRun) -> dict[str, object]:
    run, draw, flag = replayed.saved.run, replayed.record.draw, replayed.record.flag
    stop = draw if replayed.record.stopped else None
    keys = ("step", "verdict", "risk", "remaining", "action", "finish_chance", "drivers")
    return {
        **{key: getattr(run, key) for key in ("sweep", "task", "run", "resolved")},
        "steps": replayed.saved.steps,
        "stopped_at": stop and stop.step,
        "verdict": stop and stop.verdict,
        "chance": draw.chance if draw else replayed.record.chance,
        "finish_chance": draw.finish_chance if draw else 1.0,
        "flag": flag and {key: getattr(flag, key) for key in keys},
    }
