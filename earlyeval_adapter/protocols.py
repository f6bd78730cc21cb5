"""The design, as the interfaces between its parts.

    steps --Encoder--> features --Reader--> readings --+
    outcomes so far --Belief--> Forecast --------------+--Predictor.scores--> Scores

A model gives chances and costs. The policy prices them and makes a `Draw` (`policy/judge.py`).
Replay runs that judge on a clock. A live host reaches it through a `SweepSession`, which is the
ledger on this machine or a server.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, Self, TypeAlias, TypeVar

from attrs import frozen

from earlyeval_adapter.records import Decision, End, RunRecord, Stamp, Start, Verdict
from earlyeval_adapter.schema import Run, Step

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float64]"
#: A recipe's features of some consecutive steps: arrays of numbers, and no text.
Features = TypeVar("Features")
Features_co = TypeVar("Features_co", covariant=True)
Features_contra = TypeVar("Features_contra", contravariant=True)
#: The most tasks in a `Population`, so that a decision takes no longer on a large benchmark.
POPULATION = 512


@frozen
class Forecast:
    """What is expected of a run before it starts."""

    chance: float
    #: Relative to a typical run of the job, in whichever unit is best known.
    cost: float = 1.0
    steps: float = 1.0
    #: History rarely solved this task, but this agent may, and has not been graded on it.
    untried: bool = False
    #: Times the odds of `chance`, the odds if the job had no outcome on this task yet.
    fresh_odds: float = 1.0


@frozen
class Population:
    """Forecasts for the benchmark's tasks, or a sample of them, an entry a task."""

    chances: Floats
    costs: Floats
    #: Steps still to go at the step that was asked about.
    remaining: Floats
    #: From a model with no view of tasks: for each set of heads, some levels of risk and the wrong
    #: stops per 100 validation runs at each.
    errors: Mapping[tuple[Verdict, ...], tuple[Floats, Floats]] | None = None


@frozen
class Scores:
    """A model's view of some consecutive steps of one run, an entry a step."""

    success: Floats
    failure: Floats
    #: Steps that a stop is expected to save. All ones from a model that does not estimate it.
    remaining: Floats


@frozen
class PastJob:
    """An earlier job in the ledger. Its runs have no steps, and all finished and were graded."""

    name: str
    #: It is of the series that is being run now.
    same_series: bool
    runs: Sequence[Run]


class Encoder(Protocol[Features_co]):
    def __call__(self, steps: Sequence[Step]) -> Features_co:
        """The features of a run's next steps. Batches of any size give the same result."""


class Reader(Protocol[Features_contra]):
    def read(self, block: Features_contra) -> Floats:
        """The heads' output for a run's next steps, a row a step."""

    def drivers(self, row: int, verdict: Verdict) -> dict[str, float]:
        """The features that pushed that row of the last block most towards `verdict`."""


class Belief(Protocol):
    """What a job's own runs have shown of its agent."""

    def observe(self, run: RunRecord) -> None:
        """Called as a run ends, and again if its outcome comes later. Never with an error."""

    def forecast(self, task: str) -> Forecast: ...

    def population(self, step: int, tasks: Sequence[str] = ()) -> Population:
        """Of the tasks that the model knows. Or of these keys, as if the job had not tried them."""


class Predictor(Protocol[Features]):
    """A trained model."""

    def encoder(self, prompt: str) -> Encoder[Features]: ...

    def reader(self, task: str) -> Reader[Features]: ...

    def belief(self) -> Belief: ...

    def scores(self, forecast: Forecast, readings: Floats, before: int) -> Scores:
        """For these readings of a run, which follow its first `before` steps."""

    def with_jobs(self, jobs: Sequence[PastJob]) -> Self:
        """This model with more history. The latest job comes first."""


class RunSession(Protocol):
    """One live run, wherever it is judged. `Watch` guards every call."""

    @property
    def decision(self) -> Decision: ...

    @property
    def stamp(self) -> Stamp: ...

    def begin(self, prompt: str) -> None: ...

    def advance(self, step: Step, *, judge: bool) -> None: ...

    def stop_scoring(self) -> None: ...

    def end(self, end: End) -> None: ...

    def grade(self, resolved: bool, *, error: bool) -> None: ...


class SweepSession(Protocol):
    """One live job, wherever it is recorded. `Sweep` guards every call."""

    @property
    def id(self) -> str: ...

    def start(self, start: Start) -> RunSession: ...

    def grade(self, run: str, resolved: bool, *, error: bool) -> None: ...

    def discard(self, run: str) -> None: ...

    def records(self, run: str | None = None) -> list[RunRecord]:
        """This folder's runs in start order, or only the latest of that name."""
