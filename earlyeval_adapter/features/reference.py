"""A task's gold patch and tests, and how much of them a run has come across."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from itertools import product
from keyword import iskeyword
from math import nan
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from attrs import frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features.parse import word_hashes
from earlyeval_adapter.features.tfidf import Terms, pair_hashes
from earlyeval_adapter.runs.files import naming, read_lines
from earlyeval_adapter.schema import Skipped, task_key

_PATCH_SIZES = ("chars", "files", "hunks", "added", "deleted")
SIZES = (
    *(f"{patch}_{size}" for patch in ("patch", "test_patch") for size in _PATCH_SIZES),
    *("fail_to_pass", "pass_to_pass", "patch_depth", "patch_names"),
)
_OVERLAPS = product(
    ("action", "feedback"), ("files", "names", "tests"), ("all", "last"), ("hits", "jaccard")
)
NAMES = (
    *(f"gold_{size}" for size in SIZES),
    *(f"gold_{text}_{span}_{kind}_{measure}" for text, kind, span, measure in _OVERLAPS),
)

_FILE = re.compile(r"^(?:--- a|\+\+\+ b)/([^\t\r\n]+)", re.MULTILINE)
_DEFINED = re.compile(r"\b(?:def|class) (\w+)")
_USED = re.compile(r"\.([A-Za-z_]\w{2,})|\b([A-Za-z_]\w{2,})\(")
_TEST = re.compile(r"\btest\w+(?=\[|\s|$)")


@frozen
class Reference:
    """Sizes and term hashes, so that a model can hold it without holding the answer."""

    #: In the order of `SIZES`.
    sizes: tuple[int, ...]
    #: The files that the patch changes, the names that it defines or uses, and the tests it fixes.
    files: tuple[int, ...]
    names: tuple[int, ...]
    tests: tuple[int, ...]


def read_references(path: Path) -> dict[str, Reference]:
    """From JSON Lines with SWE-bench's fields: instance_id, patch, test_patch, FAIL_TO_PASS..."""
    with naming(path):
        rows = list(read_lines(path, _reference))
    if bad := next((row for row in rows if isinstance(row, Skipped)), None):
        raise InputError(f"{bad.path}: {bad.reason}")
    if not rows:
        raise InputError(f"{path}: holds no tasks")
    return dict(row for row in rows if isinstance(row, tuple))


class Overlap:
    """The state of one run against its task's reference, if it has one."""

    def __init__(self, reference: Reference | None) -> None:
        self._reference = reference
        self._seen: tuple[set[int], set[int]] = (set(), set())

    def row(self, actions: Terms, feedback: Terms, step: int) -> list[float]:
        """For the run's next step, which is this one of the texts. In the order of `NAMES`."""
        if not (reference := self._reference):
            return [nan] * len(NAMES)
        row: list[float] = list(reference.sizes)
        golds = (reference.files, reference.names, reference.tests)
        for texts, seen in zip((actions, feedback), self._seen, strict=True):
            last = set(texts.hashes[texts.starts[step] : texts.starts[step + 1]].tolist())
            seen |= last
            for gold, terms in product(golds, (seen, last)):
                hits = len(terms.intersection(gold))
                row += (hits, hits / (len(gold) + len(terms) - hits or 1))
        return row


def _reference(row: Any) -> tuple[str, Reference]:
    task, patch, test_patch = row["instance_id"], row["patch"], row.get("test_patch") or ""
    lists = (row.get("FAIL_TO_PASS") or [], row.get("PASS_TO_PASS") or [])
    # The published data set holds these lists as JSON text.
    fixed, kept = (json.loads(tests) if isinstance(tests, str) else tests for tests in lists)
    files = {PurePosixPath(name) for name in _FILE.findall(patch)}
    changed = "\n".join(_changed(patch, "+") + _changed(patch, "-"))
    used = [attribute or call for attribute, call in _USED.findall(changed)]
    names = _hashes(name for name in _DEFINED.findall(patch) + used if not iskeyword(name))
    depth = max((len(file.parts) for file in files), default=0)
    return task_key(task), Reference(
        sizes=(*_sizes(patch), *_sizes(test_patch), len(fixed), len(kept), depth, len(names)),
        files=tuple(sorted({term for file in files for term in _file_term(file)})),
        names=names,
        tests=_hashes(name for test in fixed for name in _TEST.findall(test)),
    )


def _changed(patch: str, sign: str) -> list[str]:
    lines = patch.splitlines()
    return [line[1:] for line in lines if line[:1] == sign and not line.startswith(f"{sign * 3} ")]


def _sizes(patch: str) -> tuple[int, ...]:
    added, deleted = len(_changed(patch, "+")), len(_changed(patch, "-"))
    return len(patch), len(set(_FILE.findall(patch))), patch.count("\n@@ "), added, deleted


def _file_term(file: PurePosixPath) -> list[int]:
    """The pair of folder and stem, which both `db/query.py` and `import db.query` contain."""
    words = word_hashes(f"{file.parent.name} {file.stem}" if file.parent.name else file.name)
    terms: list[int] = pair_hashes(np.array(words[-2:], np.uint32)).tolist()
    return terms or words


def _hashes(names: Iterable[str]) -> tuple[int, ...]:
    return tuple(sorted(set(word_hashes(" ".join(names)))))
