import pytest
from attrs import evolve

from earlyeval_adapter import load_policy
from earlyeval_adapter.models.base import Training
from earlyeval_adapter.models.train import Trainer
from earlyeval_adapter.replay.folds import leave_out
from earlyeval_adapter.replay.frontier import frontier, measure
from earlyeval_adapter.replay.simulate import PILOT, Conditions, simulate
from earlyeval_adapter.replay.summary import summarise
from tests import synthetic


@pytest.fixture(scope="module")
def fold(synthetic_model):
    return synthetic.fold(synthetic.make_sweep("new", 0.5, attempts=4), synthetic_model)


def play(fold, entries=None, settings=(), **conditions):
    policy, predictor = load_policy("dual", settings), fold.model.predictor
    played = simulate(entries or fold.entries, predictor, policy, Conditions(**conditions))
    return played, sorted((p.record for p in played), key=lambda record: record.id)


def relabel(entry, resolved):
    return evolve(entry, run=evolve(entry.run, resolved=resolved))


@pytest.mark.parametrize("labels", ["live", "pilot"])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_a_stopped_runs_real_outcome_changes_no_decision(fold, labels, order):
    played, records = play(fold, labels=labels, order=order)
    flipped = [relabel(p.entry, p.entry.run.resolved != p.record.stopped) for p in played]
    assert sum(record.stopped for record in records) > 20
    assert play(fold, flipped, labels=labels, order=order)[1] == records


def test_a_pilot_reveals_only_its_own_outcomes_and_none_reveals_none(fold):
    _, records = play(fold, labels="pilot")
    assert [r.id for r in records if r.outcome is not None] == list(range(1, PILOT + 1))
    assert sum(r.hold == "warmup" for r in records) >= PILOT
    assert not any(r.stopped or r.outcome is not None for r in play(fold, labels="none")[1])


def test_runs_in_flight_can_be_stopped_once_warm_up_ends(fold):
    assert [r.id for r in play(fold, in_flight=1)[1] if r.hold] == list(range(1, 21))
    _, records = play(fold, in_flight=len(fold.entries))
    warm = sorted(entry.steps for entry in fold.entries)[19]
    assert min(r.flag.step for r in records if r.stopped) >= warm > 3


def test_orders(fold):
    shuffled, again, other = (play(fold, seed=seed)[1] for seed in (0, 0, 1))
    assert shuffled == again != other
    assert [r.attempt for r in shuffled] == sorted(r.attempt for r in shuffled)
    tasks = [r.task for r in play(fold, order="sorted")[1]]
    assert tasks == sorted(tasks)


def test_a_flag_on_the_last_step_is_no_stop(fold):
    short = [evolve(entry, readings=entry.readings[:3]) for entry in fold.entries]
    assert not any(record.flag for record in play(fold, short)[1])


def test_a_larger_budget_saves_more(fold):
    saved = [measure(play(fold, settings=[f"budget={b}"])[0]).steps_saved for b in (0, 0.3, 2)]
    assert 0 == saved[0] < saved[1] < saved[2]


@pytest.mark.parametrize("labels", ["live", "pilot", "none"])
def test_an_agent_that_fails_everything_gets_no_score(fold, labels):
    _, records = play(fold, [relabel(entry, False) for entry in fold.entries], labels=labels)
    assert not any(r.stopped and r.flag.verdict == "success" for r in records)


def test_the_frontier_enforces_every_flag_even_in_shadow(fold):
    points = frontier([fold], load_policy("shadow"), Conditions())
    assert points[0].wrong_per_100 == 0
    assert points[-1].steps_saved > measure(play(fold)[0]).steps_saved


def test_nothing_of_a_held_out_sweep_reaches_its_model():
    first, *rest = synthetic.history()[:3]

    def model(runs):
        table = {"agent-0": {run.task: (int(run.resolved), 1) for run in runs}}
        trainer = Trainer("default", Training(examples=(), outcomes=table))
        sweeps = [synthetic.saved(sweep) for sweep in (runs, *rest)]
        return leave_out(sweeps, trainer, groups=[["agent-0"]])[0].model.predictor.dump()

    assert model(first) == model(synthetic.make_sweep("agent-0", 4))


def test_many_sweeps_are_left_out_in_groups_and_keep_their_order():
    sweeps = [synthetic.saved(runs) for runs in synthetic.history()[:5]]
    folds = leave_out(sweeps, Trainer("default", Training(examples=())), most=2)
    assert [fold.name for fold in folds] == [sweep.name for sweep in sweeps]
    assert not any(fold.name in fold.model.card["sweeps"] for fold in folds)
    assert summarise(folds, load_policy("dual"), Conditions()).model.endswith("in 2 groups")
