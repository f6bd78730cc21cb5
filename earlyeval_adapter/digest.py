"""The one digest behind the ids of policies, models and sweeps."""

from __future__ import annotations

import hashlib
import json


def digest(value: object) -> str:
    """SHA-256, in hex, of bytes or of anything that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()
