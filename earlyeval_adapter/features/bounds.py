"""Features see only the head and tail of a text, so that its size does not set their cost."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

#: Characters kept from each end.
END = 1000
_MAX_VALUES = 48


def clip(text: str, end: int = END) -> str:
    return text if len(text) <= 2 * end + 1 else f"{text[:end]}\n{text[-end:]}"


def leaves(arguments: Mapping[str, Any]) -> list[str]:
    """The first strings and numbers in nested arguments, breadth first."""
    found = []
    queue = list(islice(arguments.values(), _MAX_VALUES))
    for value in queue:
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, dict | list | tuple):
            inner = value.values() if isinstance(value, dict) else value
            queue.extend(islice(inner, _MAX_VALUES - len(queue)))
        elif isinstance(value, int | float) and abs(value) < 1e18:
            found.append(str(value))
    return found
