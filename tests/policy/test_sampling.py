"""`sampled` on a made-up table: the draws, the spend, and the score that results."""

import math
import random
from collections import Counter
from functools import cache

import pytest
from attrs import evolve

from benchmarks import checks
from benchmarks.corpus import measure
from earlyeval_adapter import Run, load_policy
from earlyeval_adapter.models.base import Training
from earlyeval_adapter.models.file import blank_model
from earlyeval_adapter.models.train import Trainer
from earlyeval_adapter.policy.judge import Judge
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.replay.folds import Fold
from earlyeval_adapter.replay.simulate import Conditions, ScoredRun

SAMPLED = load_policy("sampled")
TASKS = [f"task-{number}" for number in range(60)]


def results(name, ability, attempts=3):
    rng = random.Random(name)
    return [
        Run(
            task=task,
            run=f"{task}.{attempt}",
            resolved=rng.random() < 1 / (1 + math.exp((30 - number) / 4 - ability - fit)),
            cost=2 ** (number % 5) * rng.uniform(0.7, 1.3),
        )
        for number, task in enumerate(TASKS)
        for fit in [rng.gauss(0, 1)]
        for attempt in range(attempts)
    ]


@cache
def fold(attempts=3):
    table = {f"agent-{n}": results(n, n / 2 - 2) for n in range(9)}
    model = Trainer("default", Training(examples=(), outcomes=table)).fit([])
    return Fold("new", model, [ScoredRun(run) for run in results("new", 1, attempts)])


def start(state, task, attempt=1, **values):
    run = RunRecord(id=state.runs + 1, sweep="", run="", task=task, attempt=attempt, **values)
    state.update(run := Judge(state, task).start(run, steps=False))
    return run


@pytest.mark.parametrize("planned", [True, False])
def test_half_the_cost_buys_a_closer_score_than_a_random_half(planned):
    found = measure([fold()], 20, planned=planned)
    assert found.mean("saved") == pytest.approx(50, abs=2.5)
    assert found.error < 0.6 * found.mean("random_subset")


@pytest.mark.slow
@pytest.mark.parametrize("case", checks.CHANGES)
def test_the_score_and_the_ceiling_hold_when_history_misleads(case):
    found = measure([fold()], 100, change=checks.CHANGES[case])
    assert abs(found.mean("offset")) < 0.3 + 2 * found.noise
    assert found.mean("covered") >= 0.9
    assert found.mean("saved") > (65 if case == "Fails everything" else 47)


def test_a_skipped_runs_outcome_and_cost_change_nothing():
    assert checks.flips_felt(fold(), Conditions()) == 0


@pytest.mark.parametrize("spend", [0.02, 0.5, 1])
def test_every_run_has_a_chance_to_finish(spend):
    played = fold().play(evolve(SAMPLED, spend=spend), Conditions())
    least = min(run.record.draw.finish_chance for run in played)
    assert least >= (1 if spend == 1 else spend / 5)


def test_a_tasks_attempts_finish_as_often_as_their_chances_add_up_to():
    finished, expected = Counter(), Counter()
    for run in fold(5).play(SAMPLED, Conditions()):
        finished[run.record.task] += run.record.draw.finished
        expected[run.record.task] += run.record.draw.finish_chance
    assert all(abs(finished[task] - expected[task]) < 1 for task in TASKS)


def test_a_draw_hardly_feels_its_own_tasks_outcomes():
    chances = []
    for outcome in (True, False):
        state = SweepState(SAMPLED, fold().model.predictor)
        for id, run in enumerate(results("new", 1), 1):
            passed = outcome if run.task == "task-26" else run.resolved
            record = RunRecord(id=id, sweep="", run="", task=run.task, attempt=1, ended=True)
            state.update(evolve(record, outcome=passed))
        chances.append(start(state, "task-26", 4))
    assert chances[0].chance - chances[1].chance > 0.4
    assert chances[0].draw.chance == pytest.approx(chances[1].draw.chance, abs=0.06)


def test_a_process_that_reads_the_records_draws_as_the_one_that_made_them():
    states = [SweepState(SAMPLED, blank_model().predictor, salt=5) for _ in range(2)]
    finished = Counter()
    for attempt in range(1, 5):
        for task in TASKS:
            states[1 - attempt % 2].update(run := start(states[attempt % 2], task, attempt))
            finished[task] += run.draw.finished
    assert Counter(finished.values())[2] > 55


def test_a_spend_that_is_lowered_in_mid_job_takes_hold_at_once():
    state = SweepState(SAMPLED, blank_model().predictor)
    before = [start(state, task) for task in TASKS][-1]
    state.sampler.spend = 0.15
    assert before.draw.finish_chance == pytest.approx(0.5, abs=0.02)
    assert 0 < start(state, "next").draw.finish_chance <= 0.15


def test_a_changed_task_is_sampled_on_a_weaker_prior():
    known, changed = (
        start(SweepState(SAMPLED, fold().model.predictor), "task-59", task_status=status).draw
        for status in ("known", "changed")
    )
    assert 0.5 < changed.chance < known.chance - 0.1
    assert changed.finish_chance > known.finish_chance


def test_a_later_draw_counts_the_steps_before_it_towards_the_spend():
    def finish_chance(min_step):
        state = SweepState(evolve(SAMPLED, min_step=min_step), blank_model().predictor)
        run = RunRecord(id=1, sweep="", run="", task="a", attempt=1)
        return state.sampler.draw(run, min_step, 0.5, state.belief).finish_chance

    # A run is expected to take 30 steps, so 10 are a third of it.
    assert (finish_chance(0), finish_chance(10)) == pytest.approx((0.5, 0.25), abs=0.01)
