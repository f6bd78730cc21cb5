"""Reading JSON within stated limits and writing whole files, with errors that name the file."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

from attrs import frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.schema import Skipped

T = TypeVar("T")

#: For one JSON file, or one line of a JSON Lines file.
MAX_BYTES = 256 * 2**20
_TOO_LARGE = f"larger than the limit of {MAX_BYTES // 2**20} MiB"
_SPAN_BYTES = 8 * 2**20

#: What a reader raises on valid JSON of the wrong shape, or on a file that has gone.
UNREADABLE = (
    InputError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    MemoryError,
)


def reason(error: BaseException) -> str:
    """Why a reader gave up, in a user's words."""
    match error:
        case json.JSONDecodeError() if not error.doc.strip():
            return "empty"
        case json.JSONDecodeError():
            return f"not valid JSON, or cut off: {error.msg} (character {error.pos})"
        case RecursionError():
            return "nested too deeply"
        case MemoryError():
            return "too large for the memory"
        case KeyError():
            return f"has no {error}"
        case OSError():
            return error.strerror or str(error)
        case InputError() | ValueError():
            return str(error)
    return f"not laid out as expected ({error})"


def read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(_TOO_LARGE)
        if not path.is_file():  # a pipe would block, and a device never end
            raise ValueError("not a regular file")
        return json.loads(path.read_bytes())
    except UNREADABLE as error:
        raise InputError(f"{path}: {reason(error)}") from error


@frozen
class Span:
    """Some consecutive lines of a file."""

    #: Where the first of them starts, in bytes, and its number.
    offset: int = 0
    first: int = 1
    #: None is up to the end.
    lines: int | None = None


WHOLE = Span()


def spans(path: Path) -> Iterator[Span]:
    """The whole file, in pieces that are each worth handing to a worker."""
    offset, first = 0, 1
    with path.open("rb") as file:
        while len(block := file.read(_SPAN_BYTES)) == _SPAN_BYTES:
            if lines := block.count(b"\n"):
                yield Span(offset, first, lines)
                offset, first = file.tell() - len(block) + block.rindex(b"\n") + 1, first + lines
    yield Span(offset, first)


def read_lines(
    path: Path, convert: Callable[[Any], T], span: Span = WHOLE
) -> Iterator[T | Skipped]:
    """Stream a JSON Lines file through `convert`. A bad line costs only itself."""
    with path.open("rb") as file:
        if span.offset:  # a pipe cannot seek
            file.seek(span.offset)
        lines = islice(iter(partial(file.readline, MAX_BYTES + 1), b""), span.lines)
        for number, line in enumerate(lines, span.first):
            if len(line) > MAX_BYTES:
                yield Skipped(f"{path}:{number}", _TOO_LARGE)
                while line and not line.endswith(b"\n"):
                    line = file.readline(2**20)
            elif not line.isspace():
                try:
                    yield convert(json.loads(line))
                except UNREADABLE as error:
                    yield Skipped(f"{path}:{number}", reason(error))


def peek(path: Path, size: int = 4096) -> bytes:
    """The start of a file, to recognise its format by."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path` and then rename, so that a failure leaves what was there."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: {reason(error)}") from error
