"""TF-IDF cut down by SVD, for single texts and for a text that grows a step at a time.

Both stages are linear once the norm is set aside, so a growing text keeps its unscaled projection
and its squared norm, and a step adds only what its own terms change.
"""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from itertools import pairwise
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray
from scipy.sparse import csr_array

from earlyeval_adapter.features.parse import word_hashes

#: Fixed to follow the published recipe, and not tuned here.
DIMENSIONS, MAX_TERMS, MIN_DOCUMENTS = 64, 30_000, 5

#: Hashes, and the count of each.
Document = tuple[NDArray[np.uint32], NDArray[Any]]


def pair_hashes(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return words[:-1] * np.uint32(0x9E3779B1) + words[1:]  # Knuth's multiplicative hash


@frozen
class Terms:
    """Texts as counts of hashed words and word pairs, laid out like rows of a sparse matrix."""

    #: Distinct and ascending within each text.
    hashes: NDArray[np.uint32]
    counts: NDArray[np.uint16]
    #: Text `i` has the entries from `starts[i]` up to `starts[i + 1]`.
    starts: NDArray[np.intp]

    @classmethod
    def of(cls, texts: Sequence[str]) -> Terms:
        """The texts must have been clipped, or their counts may overflow."""
        split = [word_hashes(text) for text in texts]
        words = np.array([word for text in split for word in text], np.uint32)
        # With its text's number above each hash, one sort counts the terms of every text.
        firsts = np.arange(len(texts) + 1, dtype=np.int64) << 32
        owners = firsts[:-1].repeat([len(text) for text in split])
        pairs = (owners[1:] | pair_hashes(words))[owners[1:] == owners[:-1]]
        keys, counts = np.unique(np.concatenate([owners | words, pairs]), return_counts=True)
        return cls(keys.astype(np.uint32), counts.astype(np.uint16), keys.searchsorted(firsts))

    def total(self, start: int, stop: int) -> tuple[NDArray[np.uint32], NDArray[np.float64]]:
        """The hashes and counts of these texts taken as one."""
        span = slice(self.starts[start], self.starts[stop])
        hashes, places = np.unique(self.hashes[span], return_inverse=True)
        return hashes, np.bincount(places, self.counts[span]).astype(np.float64)


@frozen(eq=False)
class Projection:
    #: Ascending. They end in the largest hash, with no weight, so a search always lands on one.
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
        hashes = np.append(hashes[kept], ~np.uint32(0))
        return cls(hashes, np.append(idf, np.float32(0)), basis.astype(np.float32))

    @classmethod
    def load(cls, data: bytes) -> Projection:
        arrays = np.load(BytesIO(data), allow_pickle=False)
        return cls(arrays["hashes"], arrays["idf"], arrays["basis"].astype(np.float32))

    def __bytes__(self) -> bytes:
        file = BytesIO()
        np.savez(file, hashes=self.hashes, idf=self.idf, basis=self.basis.astype(np.float16))
        return file.getvalue()


class Projector:
    """Projects a run's texts: each on its own, or if `growing`, together with all before it."""

    def __init__(self, projection: Projection, *, growing: bool) -> None:
        self._projection, self._growing = projection, growing
        self._counts = np.zeros(len(projection.hashes) * growing, np.int64)
        #: The unscaled projection so far, and then its squared norm.
        self._sums = np.zeros((1, DIMENSIONS + 1))

    def rows(self, texts: Terms) -> NDArray[np.float64]:
        """A row for each text. Sums run in one order, so the size of a batch changes no bit."""
        hashes, basis = self._projection.hashes, self._projection.basis
        columns = hashes.searchsorted(texts.hashes)
        found = np.flatnonzero(hashes[columns] == texts.hashes)
        columns, counts = columns[found], texts.counts[found].astype(np.int64)
        starts, size = found.searchsorted(texts.starts), len(texts.starts) - 1
        before = np.zeros_like(counts)
        for start, stop in pairwise(starts.tolist() if self._growing else ()):
            before[start:stop] = self._counts[columns[start:stop]]
            self._counts[columns[start:stop]] += counts[start:stop]

        old, new = _sublinear(before), _sublinear(before + counts)
        idf, owners = self._projection.idf[columns], np.arange(size).repeat(np.diff(starts))
        moves = ((new - old) * idf).astype(np.float32)
        norms = np.bincount(owners, (new * idf) ** 2 - (old * idf) ** 2, size)
        projected = csr_array((moves, columns, starts), (size, len(basis))) @ basis
        sums = np.column_stack([projected, norms])
        if self._growing:
            sums = np.concatenate([self._sums, sums]).cumsum(axis=0)
            self._sums, sums = sums[-1:].copy(), sums[1:]
        # Any term weighs at least 1, so the floor only touches texts that have none.
        return np.asarray(sums[:, :-1] / np.sqrt(np.maximum(sums[:, -1:], 1)))


def _sublinear(counts: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.log(np.maximum(counts, 1)) + (counts > 0))
