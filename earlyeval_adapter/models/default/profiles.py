"""Building each task's profile from graded runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from earlyeval_adapter.features.relative import Block, Profile
from earlyeval_adapter.models.base import Example
from earlyeval_adapter.schema import task_key

#: Words kept over all tasks, which holds a model to about 2 MB, and the least kept for one.
_WORDS = 300_000
_FEWEST_WORDS = 200


class Profiler:
    def __init__(self, examples: Sequence[Example[Block]]) -> None:
        self.tasks: dict[str, list[Example[Block]]] = defaultdict(list)
        for example in examples:
            self.tasks[task_key(example.run.task)].append(example)
        each = [np.unique(np.concatenate([e.block.words for e in r])) for r in self.tasks.values()]
        self._words, tasks = np.unique(np.concatenate(each), return_counts=True)
        # Words of every task belong to the scaffold, and so come to count for nothing.
        self._rarity = np.log((len(each) + 1) / tasks) / np.log(len(each) + 1)
        self._most = max(_WORDS // len(each), _FEWEST_WORDS)

    def profiles(self, task: str) -> Iterator[tuple[str | None, Profile]]:
        """Under None, the task's profile. Under each sweep, the one that it would have met live."""
        runs = self.tasks[task]
        blocks = [example.block.words for example in runs]
        words, columns = np.unique(np.concatenate(blocks), return_inverse=True)
        rarity = self._rarity[self._words.searchsorted(words)]
        attempts = Counter(example.run.sweep for example in runs)
        # A row of passing runs and a row of failing ones. The last column counts the runs.
        counts = {sweep: np.zeros((2, len(words) + 1)) for sweep in attempts}
        ends = np.cumsum([len(block) for block in blocks])
        for example, own in zip(runs, np.split(columns, ends[:-1]), strict=True):
            # One agent's attempts are alike, so five of them are not worth five agents.
            weight = example.weight / np.sqrt(attempts[example.run.sweep])
            counts[example.run.sweep][int(not example.run.resolved), np.append(own, -1)] += weight
        total = np.sum(list(counts.values()), axis=0)
        for sweep in (None, *counts):
            others = (total if sweep is None else total - counts[sweep]).round(6)
            shares = others[:, :-1] / others[:, -1:].clip(1e-9)
            worth = (shares**2).sum(0) * rarity
            kept = np.flatnonzero(worth)
            if len(kept) > self._most:
                kept = np.sort(kept[np.argsort(-worth[kept], kind="stable")[: self._most]])
            table = np.rint(255 * np.column_stack([*shares[:, kept], rarity[kept]]))
            passes, fails = others[:, -1].tolist()
            yield sweep, Profile(words[kept], table.astype(np.uint8), (passes, fails))
