"""The default recipe: task history, the agent's live ability, and a head that reads the run."""

from __future__ import annotations

import io
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
from attrs import evolve, frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features.relative import NO_PROFILE, Block, Encoder, Profile, Relative
from earlyeval_adapter.models.base import Example, Floats, Training
from earlyeval_adapter.models.default.belief import Lengths, SweepBelief, remaining
from earlyeval_adapter.models.default.head import Head
from earlyeval_adapter.models.default.history import History, Prior, Results, sigmoid
from earlyeval_adapter.models.default.training import fit_head, fit_profiles
from earlyeval_adapter.protocols import Forecast, PastJob, Scores
from earlyeval_adapter.schema import task_key

_FEWEST_OUTCOMES = 10
#: Steps of a typical run, until some are seen.
_STEPS = 30


@frozen(eq=False, kw_only=True)
class Default:
    OPTIONS: ClassVar[Mapping[str, float]] = {}

    #: These two are kept whole, so that `--from` can add to them.
    results: Results
    patch_sizes: Mapping[str, Sequence[int]]
    prior: Prior
    lengths: Lengths
    #: None in a model made from results alone.
    head: Head | None
    #: What the head's log-odds are multiplied by.
    trust: float
    profiles: Mapping[str, Profile]

    @staticmethod
    def encoder(prompt: str) -> Encoder:
        return Encoder()

    @classmethod
    def fit(cls, training: Training[Block]) -> Self:
        base = training.base if isinstance(training.base, Default) else None
        results = _results(training, base)
        sizes = {**(base.patch_sizes if base else {})}
        sizes |= {task: gold.sizes for task, gold in training.references.items()}
        history = History(results, sizes)
        prior = history.prior()
        head: Head | None
        if base and base.head:
            # Its runs are not at hand to train on again, so its head stays.
            head, trust = base.head, base.trust
            profiles = fit_profiles(training.examples) | {**base.profiles}
        else:
            head, profiles, trust = fit_head(training.examples, history)
        return cls(
            results=results,
            patch_sizes=sizes,
            prior=prior,
            lengths=_lengths(training.examples, prior, base),
            trust=trust,
            head=head,
            profiles=profiles,
        )

    @classmethod
    def load(cls, parts: Mapping[str, bytes]) -> Self:
        about = json.loads(parts["default.json"])
        arrays = dict(np.load(io.BytesIO(parts["arrays.npz"]), allow_pickle=False))
        ends = np.cumsum([0, *(size for size, _ in about["profiles"].values())])
        spread = tuple(about.get("spread", (3.5, 9)))  # what release 0.1.0 took for granted
        return cls(
            results={a: {t: tuple(c) for t, c in r.items()} for a, r in about["results"].items()},
            patch_sizes=about["patch_sizes"],
            prior=Prior(about["rows"], arrays["posterior"], arrays["rare"], spread),
            lengths=Lengths(about["steps"], arrays["lengths"]),
            trust=about["trust"],
            head=Head.load(parts["head.json"]) if parts["head.json"] else None,
            profiles={
                task: Profile(arrays["words"][a:b], arrays["shares"].T[a:b], tuple(runs))
                for (task, (_, runs)), a, b in zip(
                    about["profiles"].items(), ends[:-1], ends[1:], strict=True
                )
            },
        )

    def dump(self) -> dict[str, bytes]:
        about = {
            "results": self.results,
            "patch_sizes": self.patch_sizes,
            "rows": self.prior.rows,
            "spread": self.prior.spread,
            "steps": self.lengths.typical,
            "trust": self.trust,
            "profiles": {task: [len(p.words), p.runs] for task, p in self.profiles.items()},
        }
        profiles = [NO_PROFILE, *self.profiles.values()]
        arrays = io.BytesIO()
        np.savez(
            arrays,
            posterior=self.prior.posterior,
            rare=self.prior.rare,
            lengths=self.lengths.by_task,
            words=np.concatenate([profile.words for profile in profiles]),
            shares=np.concatenate([profile.shares for profile in profiles]).T.copy(),
        )
        return {
            "default.json": json.dumps(about).encode(),
            "arrays.npz": arrays.getvalue(),
            "head.json": bytes(self.head or b""),
        }

    def reader(self, task: str) -> Reader:
        return Reader(self.head, self.profiles.get(task_key(task), NO_PROFILE))

    def belief(self) -> SweepBelief:
        return SweepBelief(self.prior, self.lengths)

    def scores(self, forecast: Forecast, readings: Floats, before: int) -> Scores:
        odds = math.log(forecast.chance / (1 - forecast.chance))
        success = sigmoid(odds + self.trust * readings[:, 0])
        steps = np.arange(before + 1, before + len(readings) + 1)
        return Scores(success, 1 - success, remaining(forecast.steps, steps))

    @classmethod
    def blank(cls) -> Self:
        """A model that knows no task."""
        known = History({"": {"": (1, 2)}}, {}).prior()
        prior = Prior({}, known.posterior[-1:], known.rare[-1:])
        lengths = Lengths(math.log(_STEPS), np.zeros(1))
        return cls(
            results={},
            patch_sizes={},
            prior=prior,
            lengths=lengths,
            head=None,
            trust=0,
            profiles={},
        )

    def with_jobs(self, jobs: Sequence[PastJob]) -> Self:
        results: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
        for number, job in enumerate(jobs):
            own = results[f"job {number}"]
            for run in job.runs:
                passes, attempts = own.get(task_key(run.task), (0, 0))
                own[task_key(run.task)] = passes + bool(run.resolved), attempts + 1
        prior = History({**self.results, **results}, self.patch_sizes).prior()
        return evolve(self, prior=prior, lengths=_lengths((), prior, self))

    def history_only(self) -> Self:
        """The baseline that does not read the run."""
        return evolve(self, trust=0.0)


class Reader:
    def __init__(self, head: Head | None, profile: Profile) -> None:
        self._head = head
        self._relative = Relative(profile)

    def read(self, block: Block) -> Floats:
        if self._head is None:
            return np.zeros((len(block.fresh), 1))
        self._rows = self._relative.rows(block)
        return self._head.read(self._rows)[:, None]

    def drivers(self, row: int, verdict: str) -> dict[str, float]:
        sign = 1 if verdict == "success" else -1
        return self._head.drivers(self._rows[row], sign) if self._head else {}


def _results(training: Training[Block], base: Default | None) -> Results:
    """Every agent's results, from the runs, the tables and the model that is being added to."""
    sweeps: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for run in (example.run for example in training.examples):
        passes, attempts = sweeps[run.sweep].get(task_key(run.task), (0, 0))
        sweeps[run.sweep][task_key(run.task)] = passes + bool(run.resolved), attempts + 1
    results = {**training.outcomes, **sweeps}
    for agent, own in base.results.items() if base else ():
        while results.setdefault(agent, own) != own:  # another sweep under the same name
            agent += "'"
    counts = [count for own in results.values() for count in own.values()]
    passes, attempts = sum(count[0] for count in counts), sum(count[1] for count in counts)
    if attempts < _FEWEST_OUTCOMES or passes in (0, attempts):
        raise InputError(
            f"training needs at least {_FEWEST_OUTCOMES} graded runs, with both passes and "
            f"failures, and has {passes} that passed and {attempts - passes} that failed. "
            "Give more sweeps, or other agents' results with --outcomes"
        )
    return results


def _lengths(examples: Sequence[Example[Block]], prior: Prior, base: Default | None) -> Lengths:
    """How much longer than its sweep's usual a run of each task is, shrunk towards not at all."""
    sweeps = defaultdict(list)
    for example in (example for example in examples if example.steps):
        row = prior.rows[task_key(example.run.task)]
        sweeps[example.run.sweep].append((row, math.log(example.steps)))
    sums, counts = np.zeros(len(prior.rare)), np.ones(len(prior.rare))
    paces = []
    for runs in sweeps.values():
        paces.append(sum(length for _, length in runs) / len(runs))
        for row, length in runs:
            sums[row] += length - paces[-1]
            counts[row] += 1
    by_task = sums / counts
    typical = math.log(_STEPS)
    if base:
        typical, timed = base.lengths.typical, base.lengths.by_task
        for task, row in base.prior.rows.items():
            by_task[prior.rows[task]] = timed[row] or by_task[prior.rows[task]]
    return Lengths(float(np.mean(paces)) if paces else typical, by_task)
