"""One self-contained HTML page: no script, and nothing to fetch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from earlyeval_adapter.report import charts, curves, tables, words
from earlyeval_adapter.report.compare import Comparison
from earlyeval_adapter.report.gate import proven_wrong
from earlyeval_adapter.report.sweep import Report
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.text import plain


def _text(value: Any) -> Any:
    """Escaping deals with markup. This deals with control codes, and with what UTF-8 lacks."""
    if value is None:
        return "\N{EN DASH}"
    return plain(value) if type(value) is str else value


def render(template: str, **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals |= {"charts": charts, "tables": tables}
    pages.filters |= {"percent": tables.percent, "signed": tables.signed, "some": words.some}
    pages.tests["proven_wrong"] = proven_wrong
    return pages.get_template(template).render(values)


def write_page(path: Path, page: str) -> None:
    with replacing(path) as file:
        file.write(page.encode())


def report_page(reports: Sequence[Report], comparisons: Sequence[Comparison] = ()) -> str:
    return render(
        "report.html",
        reports=reports,
        comparisons=comparisons,
        names=tables.labels(reports),
        words=words,
        plots=_plots,
    )


def _plots(report: Report) -> tuple[charts.Plot | None, charts.Plot | None]:
    tradeoff = None
    if found := curves.tradeoffs(report.records):
        flags, caps = found
        lines = {("model", "Flags, safest first"): flags, ("cap", "Step cap"): caps}
        tradeoff = charts.tradeoff(lines, flags[-1], "Every flag")
    heads = curves.calibration(report.records)
    return tradeoff, charts.reliability(heads) if heads else None
