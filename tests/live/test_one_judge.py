"""The same runs get the same decisions in this process, through the server and in replay."""

import random

import pytest
from attrs import evolve

from earlyeval_adapter import Monitor, Step, load_policy
from earlyeval_adapter.replay.simulate import Conditions, simulate
from tests import synthetic
from tests.serve.support import remote

POLICIES = [
    ("sampled",),
    ("sampled", "min_step=2"),
    ("dual", "warmup=5", "budget=5"),
    ("failure-only", "warmup=5", "budget=5", "min_step=0", "unknown_tasks=judge"),
    ("paper", "success_threshold=0.8", "failure_threshold=0.8", "consecutive=2"),
]


def odd(run, rng):
    changes = [
        {},
        {},
        {"steps": ()},
        {"steps": run.steps[:1]},
        {"steps": run.steps[:3]},
        {"steps": (Step(),) * 6},
        {"steps": (Step(),) * 4 + run.steps},
        {"task": run.task.upper()},
        {"task": f"new-{rng.randrange(3)}"},
        {"resolved": False, "error": True},
    ]
    return evolve(run, cost=rng.uniform(0.1, 2), **rng.choice(changes))


def play(sweep, run, seen):
    with sweep.watch(run.task, run=run.run, steps=seen) as watch:
        for number, step in enumerate(run.steps, 1):
            if watch.stopped or watch.feed(step, last=number == len(run.steps)).stop:
                break
    if not watch.stopped:
        watch.end(cost=run.cost)
        watch.grade(run.resolved, error=run.error)


def draws(records):
    return [
        draw
        and (draw.step, draw.action, draw.head, round(draw.chance, 4), round(draw.finish_chance, 4))
        for draw in (record.draw for record in records)
    ]


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3, 4))])
@pytest.mark.parametrize("named", POLICIES, ids=" ".join)
def test_odd_runs_get_the_same_draws_everywhere(named, seed, synthetic_model, tmp_path):
    rng, policy = random.Random(seed), load_policy(named[0], [*named[1:], f"salt={seed}"])
    runs = [odd(run, rng) for run in rng.sample(synthetic.make_sweep("new", 0), 70)]
    if not (seen := seed != 2):  # as for an agent that has no log
        runs = [evolve(run, steps=()) for run in runs]
    fold = synthetic.fold(runs, synthetic_model)
    replayed = simulate(fold.runs, synthetic_model.predictor, policy, Conditions(in_flight=1))
    replayed.sort(key=lambda played: played.record.id)
    expected = draws(played.record for played in replayed)
    assert any(expected)

    by_name = {run.run: run for run in runs}
    local, server = (Monitor(synthetic_model, policy, home=tmp_path / name) for name in "ab")
    with remote(server) as served:
        for monitor in (local, served):
            sweep = monitor.sweep("new", tasks=sorted(run.task for run in runs))
            for played in replayed:
                play(sweep, by_name[played.record.run], seen)
            assert draws(sweep.records()) == expected
