"""One self-contained HTML page: no script, and nothing to fetch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2

from earlyeval_adapter.report import charts, tables, text
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.text import plain, plural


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
    pages.globals |= {"charts": charts, "tables": tables, "text": text}
    pages.filters |= {"percent": tables.percent, "signed": tables.signed, "plural": plural}
    return pages.get_template(template).render(values)


def write_page(path: Path, page: str) -> None:
    with replacing(path) as file:
        file.write(page.encode())
