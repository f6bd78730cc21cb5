"""TF-IDF cut down by SVD, for single texts and for a text that grows a step at a time.

Both stages are linear once the norm is set aside, so a growing text keeps its unscaled projection
and its squared norm, and a step adds only what its own terms change.
"""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray
from scipy.sparse import csr_array

from earlyeval_adapter.features.terms import Terms

DIMENSIONS = 64
MAX_TERMS = 30_000
MIN_DOCUMENTS = 5

#: Hashes, and the count of each.
Document = tuple[NDArray[np.uint32], NDArray[Any]]
_LAST_HASH = np.iinfo(np.uint32).max


@frozen(eq=False)
class Projection:
    #: Ascending. They end in a weightless `_LAST_HASH`, so that a search always lands on one.
    hashes: NDArray[np.uint32]
    idf: NDArray[np.float32]
    #: A row a term. The values fit in 16 bits, which halves the model file.
    basis: NDArray[np.float32]

    @classmethod
    def fit(cls, documents: Sequence[Document], copies: Sequence[int] | None = None) -> Projection:
        """`copies` counts each document that many times."""
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        weights = np.array(copies or [1] * len(documents), float)
        rows = np.arange(len(documents), dtype=np.int32).repeat([len(h) for h, _ in documents])
        hashes, columns = np.unique(np.concatenate([h for h, _ in documents]), return_inverse=True)
        counts = np.concatenate([counts for _, counts in documents], dtype=np.float32)
        frequency = np.bincount(columns, weights[rows])
        totals = np.bincount(columns, weights[rows] * counts)
        common = np.flatnonzero(frequency >= MIN_DOCUMENTS)
        kept = np.sort(common[np.argsort(-totals[common], kind="stable")[:MAX_TERMS]])
        idf = (1 + np.log((1 + weights.sum()) / (1 + frequency[kept]))).astype(np.float32)

        basis = np.zeros((len(kept) + 1, DIMENSIONS), np.float16)
        if len(kept):
            matrix = csr_array((_sublinear(counts), (rows, columns)), (len(weights), len(hashes)))
            matrix = normalize(matrix[:, kept] * idf) * np.sqrt(weights)[:, None]
            matrix = matrix.tocsr().astype(np.float32)
            _, strengths, axes = randomized_svd(matrix, DIMENSIONS, n_iter=3, random_state=0)
            axes = axes[strengths > 1e-4 * strengths[0]]  # past the rank they are noise
            basis[:-1, : len(axes)] = axes.T
        return cls(
            np.append(hashes[kept], np.uint32(_LAST_HASH)),
            np.append(idf, np.float32(0)),
            basis.astype(np.float32),
        )

    @classmethod
    def load(cls, data: bytes) -> Projection:
        arrays = np.load(BytesIO(data), allow_pickle=False)
        return cls(arrays["hashes"], arrays["idf"], arrays["basis"].astype(np.float32))

    def __bytes__(self) -> bytes:
        file = BytesIO()
        np.savez(file, hashes=self.hashes, idf=self.idf, basis=self.basis.astype(np.float16))
        return file.getvalue()

    def each(self, texts: Terms) -> NDArray[np.float64]:
        """A row for each text on its own."""
        columns, counts, starts = self.known(texts)
        return _scaled(self.changes(columns, starts, 0, _sublinear(counts)))

    def known(self, texts: Terms) -> tuple[NDArray[np.intp], NDArray[np.int64], NDArray[np.intp]]:
        """`texts` over this vocabulary: columns, counts and where each text starts."""
        columns = self.hashes.searchsorted(texts.hashes)
        found = np.flatnonzero(self.hashes[columns] == texts.hashes)
        counts = texts.counts[found].astype(np.int64)
        return columns[found], counts, found.searchsorted(texts.starts)

    def changes(
        self, columns: NDArray[np.intp], starts: NDArray[np.intp], old: Any, new: NDArray[Any]
    ) -> NDArray[np.float64]:
        """What moving terms from `old` to `new` frequencies adds: projection, then squared norm."""
        idf, size = self.idf[columns], len(starts) - 1
        moves = ((new - old) * idf).astype(np.float32)
        rows = np.arange(size).repeat(starts[1:] - starts[:-1])
        sums = np.empty((size, DIMENSIONS + 1))
        sums[:, :-1] = csr_array((moves, columns, starts), (size, len(self.idf))) @ self.basis
        sums[:, -1] = np.bincount(rows, (new * idf) ** 2 - (old * idf) ** 2, size)
        return sums


class Growing:
    """The projection of all the texts so far, taken as one."""

    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self._counts = np.zeros(len(projection.hashes), np.int64)
        self._sums = np.zeros((1, DIMENSIONS + 1))

    def extend(self, texts: Terms) -> NDArray[np.float64]:
        """A row after each of these texts. Sums run in one order, so batch size changes no bit."""
        columns, counts, starts = self._projection.known(texts)
        totals = self._counts[columns] + _running_totals(columns, counts)
        np.add.at(self._counts, columns, counts)
        old, new = _sublinear(totals - counts), _sublinear(totals)
        changes = self._projection.changes(columns, starts, old, new)
        sums = np.concatenate([self._sums, changes]).cumsum(axis=0)
        self._sums = sums[-1:].copy()
        return _scaled(sums[1:])


def _running_totals(columns: NDArray[np.intp], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each count, plus the earlier counts of the same column."""
    order = columns.astype(np.uint16).argsort(kind="stable")  # 16 bits get a radix sort
    columns, counts = columns[order], counts[order]
    running = counts.cumsum()
    carried = running - counts
    carried[1:][columns[1:] == columns[:-1]] = 0
    totals = np.empty_like(running)
    totals[order] = running - np.maximum.accumulate(carried)
    return totals


def _sublinear(counts: NDArray[Any]) -> NDArray[Any]:
    frequencies: NDArray[Any] = np.log(np.maximum(counts, 1)) + (counts > 0)
    return frequencies


def _scaled(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    # Any term weighs at least 1, so the floor only touches texts that have none.
    return sums[:, :-1] / np.sqrt(np.maximum(sums[:, -1:], 1))
