"""Reading JSON within stated limits and writing whole files, with errors that name the file."""

from __future__ import annotations

import gzip
import json
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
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

LOG_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt")
_GZIPPED = tuple(f"{suffix}.gz" for suffix in LOG_SUFFIXES)

#: Starts of files whose lines would each seem broken, though the file is sound.
UTF_16 = rb'^(\xff\xfe|\xfe\xff|\0?[\[{]\0["{\s]\0)'
_NOT_LINES = {
    UTF_16: "not UTF-8 text. Save it as UTF-8",
    rb"^(\xef\xbb\xbf)?\s*[\[{]\s*?\n": "indented JSON, where each run must be on one line",
}

#: What a reader raises on valid JSON of the wrong shape, or on a file that has gone.
UNREADABLE = (
    InputError,
    OSError,
    EOFError,
    zlib.error,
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

    def without_gz(self) -> Self:
        return self.with_suffix("") if self.name.endswith(_GZIPPED) else self

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return stored(self).stat(follow_symlinks=follow_symlinks)

    def exists(self, **options: Any) -> bool:
        return stored(self).exists(**options)

    def is_file(self, **options: Any) -> bool:
        return stored(self).is_file(**options)

    def iterdir(self) -> Any:
        return iter(dict.fromkeys(path.without_gz() for path in super().iterdir()))

    def glob(self, pattern: Any, **options: Any) -> Any:
        patterns = [pattern, f"{pattern}.gz"] if str(pattern).endswith(LOG_SUFFIXES) else [pattern]
        paths = chain.from_iterable(_SystemPath.glob(self, each, **options) for each in patterns)
        return map(type(self).without_gz, paths)

    def rglob(self, pattern: Any, **options: Any) -> Any:
        return self.glob(f"**/{pattern}", **options)

    def resolve(self, strict: bool = False) -> Self:
        return type(self)(stored(self).resolve(strict)).without_gz()

    def open(self, mode: str = "r", *args: Any, **options: Any) -> Any:
        path = stored(self)
        if path == self:
            return path.open(mode, *args, **options)
        return gzip.open(path, "rb" if "b" in mode else "rt", **options)

    def read_bytes(self) -> bytes:
        return _whole(self)

    def read_text(self, encoding: str | None = None, errors: str | None = None, *_: Any) -> str:
        return _whole(self).decode(encoding or "utf-8", errors or "strict")


def stored(path: Path) -> Path:
    """The file on disk that `path` stands for. A plain file comes before its gzipped copy."""
    name = os.fspath(path)
    packed = isinstance(path, LogPath) and name.endswith(LOG_SUFFIXES) and not os.path.lexists(name)
    return Path(f"{name}.gz" if packed and os.path.lexists(f"{name}.gz") else name)


def _whole(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(_TOO_LARGE)
    if not path.is_file():  # a pipe would block, and a device never end
        raise ValueError("not a regular file")
    content = bytearray()
    with path.open("rb") as file:
        while block := file.read(_SPAN_BYTES):  # a gzipped file's size says nothing
            content += block
            if len(content) > MAX_BYTES:
                raise ValueError(_TOO_LARGE)
    return bytes(content)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever goes wrong with this file becomes an error for the user, which names it."""
    try:
        yield
    except InputError:
        raise
    except UNREADABLE as error:
        raise InputError(f"{stored(path)}: {reason(error)}") from error


def read_json(path: Path) -> Any:
    with naming(path):
        return json.loads(_whole(path))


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
        # To seek in a gzipped file is to read all that comes before.
        while stored(path) == path and len(block := file.read(_SPAN_BYTES)) == _SPAN_BYTES:
            if lines := block.count(b"\n"):
                yield Span(offset, first, lines)
                offset, first = file.tell() - len(block) + block.rindex(b"\n") + 1, first + lines
    yield Span(offset, first)


def read_lines(
    path: Path, convert: Callable[[Any], T], span: Span = WHOLE
) -> Iterator[T | Skipped]:
    """Stream a JSON Lines file through `convert`. A bad line costs only itself."""
    name, start, bad = stored(path), peek(path), 0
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
    """Write beside `path` and then rename, so that a failure leaves what was there.

    The new file has the permissions of the old one, and a link stays a link.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():
            raise InputError(f"{path}: not a regular file")
        mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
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
