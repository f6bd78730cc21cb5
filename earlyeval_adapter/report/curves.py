"""What a live sweep's finished runs show of savings against errors, and of calibration."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.report.charts import Pair
from earlyeval_adapter.report.savings import would_stop

_RISK_EDGES = (0.01, 0.03, 0.1, 0.3)


def tradeoffs(records: Sequence[RunRecord]) -> tuple[list[Pair], list[Pair]] | None:
    """(Wrong per 100, percent of steps saved) for the flags, safest first, and for a step cap.

    An audit stands in for the stops that were drawn with it. None if no audit can.
    """
    graded = [run for run in records if run.outcome is not None]
    audits = [(run.flag, run) for run in graded if run.flag and would_stop(run)]
    if not audits or any(run.flag and not run.flag.finish_chance for run in records):
        return None
    weight = {run.id: 1 / run.flag.finish_chance if run.flag else 1 for run in graded}
    runs, steps = sum(weight.values()), sum(weight[run.id] * run.usage.steps for run in graded)

    def point(cuts: Sequence[tuple[RunRecord, int, bool]]) -> Pair:
        """From each run that is cut, the step at which, and whether that is wrong."""
        wrong = sum(weight[run.id] for run, _, mistaken in cuts if mistaken)
        saved = sum(weight[run.id] * (run.usage.steps - step) for run, step, _ in cuts)
        return 100 * wrong / runs, 100 * saved / max(steps, 1)

    audits.sort(key=lambda audit: audit[0].risk)
    each = (point([(run, flag.step, run.wrong)]) for flag, run in audits)
    caps = [
        point([(run, cap, bool(run.outcome)) for run in graded if run.usage.steps > cap])
        for cap in {run.usage.steps for run in graded}
    ]
    return list(accumulate(each, lambda a, b: (a[0] + b[0], a[1] + b[1]))), caps


def calibration(records: Sequence[RunRecord]) -> dict[str, list[tuple[float, float, float]]]:
    """By verdict: the score at the flag and how often it held, in percent, and the runs."""
    bins = defaultdict(list)
    for run in records:
        if run.flag and run.outcome is not None and not run.hold:
            bins[run.flag.verdict, bisect(_RISK_EDGES, run.flag.risk)].append(
                (100 * (1 - run.flag.risk), 100 * (not run.wrong))
            )
    heads: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for (verdict, _), flags in sorted(bins.items()):
        said, seen = (sum(column) / len(flags) for column in zip(*flags, strict=True))
        heads[verdict].append((said, seen, len(flags)))
    return heads
