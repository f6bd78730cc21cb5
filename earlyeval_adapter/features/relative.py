"""A run set against other agents' runs of the same task: whose words does it share?

Passing runs of a task tend to type and see the same names, flags and messages, whatever their
scaffold. A profile holds those words, as hashes, with how many passing and failing runs had each.
The smoothing constants were set by hand on the corpus. Stored models depend on them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from earlyeval_adapter.features.parse import parse, word_hashes
from earlyeval_adapter.schema import Step

Hashes = NDArray[np.uint32]

#: A word's lowest bit says which of these it came from.
_TEXTS = ("typed", "seen")
_SHARES = ("passing_words", "passing_minus_failing_words")
_CONTRASTS = ("winning_words", "winning_minus_losing_words")
_MEASURES = (*_SHARES, *_CONTRASTS, "word_odds", "focus", "word_lean")
#: More of any of these speaks for a pass.
NAMES = (*(f"{text}_{measure}" for text in _TEXTS for measure in _MEASURES), "fresh_output")
#: How many distinct words and outputs a run remembers.
_MEMORY = 50_000
#: The running sums that `Relative` keeps for each text.
_SUMS = 8


@frozen
class Block:
    """The features of some consecutive steps. They depend on no model."""

    #: The words that the run had not had before, and the row of the step that brought each.
    words: Hashes
    rows: NDArray[np.int32]
    #: After each step, the share of steps whose output was not one seen before.
    fresh: NDArray[np.float32]


class Encoder:
    def __init__(self) -> None:
        self._words: tuple[set[int], set[int]] = (set(), set())
        self._outputs: set[int] = set()
        self._steps = self._repeats = 0

    def __call__(self, steps: Sequence[Step]) -> Block:
        words: list[int] = []
        rows: list[int] = []
        fresh = []
        for row, step in enumerate(map(parse, steps)):
            for bit, text in enumerate((step.action, step.feedback)):
                known = self._words[bit]
                new = set(word_hashes(text)) - known if len(known) < _MEMORY else set()
                known |= new
                words += [word & ~1 | bit for word in new]
            rows += [row] * (len(words) - len(rows))
            output = hash(step.feedback)  # never leaves the process, so it need not be stable
            # Polling a build gives the same output again, but is not looping.
            self._repeats += output in self._outputs and "wait" not in step.actions
            if len(self._outputs) < _MEMORY:
                self._outputs.add(output)
            self._steps += 1
            fresh.append(1 - self._repeats / self._steps)
        return Block(
            np.array(words, np.uint32), np.array(rows, np.int32), np.array(fresh, np.float32)
        )


@frozen(eq=False, slots=False)
class Profile:
    """What other runs of one task typed and saw."""

    #: Ascending.
    words: Hashes
    #: For each word, in 255ths: its share of passing runs, of failing runs, and how rare it is
    #: among tasks.
    shares: NDArray[np.uint8]
    #: How many passing and failing runs stand behind those shares.
    runs: tuple[float, float]

    def __reduce__(self) -> tuple[type[Profile], tuple[object, ...]]:
        """Workers are not sent the cached weights, which are nine times the size of the rest."""
        return Profile, (self.words, self.shares, self.runs)

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """What each word adds to the sums of `Relative`. The last row is for any other word."""
        passing, failing, rarity = self.shares.T / 255
        passes, fails = self.runs
        overall = (passing * passes + failing * fails) / max(passes + fails, 1e-9)
        odds = np.log((passing * passes + overall / 2 + 0.01) / (passes + 0.5))
        odds -= np.log((failing * fails + overall / 2 + 0.01) / (fails + 0.5))
        winning, losing = (passing - failing).clip(0), (failing - passing).clip(0)
        parts = np.array([passing**2, failing**2, winning * passing, losing * failing]) * rarity
        # As shares of their whole, so that tasks of any size compare.
        for bit in range(len(_TEXTS)):
            own = self.words & 1 == bit
            parts[:, own] /= parts[:, own].sum(1, keepdims=True) + 1e-9
        known = [*parts, odds * np.sqrt(overall) * rarity, passing * rarity, failing * rarity]
        weights = np.zeros((len(self.words) + 1, _SUMS))
        weights[:-1, :-1], weights[:, -1] = np.transpose(known), 1
        return weights


NO_PROFILE = Profile(np.zeros(0, np.uint32), np.zeros((0, 3), np.uint8), (0, 0))


class Relative:
    """The state of one run. A step costs the same however many came before it."""

    def __init__(self, profile: Profile) -> None:
        self._words, self._weights = profile.words, profile.weights
        self._sums = np.zeros((1, len(_TEXTS), _SUMS))
        # A measure is unknown without passing runs, and a contrast without failing ones too.
        passing, both = (1 if known else np.nan for known in (profile.runs[0], all(profile.runs)))
        self._known = np.array([passing, both, passing, both, both, passing, both])

    def rows(self, block: Block) -> NDArray[np.float32]:
        """A row for each of the next steps, in the order of `NAMES`."""
        steps = len(block.fresh)
        found = self._words.searchsorted(block.words)
        found[self._words.searchsorted(block.words, "right") == found] = -1
        cells = (block.rows * len(_TEXTS) + (block.words & 1))[:, None] * _SUMS + np.arange(_SUMS)
        added = np.bincount(cells.ravel(), self._weights[found].ravel(), steps * self._sums.size)
        sums = np.concatenate([self._sums, added.reshape(steps, len(_TEXTS), _SUMS)]).cumsum(0)
        self._sums = sums[-1:]
        as_passing, as_failing, winning, losing, odds, passing, failing, words = sums[1:].T
        shared = passing + failing + 2
        measures = [as_passing, as_passing - as_failing, winning, winning - losing]
        measures += [odds / shared, passing / (words + 20), (passing - failing) / shared]
        rows = (np.array(measures).T * self._known).reshape(steps, len(NAMES) - 1)
        return np.concatenate([rows, block.fresh[:, None]], axis=1, dtype=np.float32)
