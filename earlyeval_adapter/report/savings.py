"""What skips and stops saved. Live, that work never happened, so it has to be estimated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from attrs import frozen

from earlyeval_adapter.records import Draw, RunRecord
from earlyeval_adapter.usage import Usage

#: With fewer finished flags than this, their lengths are a worse guide than the model's guess.
_ENOUGH_AUDITS = 5
#: The share of runs that must have a cost, or a time, for it to stand for them all.
_MOSTLY = 0.9

#: Dollars, seconds, steps, and tokens of uncached input, cached input and output.
_Amounts = Sequence[float]


@frozen
class Share:
    saved: float
    #: What the runs would have used with no stop.
    total: float
    percent: float


@frozen(kw_only=True)
class Savings:
    #: US dollars and the agent's own time. None unless nearly all runs have one.
    cost: Share | None
    seconds: Share | None
    #: These have a total of 0 where the host gives no count.
    steps: Share
    #: Not counting cached input, which is cheap.
    input_tokens: Share
    cached_tokens: Share
    output_tokens: Share
    #: The savings are a forecast of work that was never done.
    estimated: bool
    #: Some token counts come from the length of the text.
    tokens_estimated: bool

    @property
    def work(self) -> tuple[str, Share]:
        """Tokens, or else steps: what a policy goes by where there is no cost or time."""
        kinds = self.input_tokens, self.cached_tokens, self.output_tokens
        saved, total = sum(kind.saved for kind in kinds), sum(kind.total for kind in kinds)
        return (
            ("tokens", Share(saved, total, 100 * saved / total)) if total else ("steps", self.steps)
        )


def measured(pairs: Iterable[tuple[Usage, Usage]]) -> Savings:
    """From each run's usage up to where it stops (`Usage()` for a skip), and up to its own end."""
    pairs = list(pairs)
    saved = _sum(_rest(before, whole) for before, whole in pairs if before is not whole)
    wholes = [whole for _, whole in pairs]
    return _savings(saved, _sum(map(_amounts, wholes)), wholes, estimated=False)


def would_stop(run: RunRecord) -> bool:
    """The run's flag is one that the policy stops, but for the draw of audits."""
    return run.flag is not None and run.flag.hold is None


def if_enforced(records: Iterable[RunRecord]) -> Savings:
    """What the flags of a shadow job would have saved. Those runs finished, so it is known."""
    return measured(
        (run.flag.usage if run.flag and would_stop(run) else run.usage, run.usage)
        for run in records
        if run.ended
    )


def estimated(records: Iterable[RunRecord]) -> Savings | None:
    """What the stops saved, going by the runs that finished. None if nothing tells."""
    runs = [run for run in records if run.over]
    finished = [run for run in runs if not (run.stopped or run.error)]
    saved = []
    if skipped := sum(run.expected_cost for run in runs if run.skipped):
        if not finished:
            return None
        weighed = [(run, run.draw.finish_chance if run.draw else 1) for run in finished]
        used = _sum(_times(1 / q, _amounts(run.usage)) for run, q in weighed)
        saved.append(_times(skipped / sum(run.expected_cost / q for run, q in weighed), used))
    if stops := _drawn_in_mid_run(run for run in runs if run.stopped):
        audits = _drawn_in_mid_run(finished)
        expected = sum(draw.remaining for draw, _ in audits)
        if len(audits) >= _ENOUGH_AUDITS and expected:
            rest = _sum(_rest(draw.usage, usage) for draw, usage in audits)
            saved.append(_times(sum(draw.remaining for draw, _ in stops) / expected, rest))
        elif all(draw.remaining == 1 for draw, _ in stops):  # a model that makes no guess
            return None
        else:
            saved += [_times(draw.remaining / draw.step, _amounts(usage)) for draw, usage in stops]
    total = _sum([*saved, *(_amounts(run.usage) for run in runs)])
    started = [run.usage for run in runs if not (run.skipped or run.error)]
    return _savings(_sum(saved), total, started, estimated=True)


def _drawn_in_mid_run(runs: Iterable[RunRecord]) -> list[tuple[Draw, Usage]]:
    return [(run.draw, run.usage) for run in runs if run.draw and run.draw.step]


def _amounts(usage: Usage) -> _Amounts:
    fresh, cached = usage.input_tokens - usage.cached_tokens, usage.cached_tokens
    return usage.cost or 0, usage.seconds or 0, usage.steps, fresh, cached, usage.output_tokens


def _rest(before: Usage, whole: Usage) -> _Amounts:
    """What a run used after a point. Totals known only at its end are spread over its steps."""
    left = 1 - before.steps / whole.steps if whole.steps else float(before != whole)
    pairs = zip(_amounts(before), _amounts(whole), strict=True)
    return [max(total - used, 0) if used else left * total for used, total in pairs]


def _savings(
    saved: _Amounts, total: _Amounts, runs: Sequence[Usage], *, estimated: bool
) -> Savings:
    cost, seconds, steps, fresh, cached, output = (
        Share(part, whole, 100 * part / whole if whole else 0.0)
        for part, whole in zip(saved, total, strict=True)
    )
    priced = sum(usage.cost is not None for usage in runs) >= _MOSTLY * len(runs)
    timed = sum(usage.seconds is not None for usage in runs) >= _MOSTLY * len(runs)
    return Savings(
        cost=cost if priced and cost.total else None,
        seconds=seconds if timed and seconds.total else None,
        steps=steps,
        input_tokens=fresh,
        cached_tokens=cached,
        output_tokens=output,
        estimated=estimated,
        tokens_estimated=any(usage.estimated for usage in runs),
    )


def _sum(rows: Iterable[_Amounts]) -> _Amounts:
    return [sum(column) for column in zip(_amounts(Usage()), *rows, strict=True)]


def _times(factor: float, amounts: _Amounts) -> _Amounts:
    return [factor * amount for amount in amounts]
