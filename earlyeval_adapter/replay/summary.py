"""What a policy saves and how far it moves the score, over seeds and beside simpler ways."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from attrs import evolve, frozen

from earlyeval_adapter.models.file import Model
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import Conditions, ReplayedRun, ScoredRun
from earlyeval_adapter.report.savings import Savings, Share, measured, would_stop
from earlyeval_adapter.report.score import Score, score
from earlyeval_adapter.schema import Run, task_key

#: Seeds are added until this many runs have been played, which takes a few seconds.
_ENOUGH_RUNS = 10_000
_FEWEST_SEEDS, _MOST_SEEDS = 2, 50
_AMOUNTS = ("cost", "seconds", "steps", "input_tokens", "cached_tokens", "output_tokens")
_SHIPPED = ("sampled", "failure-only-canary", "failure-only", "dual", "paper")
#: The mean absolute value of a standard normal.
_MEAN_ABSOLUTE = math.sqrt(2 / math.pi)


@frozen
class Spread:
    mean: float
    low: float
    high: float


@frozen(kw_only=True)
class Error:
    """How far reported scores are from the full sweeps', in points."""

    #: Absolute. Each seed's is the mean of its sweeps.
    points: Spread
    largest: float
    bias: float
    #: Half the width of the reported interval, and how often it held the full score, in percent.
    interval: float
    covered: float
    #: The expected absolute error of these simpler ways, at the same cost.
    random_subset: float
    fewer_attempts: float | None


@frozen(kw_only=True)
class OverSeeds:
    seeds: int
    #: The means of a play.
    stops: float
    savings: Savings
    #: Percent of cost, or else of time, tokens, steps or runs.
    saved: Spread
    #: None without outcomes.
    error: Error | None


@frozen
class _Play:
    """One sweep under one seed."""

    savings: Savings
    stops: int
    reported: Score | None


@frozen
class Summary:
    policy: Policy
    #: Of the first play. Each later one takes the next seed.
    conditions: Conditions
    folds: Sequence[Fold]
    #: Each sweep's runs in the first play.
    first: list[list[ReplayedRun]]
    #: These take a policy that enforces nothing to stop at every flag.
    shown: list[list[ReplayedRun]]
    sweeps: list[OverSeeds]
    pooled: OverSeeds

    @property
    def scores(self) -> list[tuple[str, float | None, Score | None]]:
        """Each sweep's name, its full score, and its reported score in the first play."""
        pairs = zip(self.folds, self.shown, strict=True)
        return [(fold.name, full_score(fold), score(graded(runs))) for fold, runs in pairs]


def summarise(
    folds: Sequence[Fold], policy: Policy, conditions: Conditions, seeds: int | None = 1
) -> Summary:
    """With `seeds=None`, as many as take a few seconds."""
    runs = sum(len(fold.runs) for fold in folds)
    seeds = seeds or _enough_seeds(runs * (2 if policy.min_step else 1))  # steps take as long again
    first = [fold.play(policy, conditions) for fold in folds]
    later = [evolve(conditions, seed=conditions.seed + number) for number in range(1, seeds)]
    plays = [
        [_play(played, policy), *(_play(fold.play(policy, how), policy) for how in later)]
        for fold, played in zip(folds, first, strict=True)
    ]
    each = [_over_seeds([fold], [own]) for fold, own in zip(folds, plays, strict=True)]
    shown, pooled = [as_shown(own, policy) for own in first], _over_seeds(folds, plays)
    return Summary(policy, conditions, folds, first, shown, each, pooled)


def try_policies(
    records: Sequence[RunRecord], model: Model, *, planned: bool = True
) -> dict[str, OverSeeds]:
    """What each shipped policy would have done with a job that stopped nothing, and is graded.

    The ledger keeps no steps, so runs are judged by history alone, and their cost is spread evenly
    over their steps.
    """
    ended = [run for run in records if run.ended and not run.set_aside]
    if any(run.stopped for run in records) or all(run.outcome is None for run in ended):
        return {}
    has_history = model.recipe == "default"
    has_steps = has_history and any(run.usage.steps and run.hold != "no-steps" for run in ended)
    fold = Fold("", model, [_scored(run, has_steps=has_steps) for run in ended])
    policies = [policy for policy in map(load_policy, _SHIPPED) if has_history or policy.spend]
    seeds, conditions = _enough_seeds(len(ended) * len(policies)), Conditions(planned=planned)
    return {each.name: summarise([fold], each, conditions, seeds).pooled for each in policies}


def _enough_seeds(runs: int) -> int:
    return min(max(_ENOUGH_RUNS // runs, _FEWEST_SEEDS), _MOST_SEEDS)


def _scored(record: RunRecord, *, has_steps: bool) -> ScoredRun:
    usage = record.usage
    totals = {name: getattr(usage, name) for name in _AMOUNTS if name != "steps"}
    run = Run(task=record.task, run=record.run, step_count=usage.steps, **totals)
    run = evolve(run, resolved=record.outcome, error=record.error)
    readings = np.zeros((usage.steps, 1)) if has_steps else None
    return ScoredRun(run, record.task_status, None, readings)


def as_shown(replayed: Sequence[ReplayedRun], policy: Policy) -> list[ReplayedRun]:
    """Under a policy that enforces nothing, as if every flag had stopped its run."""
    return [
        evolve(r, record=evolve(r.record, draw=evolve(flag, finished=False, finish_chance=0.0)))
        if not policy.enforce and (flag := r.record.flag) and would_stop(r.record)
        else r
        for r in replayed
    ]


def savings_of(replayed: Iterable[ReplayedRun]) -> Savings:
    runs = ((run.record.draw, run.saved.total) for run in replayed)
    return measured((d.usage if d and not d.finished else total, total) for d, total in runs)


def graded(replayed: Iterable[ReplayedRun]) -> list[RunRecord]:
    """The ledger after grading. Saved runs with no grade are no part of the full score either."""
    return [r.graded for r in replayed if r.saved.run.resolved is not None or r.saved.run.error]


def full_score(fold: Fold) -> float | None:
    outcomes = [saved.run.resolved for saved in fold.runs if saved.run.resolved is not None]
    return 100 * fmean(outcomes) if outcomes else None


def pool(savings: Sequence[Savings], plays: int = 1) -> Savings:
    """The sum for one play. Cost and time are of the sweeps that have them, if half or more do."""

    def total(name: str) -> Share | None:
        shares = [share for each in savings if (share := getattr(each, name))]
        if 2 * len(shares) < len(savings):
            return None
        saved, whole = sum(s.saved for s in shares), sum(s.total for s in shares)
        return Share(saved / plays, whole / plays, 100 * saved / whole if whole else 0.0)

    estimated = any(each.tokens_estimated for each in savings)
    return evolve(savings[0], tokens_estimated=estimated, **{n: total(n) for n in _AMOUNTS})  # type: ignore[arg-type]


def baseline_errors(fold: Fold, share: float) -> tuple[float, float | None]:
    """The expected error in points of running this share of the runs, by the normal approximation.

    First for a simple random sample. Then for fewer attempts at each task, if tasks have several:
    a stratified sample, which below one attempt a task is also a sample of the tasks.
    """
    tasks = defaultdict(list)
    for saved in fold.runs:
        if saved.run.resolved is not None:
            tasks[task_key(saved.run.task)].append(saved.run.resolved)
    attempts = np.array([len(outcomes) for outcomes in tasks.values()])
    rates = np.array([fmean(outcomes) for outcomes in tasks.values()])
    runs, rate = int(attempts.sum()), float(np.average(rates, weights=attempts))
    share = max(share, 1 / runs)
    simple = rate * (1 - rate) * (1 / share - 1) / max(runs - 1, 1)
    if runs < 2 * len(tasks):
        return 100 * _MEAN_ABSOLUTE * math.sqrt(simple), None
    # 2.5 attempts means two at half of the tasks and three at the rest.
    fewest, extra = np.divmod(np.maximum(share * attempts, 1), 1)
    inverse = (1 - extra) / fewest + extra / (fewest + 1) - 1 / attempts
    within = rates * (1 - rates) * attempts / np.maximum(attempts - 1, 1)
    covered = min(share * runs / len(tasks), 1)
    fewer = ((attempts / runs) ** 2 * within * inverse).sum() / covered
    fewer += rates.var() * (1 / covered - 1) / max(len(tasks) - 1, 1)
    return 100 * _MEAN_ABSOLUTE * math.sqrt(simple), 100 * _MEAN_ABSOLUTE * math.sqrt(fewer)


def _play(replayed: Sequence[ReplayedRun], policy: Policy) -> _Play:
    shown = as_shown(replayed, policy)
    return _Play(savings_of(shown), sum(r.record.stopped for r in shown), score(graded(shown)))


def _percent_saved(folds: Sequence[Fold], plays: Sequence[_Play]) -> float:
    """Of one play of each fold."""
    savings = pool([play.savings for play in plays])
    share = savings.cost or savings.seconds or savings.work[1]
    if share.total:
        return share.percent
    return 100 * sum(play.stops for play in plays) / sum(len(fold.runs) for fold in folds)


def _over_seeds(folds: Sequence[Fold], plays: Sequence[list[_Play]]) -> OverSeeds:
    """`plays` has a row for each fold, and a column for each seed."""
    seeds, every = len(plays[0]), [play for own in plays for play in own]
    return OverSeeds(
        seeds=seeds,
        stops=sum(play.stops for play in every) / seeds,
        savings=pool([play.savings for play in every], seeds),
        saved=_spread([_percent_saved(folds, column) for column in zip(*plays, strict=True)]),
        error=_error(folds, plays),
    )


def _error(folds: Sequence[Fold], plays: Sequence[Sequence[_Play]]) -> Error | None:
    offsets, baselines = [], []
    for fold, own in zip(folds, plays, strict=True):
        reported = filter(None, (play.reported for play in own))
        scores = [(each.headline, *each.interval) for each in reported if each.headline is not None]
        if (full := full_score(fold)) is not None and len(scores) == len(own):
            offsets.append(np.round(np.array(scores) - full, 9))
            saved = fmean(_percent_saved([fold], [play]) for play in own)
            baselines.append(baseline_errors(fold, 1 - saved / 100))
    if not offsets:
        return None
    errors, lows, highs = np.moveaxis(np.array(offsets), 2, 0)
    # A sweep of one attempt a task can only run fewer tasks, which is a random subset.
    fewer = [simple if error is None else error for simple, error in baselines]
    repeated = 2 * sum(error is not None for _, error in baselines) >= len(baselines)
    return Error(
        points=_spread(np.abs(errors).mean(axis=0).tolist()),
        largest=float(np.abs(errors).max()),
        bias=float(errors.mean()),
        interval=float((highs - lows).mean() / 2),
        covered=100 * float(((lows <= 0) & (highs >= 0)).mean()),
        random_subset=fmean(simple for simple, _ in baselines),
        fewer_attempts=fmean(fewer) if repeated else None,
    )


def _spread(values: Sequence[float]) -> Spread:
    return Spread(fmean(values), min(values), max(values))
