"""Whether the model earns its place: simpler rules, its reading of a run, and the ranking."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from attrs import evolve, frozen

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.replay.figures import Cut
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import Played
from earlyeval_adapter.report.compare import compare

AUC_STEP = 20
#: Flags are raised near 1, so that is where the bins are fine. Scores under a half are left out.
_EDGES = (0.5, 0.7, 0.85, 0.93, 0.97, 0.99)


@frozen
class Auc:
    step: int
    #: None without pairs.
    value: float | None
    pairs: int


@frozen
class Bin:
    """A score and how often it came true, in percent. A run's steps weigh one in all."""

    predicted: float
    observed: float
    runs: float


@frozen(kw_only=True)
class Ranking:
    sweeps: int
    #: None if all scores are equal.
    spearman: float | None
    same_rank: int
    #: Pairs of sweeps that differ beyond chance with full runs, and those that still do.
    clear_gaps: int
    gaps_kept: int
    #: The summed size of the clear gaps with stopping, in percent of their size without.
    gap_size: float | None
    #: The most that any gap changed, in points.
    largest_change: float


def history_only(folds: Sequence[Fold]) -> list[Fold] | None:
    """The same sweeps, judged without reading the runs. None if the recipe keeps no history."""
    blind = []
    for fold in folds:
        without_heads = getattr(fold.model.predictor, "history_only", None)
        if without_heads is None:
            return None
        blind.append(evolve(fold, model=evolve(fold.model, predictor=without_heads())))
    return blind


def within_task_auc(folds: Sequence[Fold], step: int = AUC_STEP) -> Auc:
    """How often the heads rank a passing run over a failing one of the same sweep and task."""
    tasks: dict[tuple[str, str], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for fold in folds:
        for entry in fold.entries:
            if entry.steps > step and entry.run.resolved is not None:
                reading = float(entry.readings[step - 1, 0])
                tasks[fold.name, entry.run.task][entry.run.resolved].append(reading)
    wins = [
        (passing > failing) + (passing == failing) / 2
        for sides in tasks.values()
        for failing, passing in product(*sides)
    ]
    return Auc(step, sum(wins) / len(wins) if wins else None, len(wins))


def calibration(played: Sequence[Played], head: str) -> list[Bin]:
    """One head's scores against the outcomes, over the steps at which it could flag a run."""
    totals = np.zeros((len(_EDGES) + 1, 3))
    for p in played:
        scores = getattr(p.scores, head)[:-1]
        if p.entry.run.resolved is None or p.record.hold or not len(scores):
            continue
        came_true = p.entry.run.resolved == (head == "success")
        rows = np.column_stack([scores, np.full(len(scores), came_true), np.ones(len(scores))])
        np.add.at(totals, np.digitize(scores, _EDGES), rows / len(scores))
    return [Bin(100 * said / n, 100 * seen / n, n) for said, seen, n in totals[1:].tolist() if n]


def ranking(sweeps: Sequence[Sequence[Played]], cut: Cut) -> Ranking | None:
    """None for fewer than two sweeps with outcomes."""
    known = [[p for p in sweep if p.entry.run.resolved is not None] for sweep in sweeps]
    both = [(_results(sweep, lambda _: False), _results(sweep, cut)) for sweep in known if sweep]
    if len(both) < 2:
        return None
    scores = np.array([[np.mean([bool(r.outcome) for r in runs]) for runs in s] for s in both]).T
    # Ties share the mean of their ranks.
    full, stopped = (np.sign(row[:, None] - row).sum(axis=1) for row in scores)
    gaps = [(compare(a[0], b[0]), compare(a[1], b[1])) for a, b in combinations(both, 2)]
    sizes = [(old.difference or 0, new.difference or 0, old.result) for old, new in gaps]
    clear = [(old, new) for old, new, result in sizes if result in ("first", "second")]
    return Ranking(
        sweeps=len(both),
        spearman=float(np.corrcoef(full, stopped)[0, 1]) if full.any() and stopped.any() else None,
        same_rank=int((full == stopped).sum()),
        clear_gaps=len(clear),
        gaps_kept=sum(old.result == new.result in ("first", "second") for old, new in gaps),
        gap_size=_size(clear),
        largest_change=max(abs(new - old) for old, new, _ in sizes),
    )


def _size(gaps: Sequence[tuple[float, float]]) -> float | None:
    total = sum(abs(old) for old, _ in gaps)
    return 100 * sum(new if old > 0 else -new for old, new in gaps) / total if gaps else None


def _results(sweep: Sequence[Played], cut: Cut) -> list[RunRecord]:
    """The records, with the verdict of each cut run taken as its outcome."""
    return [
        evolve(
            p.record,
            flag=None,
            outcome=p.entry.run.resolved != (cut(p.record) and p.mistaken),
        )
        for p in sweep
    ]
