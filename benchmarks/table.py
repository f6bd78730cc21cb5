"""The agents of a results table, as sweeps to replay: many more agents than have logs.

With no steps to read, history alone judges them, and each run is given its task's usual length. So
they show how many runs are stopped and how many wrongly, but not the steps saved.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from benchmarks.checks import LARGE
from earlyeval_adapter.models.default.history import History
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import Entry
from earlyeval_adapter.schema import Run


def table_folds(folds: Sequence[Fold]) -> list[Fold]:
    """Each large agent of the table, under a history that is fitted again without it."""
    model = folds[0].model
    known, lengths = model.predictor, model.predictor.lengths
    held = []
    for agent in model.card["table_agents"]:
        entries = []
        for task, (passes, attempts) in known.results[agent].items():
            steps = round(math.exp(lengths.typical + lengths.by_task[known.prior.rows[task]]))
            for attempt in range(attempts):
                run = Run(sweep=agent, task=task, run="", resolved=attempt < passes)
                entries.append(Entry(run, np.zeros((steps, 1))))
        if len(entries) < LARGE:
            continue
        random.Random(0).shuffle(entries)  # or each task's passes would come first
        others = {name: own for name, own in known.results.items() if name != agent}
        prior = History(others, known.patch_sizes).prior()
        assert prior.rows == known.prior.rows, "lengths are kept by row"
        blind = evolve(known.history_only(), prior=prior)
        held.append(Fold(agent, evolve(model, predictor=blind), entries, []))
    return held
