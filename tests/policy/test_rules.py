import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from earlyeval_adapter import Policy
from earlyeval_adapter.policy.rules import Scores, Trigger

seeded = settings(derandomize=True, deadline=None, max_examples=300)
chances = st.sampled_from([0.0, 0.5, 0.8, 0.9, 0.95, 1.0])
runs = st.lists(st.tuples(chances, chances), min_size=1, max_size=12)
policies = st.builds(
    Policy,
    name=st.just("any"),
    heads=st.sampled_from([["failure"], ["success"], ["success", "failure"]]),
    min_step=st.integers(0, 5),
    consecutive=st.integers(1, 3),
    dual_hit=st.sampled_from(["abstain", "larger-margin"]),
    success_threshold=st.just(0.8),
    failure_threshold=st.just(0.8),
)


def scores(run, remaining=1.0, **more):
    success, failure = np.array(run, float).reshape(-1, 2).T
    return Scores(success, failure, np.full(len(run), remaining), **more)


def crossings(policy, run, price=0.0, **more):
    return [(c.step, c.verdict) for c in Trigger(policy, price).crossings(scores(run, **more), 0)]


def spelled_out(policy, run):
    """The rules as the manual words them, a step at a time."""
    hits = []
    for step, (success, failure) in enumerate(run, 1):
        both = {"success": success, "failure": failure}
        heads = [head for head in policy.heads if both[head] >= 0.8]
        if len(heads) == 2 and policy.dual_hit == "larger-margin":
            heads = ["success" if success > failure else "failure"]
        hits.append(heads[0] if len(heads) == 1 and step >= policy.min_step else None)
        if hits[-1] and hits[-policy.consecutive :] == [hits[-1]] * policy.consecutive:
            yield step, hits[-1]


@seeded
@given(policies, runs)
def test_min_step_consecutive_hits_and_dual_hits(policy, run):
    assert crossings(policy, run) == list(spelled_out(policy, run))


@seeded
@given(policies, runs, st.integers(0, 12))
def test_batches_of_any_size_cross_alike(policy, run, cut):
    trigger = Trigger(policy, 0)
    found = [*trigger.crossings(scores(run[:cut]), 0), *trigger.crossings(scores(run[cut:]), cut)]
    assert [(c.step, c.verdict) for c in found] == crossings(policy, run)


@seeded
@given(runs, chances)
def test_a_head_that_is_off_neither_hits_nor_vetoes(run, success):
    policy = Policy(name="any", heads=["failure"], failure_threshold=0.8)
    assert crossings(policy, run) == crossings(policy, [(success, f) for _, f in run])


def test_a_budget_takes_more_risk_for_more_steps_but_never_over_the_breakers_level():
    policy = Policy(name="any", min_step=1)
    assert not crossings(policy, [(0.05, 0.95)], price=0.002, remaining=10)
    assert crossings(policy, [(0.05, 0.95)], price=0.002, remaining=30)
    assert not crossings(policy, [(0.11, 0.89)], price=0.002, remaining=1000)


def test_a_budget_buys_no_failure_on_an_untried_task():
    policy = Policy(name="any", min_step=1)
    assert crossings(policy, [(0, 1)], price=1)
    assert not crossings(policy, [(0, 1)], price=1, untried=True)
