"""Everything that a replay shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import asdict, evolve, frozen

from earlyeval_adapter.models.base import explain
from earlyeval_adapter.models.train import Trace
from earlyeval_adapter.parallel import parallel_map
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.replay import insight
from earlyeval_adapter.replay.figures import Cut, Figures, figures, graded, really_stopped
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.frontier import LEVELS, Point, best, frontier, play, step_cap
from earlyeval_adapter.replay.simulate import PILOT, Conditions, Played
from earlyeval_adapter.report.savings import would_stop
from earlyeval_adapter.report.score import Score, score
from earlyeval_adapter.report.words import some

#: Runs. With fewer, starting workers takes longer than the frontiers do.
_WORTH_WORKERS = 1000


@frozen(kw_only=True)
class Result:
    """Of one sweep, or of all together."""

    name: str
    played: Sequence[Played]
    #: Of the real stops.
    real: Figures
    #: Of the stops, or under a policy that enforces nothing, of the flags.
    shown: Figures
    #: What `earlyeval report` would have said, once the sweep was graded. None when pooled.
    reported: Score | None


@frozen
class Baseline:
    """Percent of steps saved within one level of error, each with a line picked in hindsight."""

    wrong_per_100: float
    model: float
    history: float | None
    step_cap: float


@frozen(kw_only=True)
class Summary:
    policy: Policy
    conditions: Conditions
    #: The model's id, or else how the models were made.
    model: str
    sweeps: list[Result]
    pooled: Result
    #: With their drivers.
    wrong: list[Played]
    ranking: insight.Ranking | None
    auc: insight.Auc
    calibration: dict[str, list[insight.Bin]]
    frontier: list[Point]
    history: list[Point] | None
    step_cap: list[Point]
    #: The first is at the policy's own level of error.
    baselines: list[Baseline]
    warnings: list[str]

    @property
    def shadowed(self) -> bool:
        return not self.policy.enforce


def summarise(
    folds: Sequence[Fold], policy: Policy, conditions: Conditions, jobs: int = 1
) -> Summary:
    cut = really_stopped if policy.enforce else would_stop
    sweeps = play(folds, policy, conditions)
    runs = [list(zip(p, fold.traces, strict=True)) for p, fold in zip(sweeps, folds, strict=True)]
    results = [_result(fold.name, own, cut) for fold, own in zip(folds, runs, strict=True)]
    pooled = evolve(_result("All", [run for own in runs for run in own], cut), reported=None)
    warned = defaultdict(list)
    for fold, played in zip(folds, sweeps, strict=True):
        for warning in _warnings(fold, played, policy, conditions):
            warned[warning].append(fold.name)

    levels = list(dict.fromkeys([pooled.shown.wrong_per_100, *LEVELS]))
    # A frontier plays every sweep some thirty times, and needs no features for that.
    judges = [
        [evolve(fold, traces=[]) for fold in judged]
        for judged in (folds, insight.history_only(folds))
        if judged
    ]
    jobs = jobs if len(pooled.played) >= _WORTH_WORKERS else 1
    traced = parallel_map(
        frontier, judges, policy, conditions, levels, jobs=jobs, label="Replaying"
    )
    points, history = traced[0], traced[1] if len(traced) > 1 else None
    caps = step_cap(folds)
    model, trained = folds[0].model, len({id(fold.model) for fold in folds})
    held = (
        "each sweep left out in turn"
        if trained == len(folds)
        else f"sweeps left out in {trained} groups"
    )
    return Summary(
        policy=policy,
        conditions=conditions,
        model=model.id or f"{model.recipe} recipe, {held}",
        sweeps=results,
        pooled=pooled,
        wrong=[
            _with_drivers(played, trace, fold)
            for fold, own in zip(folds, runs, strict=True)
            for played, trace in own
            if cut(played.record) and played.mistaken
        ],
        ranking=insight.ranking(sweeps, cut),
        auc=insight.within_task_auc(folds),
        calibration={head: insight.calibration(pooled.played, head) for head in policy.heads},
        frontier=points,
        history=history,
        step_cap=caps,
        baselines=[
            Baseline(at, best(points, at), best(history, at) if history else None, best(caps, at))
            for at in levels
        ],
        warnings=[f"{', '.join(names)}: {warning}" for warning, names in warned.items()],
    )


def _result(name: str, runs: Sequence[tuple[Played, Trace]], cut: Cut) -> Result:
    played = [played for played, _ in runs]
    real = figures(runs, really_stopped)
    shown = real if cut is really_stopped else figures(runs, cut)
    reported = score(graded(played), tripped=_tripped(played))
    return Result(name=name, played=played, real=real, shown=shown, reported=reported)


def _tripped(played: Sequence[Played]) -> bool:
    return any(p.record.flag and p.record.flag.action == "breaker" for p in played)


def _with_drivers(played: Played, trace: Trace, fold: Fold) -> Played:
    flag = played.record.flag
    assert flag
    reader = fold.model.predictor.reader(played.record.task)
    reader.read(trace.block)
    flag = evolve(flag, drivers=explain(reader, played.scores, flag.step - 1, flag.verdict))
    return evolve(played, record=evolve(played.record, flag=flag))


def _warnings(
    fold: Fold, played: Sequence[Played], policy: Policy, conditions: Conditions
) -> Iterator[str]:
    card = fold.model.card
    if fold.name in (*card.get("sweeps", ()), *card.get("table_agents", ())):
        yield (
            "the model was trained on these runs, so the figures flatter it. "
            "Without --model, each sweep is held out."
        )
    holds = [p.record.hold for p in played]
    labelled = sum(p.entry.run.resolved is not None for p in played)
    if not labelled:
        yield "no run has an outcome, so errors are unknown. Put the grader's report beside it."
    if unknown := holds.count("unknown-task"):
        yield (
            f"{some(unknown, 'run')} of {len(played):,} cannot be stopped: the model has not seen "
            "the task in this version. Train on runs of it."
        )
    if "warmup" in holds and "" not in holds:
        if conditions.labels == "none":
            cause = "--labels none reveals no outcomes. Use --labels pilot"
        elif conditions.labels == "pilot":
            cause = f"its first {PILOT} runs did not give them in time. Give it more graded runs"
        else:
            cause = "it had too few before its last runs ended. Give it more graded runs"
        yield (
            f"nothing can be stopped: warm-up needs {some(policy.warmup, 'outcome')}, and {cause}, "
            "or trust history alone with --set warmup=0."
        )
    if _tripped(played):
        yield "the breaker tripped, and no later run was stopped. Train on runs of this agent."


def to_json(summary: Summary) -> dict[str, Any]:
    def result(result: Result) -> dict[str, Any]:
        return asdict(result.real) | {
            "if_enforced": asdict(result.shown) if summary.shadowed else None,
            "reported": result.reported and asdict(result.reported),
        }

    def run(played: Played) -> dict[str, Any]:
        run, flag = played.entry.run, played.record.flag
        stop = flag if played.record.stopped else None
        return {
            "sweep": run.sweep,
            "task": run.task,
            "run": run.run,
            "steps": played.entry.steps,
            "resolved": run.resolved,
            "stopped_at": stop and stop.step,
            "verdict": stop and stop.verdict,
            "flag": flag and asdict(flag, filter=lambda field, _: field.name != "usage"),
        }

    return {
        "policy": summary.policy.id,
        "model": summary.model,
        **asdict(summary.conditions),
        "summary": result(summary.pooled)
        | {
            "ranking": summary.ranking and asdict(summary.ranking),
            "auc": asdict(summary.auc),
            "baselines": [*map(asdict, summary.baselines)],
        },
        "sweeps": [{"name": sweep.name} | result(sweep) for sweep in summary.sweeps],
        "frontier": [*map(asdict, summary.frontier)],
        "calibration": {head: [*map(asdict, bins)] for head, bins in summary.calibration.items()},
        "wrong": [*map(run, summary.wrong)],
        "runs": [*map(run, summary.pooled.played)],
        "warnings": summary.warnings,
    }
