import pytest
from attrs import evolve

from earlyeval_adapter import load_policy
from earlyeval_adapter.replay.details import frontier, point
from earlyeval_adapter.replay.simulate import PILOT, Conditions, ScoredRun
from tests import synthetic


@pytest.fixture(scope="module")
def fold(synthetic_model):
    return synthetic.fold(synthetic.make_sweep("new", 0.5, attempts=4), synthetic_model)


def play(fold, runs=None, settings=(), policy="dual", **conditions):
    fold = evolve(fold, runs=runs or fold.runs)
    played = fold.play(load_policy(policy, settings), Conditions(**conditions))
    return played, sorted((p.record for p in played), key=lambda record: record.id)


def changed(saved, **values):
    return evolve(saved, run=evolve(saved.run, **values))


@pytest.mark.parametrize(("labels", "order"), [("live", "shuffled"), ("pilot", "sorted")])
def test_a_stopped_runs_real_outcome_changes_no_decision(fold, labels, order):
    played, records = play(fold, labels=labels, order=order)
    flipped = [changed(p.saved, resolved=p.saved.run.resolved != p.record.stopped) for p in played]
    assert sum(record.stopped for record in records) > 10
    assert play(fold, flipped, labels=labels, order=order)[1] == records


@pytest.mark.parametrize("planned", [True, False])
def test_nothing_of_a_skipped_run_changes_a_decision(fold, planned):
    rows = [ScoredRun(evolve(r.run, cost=r.steps / 10, seconds=r.steps * 9)) for r in fold.runs]
    played, records = play(fold, rows, policy="sampled", planned=planned)
    other = {"cost": 500, "seconds": 1, "step_count": 3}
    flipped = [
        changed(p.saved, resolved=not p.saved.run.resolved, **other)
        if p.record.skipped
        else p.saved
        for p in played
    ]
    assert sum(record.skipped for record in records) > 80
    assert play(fold, flipped, policy="sampled", planned=planned)[1] == records


def test_a_pilot_reveals_only_its_own_outcomes_and_none_reveals_none(fold):
    _, records = play(fold, labels="pilot")
    assert [r.id for r in records if r.outcome is not None] == list(range(1, PILOT + 1))
    assert sum(r.hold == "warmup" for r in records) >= PILOT
    assert not any(r.stopped or r.outcome is not None for r in play(fold, labels="none")[1])


def test_runs_in_flight_can_be_stopped_once_warm_up_ends(fold):
    assert [r.id for r in play(fold, in_flight=1)[1] if r.hold] == list(range(1, 21))
    _, records = play(fold, in_flight=len(fold.runs))
    warm = sorted(entry.steps for entry in fold.runs)[19]
    assert min(r.flag.step for r in records if r.stopped) >= warm > 3


def test_orders(fold):
    shuffled, again, other = (play(fold, seed=seed)[1] for seed in (0, 0, 1))
    assert shuffled == again != other
    assert [r.attempt for r in shuffled] == sorted(r.attempt for r in shuffled)
    tasks = [r.task for r in play(fold, order="sorted")[1]]
    assert tasks == sorted(tasks)


def test_a_flag_on_the_last_step_is_no_stop(fold):
    short = [evolve(entry, readings=entry.readings[:3]) for entry in fold.runs]
    assert not any(record.flag for record in play(fold, short)[1])


def test_a_larger_budget_saves_more(fold):
    saved = [point([play(fold, settings=[f"budget={b}"])[0]])[1] for b in (0, 0.3, 2)]
    assert 0 == saved[0] < saved[1] < saved[2]


def test_the_frontier_enforces_every_flag_even_in_shadow(fold):
    fold = evolve(fold, runs=fold.runs[::4])
    points = frontier([fold], load_policy("shadow"), Conditions(), [1])
    assert points[0][0] == 0
    assert points[-1][1] > point([play(fold)[0]])[1]
