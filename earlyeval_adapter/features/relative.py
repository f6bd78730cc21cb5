"""A run set against other agents' runs of the same task: whose words does it share?

Passing runs of a task tend to type and see the same names, flags and messages, whatever their
scaffold. A profile holds those words, as hashes, with how many passing and failing runs had each.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from earlyeval_adapter.features.parse import parse
from earlyeval_adapter.features.reference import Reference
from earlyeval_adapter.features.terms import word_hashes
from earlyeval_adapter.runs.schema import Step

Hashes = NDArray[np.uint32]

#: A word's lowest bit says which of these it came from.
_TEXTS = ("typed", "seen")
#: Each measure with the way that it may push the chance of passing.
_MEASURES = {
    "passing_words": 1,
    "passing_minus_failing_words": 1,
    "winning_words": 1,
    "winning_minus_losing_words": 1,
    "word_odds": 1,
    "focus": 1,
    "word_lean": 1,
}
_HABITS = {"steps": 0, "errors_per_step": -1, "same_output_per_step": -1}
DIRECTIONS = {
    **{f"{text}_{name}": sign for text in _TEXTS for name, sign in _MEASURES.items()},
    **_HABITS,
    "gold_names_typed": 1,
}
NAMES = tuple(DIRECTIONS)
#: How many distinct words and outputs a run remembers.
_MEMORY = 50_000


@frozen
class Block:
    """Some consecutive steps, free of any model."""

    #: The words that the run had not had before, and the row of the step that brought each.
    words: Hashes
    rows: NDArray[np.int32]
    #: A row a step, in the order of `_HABITS`.
    habits: NDArray[np.float32]


class Encoder:
    def __init__(self) -> None:
        self._words: tuple[set[int], set[int]] = (set(), set())
        self._outputs: set[int] = set()
        self._steps = self._errors = self._repeats = 0

    def __call__(self, steps: Sequence[Step]) -> Block:
        words: list[int] = []
        rows: list[int] = []
        habits = []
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
            self._errors += step.failed
            habits.append((self._steps, self._errors / self._steps, self._repeats / self._steps))
        return Block(
            np.array(words, np.uint32),
            np.array(rows, np.int32),
            np.array(habits, np.float32).reshape(-1, len(_HABITS)),
        )


@frozen
class Profile:
    """What other runs of one task typed and saw."""

    #: Ascending.
    words: Hashes
    #: For each word, in 255ths: its share of passing runs, of failing runs, and how rare it is
    #: among tasks.
    shares: NDArray[np.uint8]
    #: How many passing and failing runs stand behind those shares.
    runs: tuple[float, float]

    def weights(self) -> NDArray[np.float64]:
        """What each word adds to the sums that `Relative` makes its measures from."""
        passing, failing, rarity = self.shares.T / 255
        passes, fails = self.runs
        overall = (passing * passes + failing * fails) / max(passes + fails, 1e-9)
        odds = np.log(
            (passing * passes + overall / 2 + 0.01)
            * (fails + 0.5)
            / ((failing * fails + overall / 2 + 0.01) * (passes + 0.5))
        )
        lean = passing - failing
        weights = rarity[:, None] * np.column_stack(
            [
                passing**2,
                failing**2,
                lean.clip(0) * passing,
                (-lean).clip(0) * failing,
                odds * np.sqrt(overall),
                passing,
                failing,
            ]
        )
        # The first four are shares of a whole, so that tasks of any size compare.
        for bit in range(len(_TEXTS)):
            own = self.words & 1 == bit
            weights[own, :4] /= weights[own, :4].sum(0) + 1e-9
        return weights


NO_PROFILE = Profile(np.zeros(0, np.uint32), np.zeros((0, 3), np.uint8), (0, 0))


class Yardstick:
    """A task's profile and reference, made ready to measure runs against."""

    def __init__(self, profile: Profile, reference: Reference | None) -> None:
        gold = np.array(reference.names if reference else (), np.uint32) & ~np.uint32(1)
        self.words = np.union1d(profile.words, gold)
        # The last two columns count gold names and all words. The last row is any other word.
        self.weights = np.zeros((len(self.words) + 1, 9))
        self.weights[self.words.searchsorted(profile.words), :7] = profile.weights()
        self.weights[self.words.searchsorted(gold), 7] = 1 / max(len(gold), 1)
        self.weights[:, 8] = 1
        # A measure that needs passing runs, failing runs or a reference is unknown without them.
        passes, fails = profile.runs
        known = [passes, passes * fails, passes, passes * fails, passes * fails, passes]
        known = [*known, passes * fails] * len(_TEXTS) + [1] * len(_HABITS) + [len(gold)]
        self.unknown = np.flatnonzero(np.equal(known, 0))


class Relative:
    """The state of one run. A step costs the same however many came before it."""

    def __init__(self, yardstick: Yardstick) -> None:
        self._yardstick = yardstick
        self._sums = np.zeros((len(_TEXTS), 9))

    def rows(self, block: Block) -> NDArray[np.float32]:
        """A row for each of the next steps, in the order of `NAMES`."""
        stick, steps = self._yardstick, len(block.habits)
        left = stick.words.searchsorted(block.words)
        left[stick.words.searchsorted(block.words, "right") == left] = -1
        cells = (block.rows * 2 + (block.words & 1))[:, None] * 9 + np.arange(9)
        added = np.bincount(cells.ravel(), stick.weights[left].ravel(), steps * 18)
        sums = np.concatenate([self._sums[None], added.reshape(steps, 2, 9)]).cumsum(0)
        self._sums = sums[-1]
        covered, lost, winning, losing, odds, passing, failing, gold, words = sums[1:].T
        shared = passing + failing + 2
        measures = [
            covered,
            covered - lost,
            winning,
            winning - losing,
            odds / shared,
            passing / (words + 20),
            (passing - failing) / shared,
        ]
        rows = np.empty((steps, len(NAMES)), np.float32)
        rows[:, :14] = np.array(measures).T.reshape(steps, 14)
        rows[:, 14:17], rows[:, 17] = block.habits, gold[0]
        rows[:, stick.unknown] = np.nan
        return rows
