"""What a recipe must provide. Scoring a run has three stages, split by what each depends on:

    steps --encoder--> block --reader--> readings --outlook--> scores
          (the run)          (the model)          (the sweep so far)

The encoder and the reader keep state and take the next steps in batches of any size. A live run
gives them one step, and training gives them a whole run, with the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from earlyeval_adapter.policy.rules import Scores
from earlyeval_adapter.schema import Run, Step

if TYPE_CHECKING:
    from earlyeval_adapter.features.reference import Reference
    from earlyeval_adapter.ledger.records import RunRecord

Floats = NDArray[np.float64]
#: A recipe's features of some consecutive steps: arrays of numbers, and no text.
Block = Any
Encoder = Callable[[Sequence[Step]], Block]
#: Scores from readings, a row a step, given how many steps came before them.
Outlook = Callable[[Floats, int], Scores]


class Reader(Protocol):
    def read(self, block: Block) -> Floats:
        """The heads' output for the next steps, a row a step."""

    def drivers(self, row: int, verdict: str) -> dict[str, float]:
        """The features that pushed that row of the last block most towards `verdict`."""


class Belief(Protocol):
    """What has been learned about the agent of one sweep."""

    def observe(self, run: RunRecord) -> None:
        """Called as a run ends, and again if its outcome comes later."""

    def outlook(self, task: str) -> Outlook:
        """For a run of this task, on what is known now. Later observations do not change it."""

    def price(self, budget: float, heads: Sequence[str]) -> float:
        """The risk per remaining step at which these heads make `budget` wrong stops per 100."""


@frozen
class Example:
    """A finished, graded run to learn from."""

    #: Without its prompt and steps.
    run: Run
    steps: int
    block: Block

    @property
    def weight(self) -> float:
        """An audit stands for the flagged runs like it that were stopped."""
        return 1 / max(self.run.finish_chance, 0.01)


@frozen(kw_only=True)
class Training:
    """Everything that a recipe may learn from. Tasks are named by `task_key`, except in runs."""

    examples: Sequence[Example]
    #: Results without trajectories: agent -> task -> (passes, attempts).
    outcomes: Mapping[str, Mapping[str, tuple[int, int]]] = field(factory=dict)
    references: Mapping[str, Reference] = field(factory=dict)
    #: A predictor of the same recipe, whose history this one adds to.
    base: Any = None
    #: Settings of the recipe, by the names in its `OPTIONS`.
    options: Mapping[str, float] = field(factory=dict)


class Predictor(Protocol):
    """A recipe is a class with these members, and a trained model is an instance of it."""

    #: What `--option` can set, with the defaults.
    OPTIONS: ClassVar[Mapping[str, float]]

    @staticmethod
    def encoder(prompt: str) -> Encoder: ...

    @classmethod
    def fit(cls, training: Training) -> Self:
        """Raises InputError, saying what is needed, when there is too little to learn from."""

    @classmethod
    def load(cls, parts: Mapping[str, bytes]) -> Self: ...

    def dump(self) -> dict[str, bytes]:
        """Named parts of the model file: no pickle, and no text of any run."""

    def reader(self, task: str) -> Reader: ...

    def belief(self) -> Belief: ...


def strongest(names: Sequence[str], shares: Floats) -> dict[str, float]:
    """The five largest positive shares. Those with one name are summed."""
    totals = dict.fromkeys(names, 0.0)
    for name, share in zip(names, shares.tolist(), strict=True):
        totals[name] += share
    ranked = sorted(totals.items(), key=lambda item: -item[1])[:5]
    return {name: total for name, total in ranked if total > 0}


def explain(reader: Reader, scores: Scores, row: int, verdict: str) -> dict[str, float]:
    """What drove the flag at that row of the reader's last block, in log-odds, largest first."""
    history = scores.history if verdict == "success" else -scores.history
    drivers = reader.drivers(row, verdict) | ({"task_history": history} if history > 0 else {})
    return dict(sorted(drivers.items(), key=lambda item: -item[1]))
