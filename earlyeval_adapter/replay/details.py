"""The first play in detail: its wrong stops, its effect on the ranking, and the model's worth."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from statistics import fmean

import numpy as np
from attrs import evolve, frozen
from scipy.special import betaincinv, stdtrit

from earlyeval_adapter.models.default import Default
from earlyeval_adapter.parallel import parallel_map
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.records import VERDICTS, Verdict
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import Conditions, ReplayedRun
from earlyeval_adapter.replay.summary import Summary, graded, pool, savings_of
from earlyeval_adapter.report.estimate import credit_runs
from earlyeval_adapter.schema import task_key

Sweeps = Sequence[Sequence[ReplayedRun]]
#: Wrong stops per 100 runs, and percent of steps saved.
Point = tuple[float, float]
#: Wrong stops per 100 runs at which frontiers are compared, and so measured most finely.
LEVELS = (1.0, 2.0)
_HALVINGS = 5
#: With fewer runs, starting workers takes longer than the frontiers do.
_WORTH_WORKERS = 1000
#: Flags are raised near 1, so that is where calibration's bins are fine.
_BIN_EDGES = (0.5, 0.7, 0.85, 0.93, 0.97, 0.99)


@frozen
class Rate:
    count: int
    of: int
    percent: float
    #: The one-sided Clopper-Pearson bound at 95%.
    upper: float


def wrong_rates(runs: Iterable[ReplayedRun]) -> dict[str, Rate]:
    """Over the runs whose outcome is known. Of passes: those that were stopped as failures."""
    known = [run for run in runs if run.saved.run.resolved is not None]
    return {
        "wrong_of_stops": _wrong([run for run in known if run.record.stopped]),
        "wrong_of_passes": _wrong([run for run in known if run.saved.run.resolved]),
        "wrong_of_runs": _wrong(known),
    }


def _wrong(runs: Sequence[ReplayedRun]) -> Rate:
    count, of = sum(run.record.stopped and run.mistaken for run in runs), len(runs)
    upper = 1.0 if count == of else float(betaincinv(count + 1, of - count, 0.95))
    return Rate(count, of, 100 * count / max(of, 1), 100 * upper)


def figures(sweeps: Sweeps) -> dict[str, object]:
    runs = [run for sweep in sweeps for run in sweep]
    rates, coverage = wrong_rates(runs), {}
    for verdict in VERDICTS:
        own = [r for r in runs if (d := r.record.draw) and not d.finished and d.verdict == verdict]
        share, wrong = 100 * len(own) / len(runs), wrong_rates(own)["wrong_of_stops"]
        coverage[verdict] = {"stops": len(own), "percent": share, "wrong": wrong}
    passes, known = rates["wrong_of_passes"], rates["wrong_of_runs"]
    gained = known.count - 2 * passes.count
    counts = {"score": passes.of, "with_verdicts": passes.of + gained, "drift": gained}
    savings = pool([savings_of(sweep) for sweep in sweeps])
    return {
        "runs": len(runs),
        "labelled": known.of,
        "stops": sum(run.record.stopped for run in runs),
        "steps_saved": savings.steps.percent,
        "wrong_per_100": known.percent,
        "coverage": coverage,
        **rates,
        "savings": savings,
        **{name: 100 * count / known.of if known.of else None for name, count in counts.items()},
    }


def wrong_stops(summary: Summary) -> list[ReplayedRun]:
    """Those that a head flagged, with what drove each flag."""
    found = []
    for fold, *plays in zip(summary.folds, summary.first, summary.shown, strict=True):
        for run, shown in zip(*plays, strict=True):
            if (flag := run.record.flag) and shown.record.stopped and run.mistaken:
                reader = fold.model.predictor.reader(run.record.task)
                if flag.step and run.saved.encoded:
                    reader.read(run.saved.encoded.block)
                flag = evolve(flag, drivers=run.judge.drivers(reader, flag.step - 1, flag.verdict))
                found.append(evolve(run, record=evolve(run.record, draw=flag)))
    return found


def ranking(sweeps: Sweeps) -> dict[str, float | None] | None:
    """The order of the sweeps and the gaps between them, with full runs and with the credits."""
    cells: list[dict[str, list[tuple[bool, float]]]] = []
    for known in filter(None, ([r for r in s if r.saved.run.resolved is not None] for s in sweeps)):
        cells.append(defaultdict(list))
        for run, credit in zip(known, credit_runs(graded(known)), strict=True):
            pair = bool(run.saved.run.resolved), credit.value
            cells[-1][task_key(run.record.task)].append(pair)
    if len(cells) < 2:
        return None
    scores = np.array([np.concatenate([*own.values()]).mean(0) for own in cells]).T.round(9)
    # Ties share the mean of their ranks.
    full, reported = (np.sign(row[:, None] - row).sum(axis=1) for row in scores)
    tasks, absent = sorted({task for own in cells for task in own}), [(math.nan, math.nan)]
    means = np.array(
        [[[*map(fmean, zip(*own.get(t, absent), strict=True))] for t in tasks] for own in cells]
    )
    gaps, signs = [], []
    for at in range(1, len(means)):  # paired t intervals, with one imagined win and one loss
        gains = means[:at] - means[at]
        count = np.isfinite(gains).sum(1).clip(2)
        gap = np.nansum(gains, 1) / count
        spread = np.nansum((gains - gap[:, None]) ** 2, 1) * count / (count - 1) + 2
        gaps.append(gap)
        signs.append(np.sign(gap) * (abs(gap) > stdtrit(count - 1, 0.975) * spread**0.5 / count))
    (before, after), (clear, still) = np.concatenate(gaps).T, np.concatenate(signs).T
    varied = full.any() and reported.any()
    return {
        "sweeps": len(cells),
        "spearman": float(np.corrcoef(full, reported)[0, 1]) if varied else None,
        "same_rank": int((full == reported).sum()),
        "clear_gaps": int(abs(clear).sum()),
        "gaps_kept": int((clear * still > 0).sum()),
        "gap_size": float(100 * (clear @ after) / (clear @ before)) if clear.any() else None,
        "largest_change": float(100 * abs(after - before).max()),
    }


def within_task_auc(folds: Sequence[Fold], step: int = 20) -> dict[str, float | None]:
    """How often the heads rank a passing run over a failing one of the same sweep and task."""
    tasks: dict[tuple[str, str], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for name, saved in ((fold.name, saved) for fold in folds for saved in fold.runs):
        if saved.readings is not None and saved.steps > step and saved.run.resolved is not None:
            tasks[name, saved.run.task][saved.run.resolved].append(saved.readings[step - 1, 0])
    wins = [np.sign(good - bad) for sides in tasks.values() for bad, good in product(*sides)]
    return {"step": step, "value": (fmean(wins) + 1) / 2 if wins else None, "pairs": len(wins)}


def calibration(runs: Iterable[ReplayedRun], head: Verdict) -> list[dict[str, float]]:
    """A head's scores against the outcomes, in percent. A run's steps weigh one in all."""
    totals = np.zeros((len(_BIN_EDGES) + 1, 3))
    for run in runs:
        scores = [pair[VERDICTS.index(head)] for pair in run.judge.scores[:-1]]
        if scores and run.saved.run.resolved is not None and not run.record.hold:
            came_true = run.saved.run.resolved == (head == "success")
            rows = np.array([(100 * score, 100 * came_true, 1) for score in scores])
            np.add.at(totals, np.digitize(scores, _BIN_EDGES), rows / len(scores))
    bins = totals[1:].tolist()
    return [{"predicted": p / n, "observed": o / n, "runs": n} for p, o, n in bins if n]


def levels(summary: Summary) -> list[float]:
    """The policy's own comes first."""
    return list(dict.fromkeys([point(summary.shown)[0], *LEVELS]))


def curves(summary: Summary, jobs: int = 1) -> dict[str, list[Point]]:
    """The model's frontier beside two simpler rules'. Empty unless heads judge runs by steps."""
    folds, policy = summary.folds, summary.policy
    if policy.spend or not any(run.readings is not None for fold in folds for run in fold.runs):
        return {}
    judges = {"model": folds} | ({"history": blind} if (blind := history_only(folds)) else {})
    jobs = jobs if sum(len(fold.runs) for fold in folds) >= _WORTH_WORKERS else 1
    shared = policy, summary.conditions, levels(summary)
    traced = parallel_map(frontier, [*judges.values()], *shared, jobs=jobs, label="Replaying")
    return dict(zip(judges, traced, strict=True)) | {"step_cap": step_cap(folds)}


def history_only(folds: Sequence[Fold]) -> list[Fold]:
    """The same sweeps, judged without reading the runs. Empty if the recipe keeps no history."""
    return [
        evolve(fold, model=evolve(fold.model, predictor=fold.model.predictor.history_only()))
        for fold in folds
        if isinstance(fold.model.predictor, Default)
    ]


def point(sweeps: Iterable[Sequence[ReplayedRun]]) -> Point:
    runs = [run for sweep in sweeps for run in sweep]
    saved = sum(r.saved.steps - d.step for r in runs if (d := r.record.draw) and not d.finished)
    steps = max(sum(run.saved.steps for run in runs), 1)
    return wrong_rates(runs)["wrong_of_runs"].percent, 100 * saved / steps


def frontier(
    folds: Sequence[Fold], policy: Policy, how: Conditions, levels: Sequence[float] = LEVELS
) -> list[Point]:
    """Move the policy's threshold, with every flag enforced and no cap on risk."""
    policy = evolve(policy, enforce=1.0, max_stop_error=0.499)

    def at(risk: float) -> Point:
        if policy.budget is None:
            moved = evolve(policy, success_threshold=1 - risk, failure_threshold=1 - risk)
        else:
            moved = evolve(policy, budget=100.0)
        return point(fold.play(moved, how, risk) for fold in folds)

    # Loosen the line until it is well past the levels, then halve the gaps that span one.
    points: dict[float, Point] = {}
    for risk in (0.49 / 2**power for power in range(14, -1, -1)):
        points[risk] = at(risk)
        if points[risk][0] > 2.5 * max(levels):
            break
    for level in list(levels) * _HALVINGS:
        for low, high in pairwise(sorted(points)):
            if points[low][0] <= level < points[high][0]:
                points[math.sqrt(low * high)] = at(math.sqrt(low * high))
    return sorted(set(points.values()))


def step_cap(folds: Sequence[Fold]) -> list[Point]:
    """The baseline with no model: fail every run that is not done after N steps, for each N."""
    runs = [saved for fold in folds for saved in fold.runs]
    steps, passed = np.array([(saved.steps, saved.run.resolved is True) for saved in runs]).T
    known = max(sum(saved.run.resolved is not None for saved in runs), 1)
    cuts = ((steps - cap).clip(0) for cap in np.unique(steps))
    return sorted(
        (100 * int(passed @ (c > 0)) / known, 100 * int(c.sum()) / int(steps.sum())) for c in cuts
    )


def best(points: Iterable[Point], level: float) -> float:
    """The most steps saved within `level` wrong per 100."""
    return max((saved for wrong, saved in points if wrong <= level), default=0.0)
