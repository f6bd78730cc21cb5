"""What a run has cost so far, from the host's counts or else estimated from its text."""

from __future__ import annotations

from attrs import frozen

from earlyeval_adapter.schema import Step

_CHARACTERS_PER_TOKEN = 4


@frozen
class Usage:
    steps: int = 0
    #: Cached tokens included.
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    #: Some step had no token counts.
    estimated: bool = False
    #: The agent's own time.
    seconds: float | None = None

    @property
    def price(self) -> tuple[str, float] | None:
        return price(self.cost, self.seconds, self.input_tokens, self.output_tokens, self.steps)


def price(
    cost: float | None,
    seconds: float | None,
    sent: int | None,
    written: int | None,
    steps: int | None,
) -> tuple[str, float] | None:
    """The best unit in which a run's cost is known, and the amount."""
    tokens = (sent or 0) + (written or 0)
    amounts = ("cost", cost), ("seconds", seconds), ("tokens", tokens), ("steps", steps)
    return next(((unit, amount) for unit, amount in amounts if amount), None)


class Meter:
    def __init__(self, prompt: str) -> None:
        self.usage = Usage()
        self._context = len(prompt) // _CHARACTERS_PER_TOKEN
        self._sent = 0

    def add(self, step: Step) -> Usage:
        """Estimates take each request to resend the whole run, with the last request cached."""
        step.check()  # a NaN in the totals would spoil every later read of the ledger
        written = step.output_tokens
        if written is None:
            arguments = sum(len(str(v)) for call in step.calls for v in call.arguments.values())
            written = (len(step.thought) + arguments) // _CHARACTERS_PER_TOKEN
        estimated = step.input_tokens is None
        sent = self._context if step.input_tokens is None else step.input_tokens
        cached = self._sent if estimated else step.cached_tokens or 0
        self._sent = sent
        self._context = sent + written + len(step.observation) // _CHARACTERS_PER_TOKEN
        last = self.usage
        self.usage = Usage(
            last.steps + 1,
            last.input_tokens + sent,
            last.cached_tokens + cached,
            last.output_tokens + written,
            last.cost if step.cost is None else (last.cost or 0) + step.cost,
            last.estimated or estimated,
        )
        return self.usage
