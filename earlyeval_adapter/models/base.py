"""What a recipe learns from, and what it must provide besides being a `Predictor`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from earlyeval_adapter.protocols import Encoder, Features, Predictor
from earlyeval_adapter.schema import Run

if TYPE_CHECKING:
    from earlyeval_adapter.features.reference import Reference

Floats = NDArray[np.float64]


@frozen
class Example(Generic[Features]):
    """A finished, graded run to learn from."""

    #: Without its prompt and steps, but with their totals.
    run: Run
    steps: int
    block: Features

    @property
    def weight(self) -> float:
        """An audit stands for the flagged runs like it that were stopped."""
        return 1 / max(self.run.finish_chance, 0.01)


@frozen(kw_only=True)
class Training(Generic[Features]):
    """Everything that a recipe may learn from. Tasks are named by `task_key`, except in runs."""

    examples: Sequence[Example[Features]]
    #: Graded runs without trajectories, by agent.
    outcomes: Mapping[str, Sequence[Run]] = field(factory=dict)
    references: Mapping[str, Reference] = field(factory=dict)
    #: A model of the same recipe, whose history this one adds to.
    base: Recipe[Features] | None = None
    #: Settings of the recipe, by the names in its `OPTIONS`.
    options: Mapping[str, float] = field(factory=dict)


class Recipe(Predictor[Features], Protocol):
    """A recipe is a class with these members, and a trained model is an instance of it."""

    #: What `--option` can set, with the defaults.
    OPTIONS: ClassVar[Mapping[str, float]]

    @staticmethod
    def encoder(prompt: str) -> Encoder[Features]: ...

    @classmethod
    def fit(cls, training: Training[Features]) -> Self:
        """Raises InputError, saying what is needed, when there is too little to learn from."""

    @classmethod
    def load(cls, parts: Mapping[str, bytes]) -> Self: ...

    def dump(self) -> dict[str, bytes]:
        """Named parts of the model file: no pickle, and no text of any run."""


#: A recipe that is chosen at run time. Only the recipe itself looks into its features.
AnyRecipe = Recipe[Any]


def strongest(names: Sequence[str], shares: Floats) -> dict[str, float]:
    """The five largest positive shares. Those with one name are summed."""
    totals = dict.fromkeys(names, 0.0)
    for name, share in zip(names, shares.tolist(), strict=True):
        totals[name] += share
    ranked = sorted(totals.items(), key=lambda item: -item[1])[:5]
    return {name: total for name, total in ranked if total > 0}
