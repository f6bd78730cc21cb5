"""From saved sweeps and tables of outcomes to a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from attrs import evolve, frozen
from threadpoolctl import threadpool_limits

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features.reference import read_references
from earlyeval_adapter.models.base import Example, Floats, Training
from earlyeval_adapter.models.file import Model, load_model, recipe_class
from earlyeval_adapter.runs.outcomes import read_table
from earlyeval_adapter.runs.read import SavedSweep, read_sweeps
from earlyeval_adapter.schema import Run, task_key
from earlyeval_adapter.usage import Meter


@frozen
class EncodedRun:
    """All that training and replay keep of a run's steps."""

    #: The recipe's features of its steps.
    block: object
    #: Running totals after each step: input, cached and output tokens, and cost (NaN if unknown).
    usage: Floats
    estimated: bool
    #: How many of its first steps were empty.
    blank: int = 0

    @property
    def steps(self) -> int:
        return len(self.usage)


def trace(run: Run, recipe: str) -> EncodedRun:
    meter = Meter(run.prompt)
    totals = [meter.add(step) for step in run.steps]
    rows = [(u.input_tokens, u.cached_tokens, u.output_tokens, u.cost or 0) for u in totals]
    usage = np.array(rows, dtype=float).reshape(-1, 4)
    if meter.usage.cost is None:
        # Share the run's cost out by typical prices: cached input at 0.1, output at 5.
        weight = usage[:, :3] @ (1, -0.9, 5)
        known = run.cost and totals and weight[-1] > 0
        usage[:, 3] = weight * (run.cost or 0) / weight[-1] if known else np.nan
    block = recipe_class(recipe).encoder(run.prompt)(run.steps)
    blank = next((n for n, step in enumerate(run.steps) if not step.empty), len(run.steps))
    return EncodedRun(block, usage, meter.usage.estimated, blank)


def read_traces(paths: Iterable[Path], recipe: str, jobs: int = 1) -> list[SavedSweep[EncodedRun]]:
    return read_sweeps(paths, partial(trace, recipe=recipe), jobs=jobs)


@frozen
class Trainer:
    """A recipe, with everything that it learns from besides the sweeps."""

    recipe: str
    training: Training[object]
    base: Model | None = None

    @classmethod
    def from_files(
        cls,
        recipe: str = "default",
        *,
        outcomes: Iterable[Path] = (),
        references: Path | None = None,
        base: str | Path | None = None,
        options: Mapping[str, float] | None = None,
    ) -> Trainer:
        known = recipe_class(recipe).OPTIONS
        if unknown := sorted((options or {}).keys() - known.keys()):
            listed = ", ".join(known) or "none"
            raise InputError(f"recipe {recipe} has no option {unknown[0]!r}. It has: {listed}")
        model = load_model(base) if base else None
        if model and "paper" in (recipe, model.recipe):
            raise InputError(f"{base}: --from needs the default recipe; paper keeps no history")
        table: dict[str, list[Run]] = defaultdict(list)
        for run in filter(_teaches, chain.from_iterable(map(read_table, dict.fromkeys(outcomes)))):
            table[run.agent].append(run)
        training = Training(
            examples=(),
            outcomes=dict(table),
            references=read_references(references) if references else {},
            base=model.predictor if model else None,
            options=options or {},
        )
        return cls(recipe, training, model)

    def without(self, names: Iterable[str]) -> Trainer:
        """Forget the results of these sweeps, which are to be held out."""
        held = set(names)
        if self.base and (seen := held & set(self.base.card["sweeps"])):
            raise InputError(f"{min(seen)} cannot be held out: the --from model was trained on it")
        kept = {name: row for name, row in self.training.outcomes.items() if name not in held}
        return evolve(self, training=evolve(self.training, outcomes=kept))

    def fit(self, sweeps: Sequence[SavedSweep[EncodedRun]]) -> Model:
        examples = [
            Example(_with_totals(run, trace), trace.steps, trace.block)
            for sweep in sweeps
            for run, trace in sweep.runs
            if _teaches(run)
        ]
        training = evolve(self.training, examples=examples)
        # The matrices are too small for threads to pay, and sums would depend on their number.
        with threadpool_limits(1):
            predictor = recipe_class(self.recipe).fit(training)

        tasks: dict[str, set[str]] = defaultdict(set)
        runs: dict[str, int] = defaultdict(int)
        for example in examples:
            tasks[task_key(example.run.task)] |= {example.run.checksum or ""} - {""}
            runs[example.run.sweep] += 1
        tables = training.outcomes if self.recipe != "paper" else {}
        for task in {run.task for row in tables.values() for run in row}:
            tasks.setdefault(task_key(task), set())
        card = self.base.card if self.base else {"sweeps": {}, "table_agents": []}
        for task, checksums in self.base.tasks.items() if self.base else ():
            tasks[task].update(checksums)
        return Model(
            recipe=self.recipe,
            predictor=predictor,
            tasks={task: sorted(tasks[task]) for task in sorted(tasks)},
            card={
                "sweeps": card["sweeps"] | runs,
                "table_agents": sorted({*card["table_agents"], *tables}),
            },
        )


def _teaches(run: Run) -> bool:
    return run.resolved is not None and not run.error


def _with_totals(run: Run, encoded: EncodedRun) -> Run:
    if not encoded.steps:
        return run
    sent, _, written, cost = np.nan_to_num(encoded.usage[-1]).tolist()
    sent, written = run.input_tokens or round(sent), run.output_tokens or round(written)
    totals = evolve(run, input_tokens=sent, output_tokens=written, step_count=encoded.steps)
    return evolve(totals, cost=run.cost or cost)
