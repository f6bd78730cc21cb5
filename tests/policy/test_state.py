import pytest
from attrs import evolve

from earlyeval_adapter import load_policy
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.policy.rules import Crossing
from earlyeval_adapter.policy.state import SweepState


def start(state, task="task-30"):
    number = state.runs + 1
    run = RunRecord(id=number, sweep="s", run=str(number), task=task, attempt=number)
    state.update(run := evolve(run, hold=state.hold(known=True)))
    return run


def flag(state, run, risk=0.0, verdict="failure", **more):
    raised = state.flag(run, Crossing(3, verdict, risk, 10), **more)
    state.update(run := evolve(run, flag=raised))
    return run


def finish(state, run, outcome):
    state.update(evolve(run, ended=True, outcome=outcome))


def sweep(model, *settings, policy="dual"):
    return SweepState(load_policy(policy, settings), model.predictor)


def test_warm_up_flags_neither_stop_nor_feed_the_breaker(synthetic_model):
    state = sweep(synthetic_model, "enforce=1")
    for _ in range(20):
        run = flag(state, start(state))
        assert run.flag.action == "warmup"
        finish(state, run, True)
    assert flag(state, start(state)).stopped


def test_unknown_tasks_finish_unless_they_are_to_be_judged(synthetic_model):
    assert sweep(synthetic_model, "warmup=0").hold(known=False) == "unknown-task"
    assert not sweep(synthetic_model, "warmup=0", "unknown_tasks=judge").hold(known=False)


def test_the_enforced_share_is_stopped_and_a_canary_stops_a_subset(synthetic_model):
    def stopped(*settings):
        state = sweep(synthetic_model, "warmup=0", *settings)
        return {n for n in range(2000) if flag(state, start(state)).stopped}

    canary, full = stopped("enforce=0.2"), stopped()
    assert 350 < len(canary) < 450
    assert 1760 < len(full) < 1840
    assert canary < full
    assert stopped("enforce=0.2", "salt=1") != canary
    assert not stopped("enforce=0")


@pytest.mark.parametrize(("enforce", "charged"), [(1, 1), (0.9, 0.9), (0, 0.9)])
def test_risk_spent_never_passes_the_budget(synthetic_model, enforce, charged):
    state, spent = sweep(synthetic_model, "warmup=0", f"enforce={enforce}"), 0
    for runs in range(1, 301):
        spent += charged * 0.04 * bool(flag(state, start(state), risk=0.04).flag)
        assert spent <= runs / 100 + 1e-9
    assert spent > 2.9


def test_the_breaker_trips_on_wrong_audits_and_stays_tripped(synthetic_model):
    state = sweep(synthetic_model, "warmup=0", policy="shadow")
    for _ in range(3):
        finish(state, flag(state, start(state)), True)
    assert flag(state, start(state)).flag.action == "breaker"
    for _ in range(200):
        finish(state, flag(state, start(state)), False)
    assert flag(state, start(state), verdict="success").flag.action == "breaker"


def test_a_changed_outcome_is_unlearned(synthetic_model):
    relabelled, right = sweep(synthetic_model), sweep(synthetic_model)
    run = start(relabelled)
    finish(relabelled, run, True)
    finish(relabelled, run, False)
    finish(right, start(right), False)
    assert relabelled.outcomes == 1
    assert relabelled.price() == right.price()
