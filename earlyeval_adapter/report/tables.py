"""A report in tables, shared by the terminal and the page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import frozen

from earlyeval_adapter.report.savings import Savings
from earlyeval_adapter.report.text import dollars


@frozen
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    #: This many columns are text, and the rest figures.
    left: int = 1
    note: str = ""


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.1f}%"


def signed(value: float | None) -> str | None:
    return None if value is None else f"{value:+.1f}" if round(value, 1) else "0.0"


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.2f}"


def drivers(pushes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {push:+.2f}" for name, push in pushes.items())


def savings_table(title: str, savings: Savings) -> Table:
    whole = "{:,.0f}".format
    measures = [
        ("Cost", savings.cost, dollars),
        ("Agent hours", savings.seconds, hours),
        ("Steps", savings.steps, whole),
        ("Uncached input tokens", savings.input_tokens, whole),
        ("Cached input tokens", savings.cached_tokens, whole),
        ("Output tokens", savings.output_tokens, whole),
    ]
    rows = [
        [name, written(share.saved), written(share.total), percent(share.percent)]
        for name, share, written in measures
        if share and share.total
    ]
    notes = {
        "Estimated from the runs that finished.": savings.estimated,
        "Some token counts are estimated from the length of the text.": savings.tokens_estimated,
    }
    note = " ".join(note for note, applies in notes.items() if applies)
    return Table(title, ["", "Saved", "Full sweep", "Share"], rows, note=note)
