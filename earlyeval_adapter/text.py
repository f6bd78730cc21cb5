"""Text for people to read, and the digest behind every id."""

from __future__ import annotations

import hashlib
import json


def plain(value: object) -> str:
    """With control codes spelled out: names from runs may hold a terminal's escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def digest(value: object) -> str:
    """SHA-256, in hex, of bytes or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()
