"""A replay as one page."""

from __future__ import annotations

from attrs import astuple

from earlyeval_adapter.replay import words
from earlyeval_adapter.replay.summary import Summary
from earlyeval_adapter.report import charts
from earlyeval_adapter.report.page import render


def replay_page(summary: Summary) -> str:
    shown = summary.pooled.shown
    curves = {
        ("model", "This model"): summary.frontier,
        ("history", "History alone"): summary.history,
        ("cap", "Step cap"): summary.step_cap,
    }
    tradeoff = charts.tradeoff(
        {name: [*map(astuple, points)] for name, points in curves.items() if points},
        (shown.wrong_per_100, shown.steps_saved),
        f"The policy's {words.stop(summary)}s",
    )
    bins = {head: [*map(astuple, found)] for head, found in summary.calibration.items()}
    return render(
        "replay.html",
        summary=summary,
        words=words,
        tradeoff=tradeoff,
        reliability=charts.reliability(bins),
    )
