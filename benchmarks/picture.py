"""docs/savings.svg: the score's error against cost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.corpus import Figures

Points = list[tuple[float, float]]
PATH = Path(__file__).parents[1] / "docs/savings.svg"
COLOURS = {"sampled": "#0969da", "A random subset": "#6e7781", "The paper's rule": "#bc4c00"}
#: A panel's plot area in pixels, and the largest error that fits.
WIDTH, HEIGHT, TOP = 320, 220, 5


def write(measured: Mapping[str, Sequence[tuple[str, str, Figures]]]) -> None:
    rows = [*measured["headline"], *measured["spends"]]
    table = [found for name, _, found in rows if name == "swe-bench-verified"]
    ours, theirs = (
        [found for _, case, found in measured["paper"] if case.startswith(policy)]
        for policy in ("sampled", "paper")
    )
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 345" role="img"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328" text-anchor="middle">',
        "<title>Score error against the share of the full cost that is spent</title>",
        '<rect width="800" height="345" fill="#fff"/>',
        '<text transform="translate(18 150) rotate(-90)">Mean score error, points</text>',
        *_panel(60, "SWE-bench Verified, in dollars", table, []),
        *_panel(450, "Terminal-Bench logs, in input tokens", ours, theirs),
        *(
            f'<text x="{250 + 150 * place}" y="332" fill="{colour}">● {name}</text>'
            for place, (name, colour) in enumerate(COLOURS.items())
        ),
        "</svg>\n",
    ]
    PATH.write_text("\n".join(parts), encoding="utf-8")


def _panel(left: int, title: str, ours: list[Figures], theirs: list[Figures]) -> Iterator[str]:
    yield f'<g transform="translate({left} 40)">'
    yield f'<text x="{WIDTH / 2}" y="-16" font-weight="bold">{title}</text>'
    yield f'<text x="{WIDTH / 2}" y="{HEIGHT + 40}">Share of the full cost spent</text>'
    for error in range(TOP + 1):
        y = HEIGHT * (1 - error / TOP)
        yield f'<path d="M0 {y:.0f}h{WIDTH}" stroke="#d0d7de"/>'
        yield f'<text x="-12" y="{y + 4:.0f}">{error}</text>'
    for share in range(0, 101, 25):
        yield f'<text x="{WIDTH * share / 100}" y="{HEIGHT + 18}">{share}%</text>'
    curves: list[Points] = [
        [(found.mean("saved"), found.error) for found in ours],
        [(found.mean("saved"), found.mean("random_subset")) for found in ours],
        [(found.mean("saved"), found.error) for found in theirs],
    ]
    for colour, points in zip(COLOURS.values(), curves, strict=True):
        places = [
            (round(WIDTH * (1 - saved / 100)), round(HEIGHT * (1 - error / TOP)))
            for saved, error in sorted(points)
            if error <= TOP
        ]
        line = " ".join(f"{x},{y}" for x, y in places)
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>' for x, y in places)
    yield "</g>"
