"""The default recipe: task history, the agent's live ability, and a head that reads the run."""

from __future__ import annotations

import io
import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from attrs import asdict, evolve, field, fields_dict, frozen

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features.relative import NO_PROFILE, Block, Encoder, Profile, Relative
from earlyeval_adapter.models.base import Floats, Training
from earlyeval_adapter.models.default.belief import JobBelief, remaining
from earlyeval_adapter.models.default.head import Head
from earlyeval_adapter.models.default.history import (
    ABILITY,
    Constants,
    History,
    Prior,
    Results,
    bell,
    sigmoid,
)
from earlyeval_adapter.models.default.training import fit_head, fit_profiles
from earlyeval_adapter.protocols import Forecast, PastJob, Scores
from earlyeval_adapter.schema import Run, task_key

_FEWEST_OUTCOMES = 10


@frozen(eq=False, kw_only=True, slots=False)
class Default:
    OPTIONS: ClassVar[Mapping[str, float]] = {}

    constants: Constants = field(factory=Constants)
    #: These two are kept whole, so that `--from` and a ledger's jobs can add to them.
    results: Results = field(factory=Results)
    patch_sizes: Mapping[str, Sequence[int]] = field(factory=dict)
    prior: Prior
    #: None in a model made from results alone.
    head: Head | None = None
    #: What the head's log-odds are multiplied by.
    trust: float = 0.0
    profiles: Mapping[str, Profile] = field(factory=dict)

    @staticmethod
    def encoder(prompt: str) -> Encoder:
        return Encoder()

    @classmethod
    def blank(cls) -> Self:
        """A model that knows no task."""
        return cls(prior=History(Results(), {}, Constants()).prior())

    @classmethod
    def fit(cls, training: Training[Block]) -> Self:
        model = training.base if isinstance(training.base, cls) else cls.blank()
        sweeps: dict[str, list[Run]] = defaultdict(list)
        for example in training.examples:
            sweeps[example.run.sweep].append(example.run)
        results = model.results.plus({**training.outcomes, **sweeps})
        passes, attempts = (round(float(layer.sum())) for layer in results.cells[:2])
        if attempts < _FEWEST_OUTCOMES or passes in (0, attempts):
            raise InputError(
                f"training needs at least {_FEWEST_OUTCOMES} graded runs, with both passes and "
                f"failures, and has {passes} that passed and {attempts - passes} that failed. "
                "Give more sweeps, or other agents' results with --outcomes"
            )
        sizes = {**model.patch_sizes, **{t: gold.sizes for t, gold in training.references.items()}}
        history = History(results, sizes, model.constants)
        model = evolve(model, results=results, patch_sizes=sizes, prior=history.prior())
        if model.head:  # its runs are not at hand to train on again, so it stays
            return evolve(model, profiles=fit_profiles(training.examples) | {**model.profiles})
        head, profiles, trust = fit_head(
            training.examples, lambda sweep: evolve(model, prior=history.prior((), sweep)).belief()
        )
        return evolve(model, head=head, profiles=profiles, trust=trust)

    @classmethod
    def load(cls, parts: Mapping[str, bytes]) -> Self:
        if "results" in (about := json.loads(parts["default.json"])):
            return cls.load(_from_format_1(parts))
        arrays = dict(np.load(io.BytesIO(parts["arrays.npz"]), allow_pickle=False))
        ends = np.cumsum([0, *(size for size, _ in about["profiles"].values())])
        constants = {k: tuple(v) if type(v) is list else v for k, v in about["constants"].items()}
        return cls(
            constants=Constants(**constants),  # type: ignore[arg-type]
            results=Results(about["agents"], [*map(task_key, about["tasks"])], arrays["cells"]),
            patch_sizes={task_key(task): sizes for task, sizes in about["patch_sizes"].items()},
            prior=Prior(**{name: arrays[name] for name in fields_dict(Prior)}),
            trust=about["trust"],
            head=Head.load(parts["head.json"]) if parts["head.json"] else None,
            profiles={
                task_key(task): Profile(arrays["words"][a:b], arrays["shares"].T[a:b], tuple(runs))
                for (task, (_, runs)), a, b in zip(
                    about["profiles"].items(), ends[:-1], ends[1:], strict=True
                )
            },
        )

    def dump(self) -> dict[str, bytes]:
        about = {
            "constants": asdict(self.constants),
            "agents": self.results.agents,
            "tasks": self.results.tasks,
            "patch_sizes": self.patch_sizes,
            "trust": self.trust,
            "profiles": {task: [len(p.words), p.runs] for task, p in self.profiles.items()},
        }
        profiles = [NO_PROFILE, *self.profiles.values()]
        np.savez(
            arrays := io.BytesIO(),
            cells=self.results.cells,
            words=np.concatenate([profile.words for profile in profiles]),
            shares=np.concatenate([profile.shares for profile in profiles]).T.copy(),
            **asdict(self.prior),
        )
        return {
            "default.json": json.dumps(about).encode(),
            "arrays.npz": arrays.getvalue(),
            "head.json": bytes(self.head or b""),
        }

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {task: row for row, task in enumerate(self.results.tasks)}

    def reader(self, task: str) -> Reader:
        return Reader(self.head, self.profiles.get(task_key(task), NO_PROFILE))

    def belief(self) -> JobBelief:
        return JobBelief(self.prior, self._rows, self.constants)

    def scores(self, forecast: Forecast, readings: Floats, before: int) -> Scores:
        odds = math.log(forecast.chance / (1 - forecast.chance))
        success = sigmoid(odds + self.trust * readings[:, 0])
        steps = np.arange(before + 1, before + len(readings) + 1)
        return Scores(success, 1 - success, remaining(forecast.steps, steps, self.constants))

    def with_jobs(self, jobs: Sequence[PastJob]) -> Self:
        names = [f"{job.name} [{number}]" for number, job in enumerate(jobs)]
        results = self.results.plus({name: job.runs for name, job in zip(names, jobs, strict=True)})
        series = [name for name, job in zip(names, jobs, strict=True) if job.same_series]
        prior = History(results, self.patch_sizes, self.constants).prior(series)
        return evolve(self, results=results, prior=prior)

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


def _from_format_1(parts: Mapping[str, bytes]) -> dict[str, bytes]:
    """It had no costs but one length for each task, which becomes an agent with no outcomes."""
    about = json.loads(parts["default.json"])
    arrays = dict(np.load(io.BytesIO(parts["arrays.npz"]), allow_pickle=False))
    rows, results, lengths = about["rows"], about.pop("results"), arrays["lengths"]
    cells = np.zeros((5, len(results) + 1, len(rows)), np.float32)
    for agent, own in enumerate(results.values()):
        cells[:3, agent, [rows[task] for task in own]] = np.array([(*c, 1) for c in own.values()]).T
    cells[3:, -1] = np.exp(about["steps"] + lengths[:-1]) * (lengths[:-1] != 0)
    deviation, reach = about.get("spread", (3.5, 9))  # what release 0.1.0 took for granted
    abilities = bell(ABILITY, deviation) * (np.abs(ABILITY) <= reach)
    arrays |= {"cells": cells, "pace": about["steps"], "costs": lengths, "lean": np.zeros(0)}
    arrays |= {"abilities": abilities / abilities.sum(), "patterns": np.zeros((len(lengths), 0))}
    about |= {"constants": {}, "agents": [*results, ""], "tasks": sorted(rows, key=rows.get)}
    np.savez(data := io.BytesIO(), **arrays)
    return {**parts, "default.json": json.dumps(about).encode(), "arrays.npz": data.getvalue()}
