"""Texts as counts of hashed words and word pairs. Stored models depend on these hashes."""

from __future__ import annotations

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

#: Lower case, with a space for every ASCII character that cannot be part of a word.
_WORD_BYTES = bytes(
    byte if byte > 127 or chr(byte).isalnum() or chr(byte) == "_" else 32 for byte in range(256)
).lower()


def clip(text: str, end: int = 1000) -> str:
    """Features see only the ends of a text, so that its size does not set their cost."""
    return text if len(text) <= 2 * end + 1 else f"{text[:end]}\n{text[-end:]}"


def word_hashes(text: str) -> list[int]:
    """Of each word of two or more characters, in order."""
    words = text.encode(errors="replace").translate(_WORD_BYTES).split()
    return [crc32(word) for word in words if len(word) > 1]


def pair_hashes(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return words[:-1] * np.uint32(0x9E3779B1) + words[1:]  # Knuth's multiplicative hash


@frozen
class Terms:
    """Several texts, laid out like the rows of a sparse matrix whose columns are hashes."""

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
