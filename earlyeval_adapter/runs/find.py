"""Finding the sources of runs under a path, archives included, and naming what cannot be read."""

from __future__ import annotations

import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from earlyeval_adapter.adapter import Source, adapters
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs import common, files, outcomes
from earlyeval_adapter.runs.files import LOG_SUFFIXES, UNREADABLE, LogPath, peek, reason
from earlyeval_adapter.schema import Skipped

#: What one archive may unpack to. Both are far above any published sweep.
MAX_ARCHIVE_BYTES, MAX_ARCHIVE_FILES = 16 * 2**30, 500_000

_TAR = re.compile(r"\.(tar(\.gz|\.bz2|\.xz)?|tgz)$")
#: Where `earlyeval reopen` keeps stopped runs, which their full runs replace.
_SET_ASIDE = "earlyeval-reopened"

_CONVERT = "Write its runs in the common schema or as a results table (docs/logs.md)"
_NOT_READ = f"in a layout that is not read. {_CONVERT}"
#: Files that may hold runs, but that we do not read. By the end of the name:
_FOREIGN_NAMES = {
    r"\.traj": f"looks like a SWE-agent trajectory, {_NOT_READ}",
    r"\.eval": f"looks like an Inspect log, {_NOT_READ}",
    r"\.(zip|7z|rar|zst|(jsonl?|csv)\.(xz|bz2))": "only gzip and tar are read. Unpack it first",
    r"\.(xlsx?|ods|parquet)": "tables are read only as CSV. Save it as CSV UTF-8",
}
#: And by how the file starts:
_FOREIGN_STARTS = {
    files.UTF_16: files.NOT_UTF_8,
    rb'"(role|type)":\s*"(assistant|user|system)"': f"looks like chat messages, {_NOT_READ}",
    rb'"(trajectory|messages|history|steps|events|samples|tool_calls)":\s*\[': (
        f"looks like an agent's log, {_NOT_READ}"
    ),
}


class Finder(ExitStack):
    """Archives stay unpacked in a temporary folder until this is closed."""

    def __init__(self) -> None:
        super().__init__()
        #: Each archive, by the folder that it was unpacked to.
        self._archives: dict[Path, Path] = {}
        self._seen: set[Path] = set()

    def sources(self, path: Path) -> Iterator[Source | Skipped]:
        start = LogPath(os.path.normpath(path.absolute())).without_gz()
        if not os.path.lexists(start):
            raise InputError(f"{path}: no such file or folder")
        return self._walk(start, named=True)

    def shown(self, text: str) -> str:
        """With the paths of unpacked files given as paths within their archives."""
        for folder, archive in self._archives.items():
            text = text.replace(str(folder), str(archive))
        return text

    def _walk(self, path: LogPath, *, named: bool = False) -> Iterator[Source | Skipped]:
        try:
            claims = (adapter.find(path) for adapter in adapters().values())
            source = next(filter(None, claims), None) or outcomes.find(path, named=named)
            if source := source or common.find(path, named=named):
                yield source
            elif path.is_dir():
                if (real := path.resolve()) not in self._seen:  # links can loop
                    self._seen.add(real)
                    for child in sorted(path.iterdir()):
                        if not child.name.startswith(".") and child.name != _SET_ASIDE:
                            yield from self._walk(child)
            elif _TAR.search(path.name) and path.is_file():
                yield from self._walk(self._unpacked(path))
            elif why := _foreign(path, named):
                yield Skipped(os.fspath(path), why)
        except tarfile.TarError:
            yield Skipped(str(path), "not a tar archive, or cut off")
        except UNREADABLE as error:
            yield Skipped(os.fspath(path), reason(error))

    def _unpacked(self, archive: Path) -> LogPath:
        if any(map(archive.is_relative_to, self._archives)):
            raise ValueError("an archive within an archive is not read. Unpack the outer one first")
        scratch = self.enter_context(TemporaryDirectory(prefix="earlyeval-"))
        # Under the archive's own parent folders, since sweeps may be named after them.
        folder = LogPath(scratch, *archive.parts[1:-1], _TAR.sub("", archive.name))
        self._archives[folder] = archive
        _unpack(archive, folder, min(MAX_ARCHIVE_BYTES, shutil.disk_usage(scratch).free // 2))
        return folder


def _foreign(path: Path, named: bool) -> str | None:
    """Why a file that nobody claims was not read, if it was named or looks as if it holds runs."""
    for ending, why in _FOREIGN_NAMES.items():
        if re.search(f"{ending}$", path.name.removesuffix(".gz")):
            return why
    start = peek(path, 2**16) if named or path.suffix in set(LOG_SUFFIXES) - {".txt"} else b""
    for pattern, why in _FOREIGN_STARTS.items():
        if re.search(pattern, start):
            return why
    unknown = f"not in any known format. {_CONVERT}" if start.strip() else "empty"
    return None if not named else unknown if path.is_file() else "not a regular file"


def _unpack(archive: Path, folder: Path, room: int) -> None:
    """Write out only folders and regular files, so that no link can lead out of `folder`."""
    folder.mkdir(parents=True)
    total = 0
    with tarfile.open(archive) as tar:
        for number, member in enumerate(tar):
            total += member.size
            if number >= MAX_ARCHIVE_FILES or total > room:
                limits = f"{room / 2**30:.3g} GiB or {MAX_ARCHIVE_FILES:,} files"
                raise ValueError(f"unpacks to more than the limit of {limits}. Unpack it first")
            parts = PurePosixPath(member.name.lstrip("/")).parts
            target = Path(folder, *parts)
            if ".." in parts or not target.is_relative_to(folder):
                raise ValueError(f"holds a path that leads out of it: {member.name:.100}")
            if not (content := tar.extractfile(member) if member.isfile() else None):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                # Of a file that no reader would take, the name is enough.
                if target.name.removesuffix(".gz").endswith((*LOG_SUFFIXES, ".log")):
                    shutil.copyfileobj(content, file)
            os.utime(target, (member.mtime, member.mtime))  # the latest report counts
