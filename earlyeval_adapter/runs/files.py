"""Reading JSON within stated limits and writing whole files, with errors that name the file."""

from __future__ import annotations

import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar

from attrs import frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.schema import Skipped

T = TypeVar("T")

#: For one JSON file, or one line of a JSON Lines file.
MAX_BYTES = 256 * 2**20
_TOO_LARGE = f"larger than the limit of {MAX_BYTES // 2**20} MiB"
_SPAN_BYTES = 8 * 2**20
#: After this many unreadable lines in a row, the file is taken not to be a log at all.
_MAX_BAD_LINES = 1000

LOG_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt")
_GZIPPED = tuple(f"{suffix}.gz" for suffix in LOG_SUFFIXES)

NOT_UTF_8 = "not UTF-8 text. Save it as UTF-8"
UTF_16 = rb'^(\xff\xfe|\xfe\xff|\0?[\[{]\0["{\s]\0)'
_INDENTED = rb"^(\xef\xbb\xbf)?\s*[\[{]\s*?\n"
#: Starts of files whose lines would each seem broken, though the file is sound.
_NOT_LINES = {UTF_16: NOT_UTF_8, _INDENTED: "indented JSON, where each run must be on one line"}

_BAD_FILE = (InputError, OSError, EOFError, zlib.error, RecursionError, MemoryError)
#: What a reader raises on a bad file, or on valid JSON of the wrong shape.
UNREADABLE = (*_BAD_FILE, ValueError, LookupError, TypeError, AttributeError, OverflowError)


def reason(error: BaseException) -> str:
    """Why a reader gave up, in a user's words."""
    match error:
        case json.JSONDecodeError() if not error.doc.strip():
            return "empty"
        case json.JSONDecodeError(msg="Extra data"):
            return f"has more after its first JSON value (character {error.pos})"
        case json.JSONDecodeError():
            return f"not valid JSON, or cut off: {error.msg} (character {error.pos})"
        case UnicodeDecodeError():
            return NOT_UTF_8
        case RecursionError():
            return "nested too deeply"
        case MemoryError():
            return "too large for the memory"
        case KeyError():
            return f"has no {error}"
        case EOFError() | zlib.error() | gzip.BadGzipFile():
            return f"not valid gzip, or cut off: {error}"
        case OSError():
            return error.strerror or str(error)
        case InputError() | ValueError():
            return str(error)
    return f"not laid out as expected ({error})"


if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # Path itself cannot be subclassed before Python 3.12


class LogPath(_SystemPath):
    """A path under which a gzipped log is seen as the file that it holds: x.json.gz as x.json.

    Readers are given these, and paths derived from one are of the same class. So every reader
    takes gzipped logs without knowing it, and nothing is unpacked to disk.
    """

    def __fspath__(self) -> str:
        """The file on disk. A plain file comes before its gzipped copy."""
        name = str(self)
        absent = name.endswith(LOG_SUFFIXES) and not os.path.lexists(name)
        return f"{name}.gz" if absent and os.path.lexists(f"{name}.gz") else name

    def without_gz(self) -> Self:
        return self.with_suffix("") if self.name.endswith(_GZIPPED) else self

    def iterdir(self) -> Any:
        return iter(dict.fromkeys(path.without_gz() for path in super().iterdir()))

    def glob(self, pattern: Any, **options: Any) -> Any:
        patterns = [pattern, f"{pattern}.gz"] if str(pattern).endswith(LOG_SUFFIXES) else [pattern]
        found = (path for each in patterns for path in _SystemPath.glob(self, each, **options))
        return map(LogPath.without_gz, found)

    def rglob(self, pattern: Any, **options: Any) -> Any:
        return self.glob(f"**/{pattern}", **options)

    def open(self, mode: str = "r", *args: Any, **options: Any) -> Any:
        if os.fspath(self).endswith(_GZIPPED):
            return gzip.open(self, "rb" if "b" in mode else "rt", **options)
        return super().open(mode, *args, **options)

    def read_bytes(self) -> bytes:
        """Within `MAX_BYTES`. A gzipped file's size on disk says nothing."""
        too_large, content = self.stat().st_size > MAX_BYTES, bytearray()
        if not self.is_file():  # a pipe would block, and a device never end
            raise ValueError("not a regular file")
        with self.open("rb") as file:
            while not too_large and (block := file.read(_SPAN_BYTES)):
                content += block
                too_large = len(content) > MAX_BYTES
        if too_large:
            raise ValueError(_TOO_LARGE)
        return bytes(content)

    def read_text(self, encoding: str | None = None, errors: str | None = None, *_: Any) -> str:
        return self.read_bytes().decode(encoding or "utf-8", errors or "strict")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever goes wrong with this file becomes an error for the user, which names it."""
    try:
        yield
    except InputError:
        raise
    except UNREADABLE as error:
        raise InputError(f"{os.fspath(path)}: {reason(error)}") from error


def read_json(path: Path) -> Any:
    with naming(path):
        return json.loads(LogPath(path).read_bytes())


@frozen
class Span:
    """Some consecutive lines of a file."""

    offset: int = 0  # in bytes
    first: int = 1  # a line number
    lines: int | None = None  # None is up to the end


WHOLE = Span()


def spans(path: Path) -> Iterator[Span]:
    """The whole file, in pieces that are each worth handing to a worker."""
    offset, first = 0, 1
    seekable = not os.fspath(path).endswith(_GZIPPED)
    with path.open("rb") as file:
        while seekable and len(block := file.read(_SPAN_BYTES)) == _SPAN_BYTES:
            if lines := block.count(b"\n"):
                yield Span(offset, first, lines)
                offset, first = file.tell() - len(block) + block.rindex(b"\n") + 1, first + lines
    yield Span(offset, first)


def read_lines(
    path: Path, convert: Callable[[Any], T], span: Span = WHOLE
) -> Iterator[T | Skipped]:
    """Stream a JSON Lines file through `convert`. A bad line costs only itself."""
    path = LogPath(path)
    name, start, bad = os.fspath(path), peek(path), 0
    for pattern, why in _NOT_LINES.items():
        if re.search(pattern, start):
            raise InputError(f"{name}: {why}")
    with path.open("rb") as file:
        if span.offset:  # a pipe cannot seek
            file.seek(span.offset)
        lines = islice(iter(partial(file.readline, MAX_BYTES + 1), b""), span.lines)
        for number, line in enumerate(lines, span.first):
            if len(line) > MAX_BYTES:
                yield Skipped(f"{name}:{number}", _TOO_LARGE)
                while line and not line.endswith(b"\n"):
                    line = file.readline(2**20)
            elif not line.isspace():
                try:
                    yield convert(json.loads(line.decode("utf-8-sig", "surrogatepass")))
                    bad = 0
                except UNREADABLE as error:
                    yield Skipped(f"{name}:{number}", reason(error))
                    if (bad := bad + 1) == _MAX_BAD_LINES:
                        raise InputError(f"{name}: given up after {bad:,} bad lines") from error


def peek(path: Path, size: int = 4096) -> bytes:
    """The start of a file, to recognise its format by."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path`, then rename: a failure leaves the old file. Mode and links are kept."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: not a regular file")
        mode = target.stat().st_mode & 0o7777 if target.exists() else None
        try:
            opener = partial(os.open, mode=0o666 if mode is None else 0o600)
            with open(draft, "wb", opener=opener) as file:
                if mode is not None:
                    draft.chmod(mode)
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: {reason(error)}") from error
