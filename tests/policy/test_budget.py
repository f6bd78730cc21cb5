from statistics import fmean

import pytest
from attrs import evolve

from earlyeval_adapter import load_policy
from earlyeval_adapter.policy.budget import Budget, evidence
from earlyeval_adapter.replay.simulate import Conditions, start_order
from earlyeval_adapter.replay.summary import full_score, graded
from earlyeval_adapter.report.score import score
from tests import synthetic
from tests.policy.support import FAILS, PASSES, Job


@pytest.mark.parametrize(("enforce", "charged"), [(1, 1), (0.9, 0.9), (0, 0.9)])
def test_risk_spent_never_passes_the_budget(enforce, charged):
    job, spent = Job(f"enforce={enforce}"), 0
    for runs in range(1, 301):
        spent += charged * 0.04 * bool(job.run((0.04, 0.96)).flag)
        assert spent <= runs / 100 + 1e-9
    assert spent > 2.9


def test_shadow_flags_what_full_use_would():
    def flagged(policy):
        job = Job(policy=policy)
        return [n for n in range(200) if job.run((n % 9 / 100, 1 - n % 9 / 100)).flag]

    assert 20 < len(flagged("shadow")) < 180
    assert flagged("shadow") == flagged("dual") == flagged("failure-only-canary")


@pytest.mark.parametrize(
    ("wrong", "audits", "expected"),
    [(0, 0, 1), (0, 20, 0.239507), (2, 2, 21.5625), (14, 100, 72.140845)],
)
def test_the_breakers_evidence(wrong, audits, expected):
    assert evidence(wrong, audits, 0.05) == pytest.approx(expected, abs=1e-6)


def test_the_breaker_trips_on_wrong_audits_and_stays_tripped():
    job = Job(policy="shadow")
    for _ in range(3):
        job.end(job.run(FAILS), True)
    assert job.run(FAILS).flag.action == "breaker"
    for _ in range(200):
        job.end(job.run(FAILS), False)
    assert job.run(PASSES).flag.action == "breaker"


def chance(job, verdict="success"):
    return job.state.budget.finish_chance(verdict)


def test_a_larger_job_stops_more_of_its_flags_up_to_enforce():
    small, medium, large = (chance(Job(planned=size)) for size in (20, 89, 500))
    assert 0.5 >= small > medium > large == pytest.approx(0.1)
    assert chance(Job(policy="failure-only-canary", planned=89), "failure") == 0.8
    unplanned = Job()
    for _ in range(89):
        unplanned.start()
    assert chance(unplanned) == medium


def test_stops_slow_down_until_a_run_that_started_after_them_bears_them_out():
    job = Job(planned=89)
    at_first, earlier = chance(job), job.run()
    stops = sum(job.run(PASSES).stopped for _ in range(40))
    assert 3 < stops < 20
    assert (slowed := chance(job)) > 0.7
    assert chance(job, "failure") == at_first
    job.end(earlier, True)
    assert chance(job) == slowed
    job.end(job.run(), True)
    assert chance(job) == at_first


@pytest.mark.parametrize("error", [False, True])
def test_a_surprising_failure_slows_stops_of_passes_and_an_expected_one_does_not(error):
    def after_a_failure(forecast):
        job = Job(planned=89, chance=forecast)
        job.end(job.run(), False, error=error)
        return chance(job)

    assert after_a_failure(0.95) > 2 * after_a_failure(0.02) == 2 * chance(Job(planned=89))


def test_an_error_bears_out_no_failure():
    job = Job(planned=89)
    for _ in range(10):
        job.run(FAILS)
    slowed = chance(job, "failure")
    job.end(job.run(), False, error=True)
    assert chance(job, "failure") == slowed
    job.end(job.run(), False)
    assert chance(job, "failure") < slowed


def test_a_wrong_audit_is_not_forgotten():
    job = Job(planned=89)
    audit = next(run for run in iter(lambda: job.run(PASSES), None) if not run.stopped)
    job.end(audit, False)
    job.end(job.run(), True)
    assert chance(job) > chance(Job(planned=89))


def test_failure_stays_in_doubt_once_a_likely_pass_has_failed():
    job = Job(planned=89, chance=0.95)
    job.end(job.run(), False)
    job.model.chance = 0.02
    job.end(job.run(), False)
    assert chance(job, "failure") > chance(Job(planned=89), "failure")


def test_enforcing_every_flag_is_not_slowed():
    job = Job("enforce=1")
    assert all(job.run(FAILS).stopped for _ in range(40))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "lost", "steps", "in_flight"),
    [("failure-only", slice(25, 50), 5, 8), ("dual", slice(60, None), None, 32)],
    ids=["an outage", "a break"],
)
def test_the_score_stays_within_two_points(
    synthetic_model, monkeypatch, policy, lost, steps, in_flight
):
    fold = synthetic.fold(synthetic.make_sweep("strong", 3), synthetic_model)

    def error(seed):
        how, runs = Conditions(seed=seed, in_flight=in_flight), [*fold.runs]
        for at in start_order(runs, how)[lost]:
            failed = evolve(runs[at].run, resolved=False)
            runs[at] = evolve(runs[at], run=failed, readings=runs[at].readings[:steps])
        job = evolve(fold, runs=runs)
        records = graded(job.play(load_policy(policy), how))
        stops.extend(run for run in records if run.stopped)
        return abs(score(records).headline - full_score(job))

    stops = []
    assert fmean(map(error, range(30))) < 2
    assert len(stops) > 30
    monkeypatch.setattr(Budget, "finish_chance", lambda *_: 0.1)
    assert fmean(map(error, range(30))) > 3
