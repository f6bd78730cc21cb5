"""Two jobs on the tasks that they share: a paired t interval on credits, a task as the unit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from attrs import evolve, frozen

from earlyeval_adapter.records import Draw, RunRecord, SweepRecord
from earlyeval_adapter.report.estimate import Credit, credit_runs, draw_variance
from earlyeval_adapter.report.score import score
from earlyeval_adapter.schema import Run, task_key
from earlyeval_adapter.text import plural

Answer = Literal["worse", "better", "not worse", "undecided"]
Result = Literal["first", "second", "tie", "undecided", "ungraded", "disjoint"]
Remedy = Literal["grade", "rerun-errors", "reopen-first", "reopen-second", "reopen-both", "repeat"]
EXIT_CODES: dict[Answer, int] = {"worse": 1, "better": 0, "not worse": 0, "undecided": 3}
#: In points.
MARGIN = 5.0

_Tasks = Sequence[tuple[list[Credit], list[Credit]]]


@frozen
class Gap:
    """The second score less the first, in points."""

    difference: float
    #: Half the width of the 95% interval.
    reach: float
    #: How much further the guessed credits could move it, down and up.
    slack: tuple[float, float]
    #: The share of the variance that comes from each side's draws.
    drawn: tuple[float, float]

    @property
    def interval(self) -> tuple[float, float]:
        low, high = self.difference - self.reach, self.difference + self.reach
        return max(low - self.slack[0], -100), min(high + self.slack[1], 100)

    def answer(self, margin: float) -> Answer:
        low, high = self.interval
        if high < 0 or low > 0:
            return "worse" if high < 0 else "better"
        return "not worse" if low >= -margin else "undecided"


@frozen
class Change:
    task: str
    #: Passes, and graded runs.
    first: tuple[int, int]
    second: tuple[int, int]

    @property
    def gain(self) -> float:
        return self.second[0] / self.second[1] - self.first[0] / self.first[1]


@frozen(kw_only=True)
class Comparison:
    result: Result
    decision: Answer = "undecided"
    margin: float
    #: Shared tasks, the pairs of runs on them, and the tasks that only one side has.
    tasks: int
    pairs: int
    unshared: int
    #: Runs lost to infrastructure, on each side.
    errors: tuple[int, int]
    #: In points, with errors counted as the host counts them.
    difference: float | None = None
    interval: tuple[float, float] | None = None
    #: As expected with every run finished, if the difference stays.
    paired_interval: tuple[float, float] | None = None
    #: The interval with errors left out, if some were counted as failures.
    without_errors: tuple[float, float] | None = None
    #: Tasks with outcomes on both sides whose pass rates differ, the largest changes first.
    changed: Sequence[Change] = ()
    #: The cheapest way to settle it, and about how many runs that takes.
    remedy: Remedy | None = None
    runs_needed: int = 0
    #: If it is undecided, the runs that have no outcome, the least predictable first.
    finish: Sequence[RunRecord] = ()


def compare(
    first: Iterable[RunRecord], second: Iterable[RunRecord], margin: float = MARGIN
) -> Comparison:
    tasks, unshared = _paired(first, second)
    a, b = ([credit.run for task in tasks for credit in task[side]] for side in (0, 1))
    found = Comparison(
        result="disjoint",
        margin=margin,
        tasks=len(tasks),
        pairs=sum(min(map(len, task)) for task in tasks),
        unshared=unshared,
        errors=(sum(run.error for run in a), sum(run.error for run in b)),
    )
    if len(tasks) < 2:
        return found
    if any((scored := score(runs)) and scored.headline is None for runs in (a, b)):
        return evolve(found, result="ungraded", remedy="grade")

    # An outage lowers the score and says nothing of the agent, so the answer leaves errors out.
    gap = clean = _gap(tasks)
    if any(run.error and run.outcome is not None for run in a + b):
        sides = ([evolve(r, outcome=r.evidence) if r.error else r for r in runs] for runs in (a, b))
        clean = _gap(_paired(*sides)[0])
    decision = clean.answer(margin) if clean else "undecided"
    outage = decision != "worse" and gap is not None and gap.answer(margin) == "worse"
    if gap is None or clean is None or outage:
        found = evolve(found, result="undecided", remedy="rerun-errors")
        found = evolve(found, runs_needed=sum(found.errors))
    elif decision == "undecided":
        unknown = [run for run in a + b if run.outcome is None and not run.error]
        unknown.sort(key=lambda run: -run.draw.risk if run.draw and run.stopped else -1)
        remedy, needed = _cheapest(clean, margin, a, b)
        found = evolve(found, result="undecided" if unknown else "tie", finish=unknown)
        found = evolve(found, remedy=remedy, runs_needed=needed)
    else:
        results: dict[Answer, Result] = {"worse": "first", "better": "second", "not worse": "tie"}
        found = evolve(found, result=results[decision], decision=decision)
    if gap is None:
        return found
    return evolve(
        found,
        difference=gap.difference,
        interval=gap.interval,
        paired_interval=_finished(gap, sum(gap.drawn)).interval,
        without_errors=clean.interval if clean and clean is not gap else None,
        changed=sorted(_changes(tasks), key=lambda change: (-abs(change.gain), change.gain)),
    )


def as_record(number: int, run: Run) -> RunRecord:
    """A saved run as the ledger would hold it. Any fixed prediction keeps a credit unbiased."""
    chance = 0.5 if run.chance is None else run.chance
    # A stop that does not give its chance of finishing is taken to have had none.
    finish_chance = 0 if run.stopped and run.finish_chance == 1 else run.finish_chance
    draw = Draw(step=0, chance=chance, finish_chance=finish_chance, finished=not run.stopped)
    return RunRecord(
        id=number,
        sweep=run.sweep,
        run=run.run,
        task=run.task,
        attempt=0,
        draw=draw,
        ended=True,
        outcome=run.resolved,
        error=run.error and not run.stopped,
    )


def _paired(first: Iterable[RunRecord], second: Iterable[RunRecord]) -> tuple[_Tasks, int]:
    """Both sides' credits on each shared task, and how many tasks are not shared."""
    tasks: dict[str, tuple[list[Credit], list[Credit]]] = defaultdict(lambda: ([], []))
    for side, records in enumerate((first, second)):
        for credit in credit_runs(records):
            tasks[task_key(credit.run.task)][side].append(credit)
    shared = [task for task in tasks.values() if all(task)]
    return shared, len(tasks) - len(shared)


def _gap(tasks: _Tasks) -> Gap | None:
    """None if errors leave fewer than two tasks with something on both sides."""
    from scipy.special import stdtrit  # slow to load

    gains, weights, down, up = [], [], 0.0, 0.0
    for old, new in tasks:
        pairs = min(len(old), len(new))
        (a, a_weight), (b, b_weight) = (
            (fmean([c.value for c in side]), fmean([c.weight for c in side])) for side in (old, new)
        )
        # A run that is left out takes its partner on the other side with it.
        gains.append(pairs * (b * a_weight - a * b_weight))
        weights.append(pairs * a_weight * b_weight)
        for side in (old, new):
            for guess in (c.value if side is new else 1 - c.value for c in side if c.guessed):
                down += max(guess, 0) * pairs / len(side)
                up += max(1 - guess, 0) * pairs / len(side)
    size, total = sum(map(bool, weights)), sum(weights)
    if size < 2 or total <= 0:
        return None
    mean = sum(gains) / total
    spread = sum((gain - mean * weight) ** 2 for gain, weight in zip(gains, weights, strict=True))
    # An imagined win and loss of up to two runs each keep false alarms under 5% (measured by
    # benchmarks/comparisons.py). With the floor of a whole task each, a few tasks prove nothing.
    each = total / size
    variance = max(spread * size / (size - 1) + 2 * min(each, 2) ** 2, 2 * each**2) / total**2
    sides = ([credit for task in tasks for credit in task[side]] for side in (0, 1))
    first, second = (draw_variance(side) / len(side) ** 2 / variance for side in sides)
    # Shared draws partly cancel, so their sum can overshoot. The cap is by judgement.
    scale = 0.75 / max(first + second, 0.75)
    return Gap(
        difference=min(max(100 * mean, -100), 100),
        reach=100 * float(stdtrit(size - 1, 0.975)) * math.sqrt(variance),
        slack=(100 * down / total, 100 * up / total),
        drawn=(scale * first, scale * second),
    )


def _finished(gap: Gap, removed: float) -> Gap:
    """As expected once that share of the variance is gone, and no credit is a guess."""
    return evolve(gap, reach=gap.reach * math.sqrt(1 - removed), slack=(0, 0))


def _cheapest(
    gap: Gap, margin: float, first: Sequence[RunRecord], second: Sequence[RunRecord]
) -> tuple[Remedy, int]:
    """The fewest runs that are expected to settle it, if the difference stays as it is."""
    old, new = (sum(run.stopped for run in runs) for runs in (first, second))
    options: list[tuple[Remedy, int, float]] = [("reopen-both", old + new, sum(gap.drawn))]
    if not any(run.draw and not run.draw.finish_chance for run in (*first, *second)):
        singly: list[tuple[Remedy, int, float]] = [
            ("grade", 0, 0),
            ("reopen-first", old, gap.drawn[0]),
            ("reopen-second", new, gap.drawn[1]),
        ]
        options = singly + options
    for remedy, runs, removed in sorted(options, key=lambda option: option[1]):
        if _finished(gap, removed).answer(margin) != "undecided":
            return remedy, runs
    room = max(-gap.difference, gap.difference + margin, 0.1)
    times = (_finished(gap, sum(gap.drawn)).reach / room) ** 2
    return "repeat", math.ceil(times * (len(first) + len(second)) / 2)


def _changes(tasks: _Tasks) -> Iterator[Change]:
    for task in tasks:
        old, new = ([c.run.evidence for c in side if c.run.evidence is not None] for side in task)
        if old and new and sum(old) * len(new) != sum(new) * len(old):
            yield Change(task[1][0].run.task, (sum(old), len(old)), (sum(new), len(new)))


def comparison_lines(old: SweepRecord, new: SweepRecord, found: Comparison) -> Iterator[str]:
    """The answer, the difference, and what to do if it is undecided."""
    first, second = (f"job {job.id}" if old.name == new.name else job.name for job in (old, new))
    margin = f"{found.margin:g} point{'' if found.margin == 1 else 's'}"
    yield {
        "disjoint": f"Undecided: {first} and {second} share {plural(found.tasks, 'task')}.",
        "grade": f"Undecided: some runs of {first} or {second} have no grade yet.",
        "rerun-errors": "Undecided: runs were lost to errors, and the rest show no worse agent.",
        "worse": f"Worse: {second} scores below {first}.",
        "better": f"Better: {second} scores above {first}.",
        "not worse": f"Not worse: {second} is not below {first} by more than {margin}.",
    }.get(
        found.remedy or ("disjoint" if found.result == "disjoint" else found.decision),
        f"Undecided: {second} may be below {first} by more than {margin}.",
    )
    if found.interval:
        yield (
            f"The difference is {found.difference:+.1f} points (95% interval "
            f"{_signed(found.interval)}), on {plural(found.tasks, 'shared task')}."
        )
        if found.unshared:
            yield f"Left out: {plural(found.unshared, 'task')} that only one of them ran."
    if any(found.errors):
        line = f"Lost to errors: {plural(found.errors[0], 'run')} of {first}"
        line += f" and {found.errors[1]:,} of {second}."
        clean = found.without_errors
        yield f"{line} Without them, the interval is {_signed(clean)}." if clean else line
    if found.remedy:
        runs = plural(found.runs_needed, "run")
        how = {
            "grade": "finish and grade the remaining runs",
            "rerun-errors": f"run the lost {runs} again",
            "reopen-first": f"finish the {runs} that {first} left out, with `earlyeval reopen`",
            "reopen-second": f"finish the {runs} that {second} left out, with `earlyeval reopen`",
            "reopen-both": f"finish the {runs} that the two left out, with `earlyeval reopen`",
            "repeat": f"add tasks or attempts, to about {runs} or more on each side, none skipped",
        }[found.remedy]
        yield f"To settle it, {how}."


def _signed(ends: tuple[float, float]) -> str:
    return f"{ends[0]:+.1f} to {ends[1]:+.1f}"
