"""A made-up benchmark, in which tasks differ in ease and passing runs type telltale words."""

import json
import math
import random

from earlyeval_adapter import Call, Run, Step
from earlyeval_adapter.models.base import Training
from earlyeval_adapter.models.train import Trainer, trace
from earlyeval_adapter.replay.folds import with_model
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.runs.read import SavedSweep

TASKS = {f"task-{number:02}": (number - 29.5) / 4 for number in range(60)}


def make_run(sweep, task, attempt, passed, rng):
    steps = []
    for _ in range(rng.randint(8, 20)):
        way = "right" if rng.random() < (0.7 if passed else 0.3) else "wrong"
        word = f"{task.replace('-', '')}_{way}_{rng.randrange(40)}"
        steps.append(
            Step(
                thought="Trying something.",
                calls=[Call("bash", {"command": f"make {word}"})],
                observation=f"built {rng.randrange(50)}",
                exit_code=int(rng.random() < 0.2),
            )
        )
    return Run(sweep=sweep, task=task, run=f"{task}.{attempt}", resolved=passed, steps=tuple(steps))


def make_sweep(name, ability, attempts=2):
    rng = random.Random(name)
    return [
        make_run(name, task, attempt, rng.random() < 1 / (1 + math.exp(-ability - ease)), rng)
        for task, ease in TASKS.items()
        for attempt in range(attempts)
    ]


def write(path, *sweeps):
    path.write_text("".join(json.dumps(to_json(run)) + "\n" for runs in sweeps for run in runs))
    return path


def saved(runs):
    return SavedSweep(runs[0].sweep, [(run, trace(run, "default")) for run in runs], [])


def history():
    return [make_sweep(f"agent-{n}", ability) for n, ability in enumerate((-2, -1, 0, 0, 1, 2))]


def train(sweeps):
    return Trainer("default", Training(examples=())).fit([saved(runs) for runs in sweeps])


def fold(runs, model):
    return with_model([saved(runs)], model)[0]
