"""What stops saved. Live, the rest of a stopped run never happened, so it has to be estimated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import frozen

from earlyeval_adapter.records import Flag, RunRecord
from earlyeval_adapter.usage import Usage

#: With fewer finished flags than this, their lengths are a worse guide than the model's guess.
_ENOUGH_AUDITS = 5
#: The share of runs that must have a cost for it to stand for them all.
_PRICED = 0.9
MEASURES = ("cost", "steps", "input_tokens", "cached_tokens", "output_tokens")

#: A value for each of MEASURES. Input here leaves out the cached part, which is cheap.
Amounts = Sequence[float]


@frozen
class Share:
    saved: float
    #: What the runs would have used with no stop.
    total: float
    percent: float


@frozen(kw_only=True)
class Savings:
    #: Of the runs that have one. None unless nearly all do.
    cost: Share | None
    steps: Share
    #: Not counting cached input.
    input_tokens: Share
    cached_tokens: Share
    output_tokens: Share
    #: The savings are a forecast of steps that were never taken.
    estimated: bool
    #: Some token counts come from the length of the text.
    tokens_estimated: bool


def amounts(usage: Usage) -> Amounts:
    fresh = usage.input_tokens - usage.cached_tokens
    return usage.cost or 0.0, usage.steps, fresh, usage.cached_tokens, usage.output_tokens


def measured(pairs: Iterable[tuple[Usage, Usage]]) -> Savings:
    """From each run's usage up to where it stops, and up to its own end."""
    pairs = list(pairs)
    used = _sum(amounts(before) for before, _ in pairs)
    total = _sum(amounts(whole) for _, whole in pairs)
    return _savings(_less(total, used), total, [whole for _, whole in pairs], estimated=False)


def would_stop(run: RunRecord) -> bool:
    """The run's flag is one that the policy stops, but for the draw of audits."""
    return run.flag is not None and run.flag.action in ("stop", "audit")


def if_enforced(records: Iterable[RunRecord]) -> Savings:
    """What the flags of a shadowed sweep would have saved. Those runs finished, so it is known."""
    return measured(
        (run.flag.usage if run.flag and would_stop(run) else run.usage, run.usage)
        for run in records
        if run.ended
    )


def estimated(records: Iterable[RunRecord]) -> Savings | None:
    """What the stops saved, going by the flagged runs that finished. None if nothing tells."""
    runs = [run for run in records if run.ended]
    stops = [run.flag for run in runs if run.flag and run.stopped]
    finished = [(run.flag, run.usage) for run in runs if run.flag and not run.stopped]
    rest = _sum(_less(amounts(usage), amounts(flag.usage)) for flag, usage in finished)
    expected = sum(flag.remaining for flag, _ in finished)
    if len(finished) >= _ENOUGH_AUDITS and expected:
        scale = sum(flag.remaining for flag in stops) / expected
        saved: Amounts = [scale * amount for amount in rest]
    elif all(flag.remaining == 1 for flag in stops):  # a model that makes no guess
        return None
    else:
        saved = _sum(map(_at_same_pace, stops))
    total = _sum([saved, *(amounts(run.usage) for run in runs)])
    return _savings(saved, total, [run.usage for run in runs], estimated=True)


def _at_same_pace(flag: Flag) -> Amounts:
    return [amount * flag.remaining / flag.step for amount in amounts(flag.usage)]


def _savings(saved: Amounts, total: Amounts, runs: Sequence[Usage], *, estimated: bool) -> Savings:
    cost, steps, fresh, cached, output = (
        Share(part, whole, 100 * part / whole if whole else 0.0)
        for part, whole in zip(saved, total, strict=True)
    )
    priced = cost.total and sum(usage.cost is not None for usage in runs) >= _PRICED * len(runs)
    return Savings(
        cost=cost if priced else None,
        steps=steps,
        input_tokens=fresh,
        cached_tokens=cached,
        output_tokens=output,
        estimated=estimated,
        tokens_estimated=any(usage.estimated for usage in runs),
    )


def _sum(rows: Iterable[Amounts]) -> Amounts:
    return [sum(column) for column in zip([0] * len(MEASURES), *rows, strict=True)]


def _less(whole: Amounts, part: Amounts) -> Amounts:
    return [a - b for a, b in zip(whole, part, strict=True)]
