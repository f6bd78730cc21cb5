import math
import random
from statistics import fmean, stdev

from attrs import evolve
from pytest import approx

from earlyeval_adapter.report.estimate import credit_runs, draw_variance, estimate
from tests.report.records import runs, sampled, skips


def test_the_worked_example_of_the_docs():
    job = skips(3, 0.9, 0.25) + sampled(1, True, 0.9, 0.25) + skips(2, 0.4, 0.5)
    job += sampled(1, True, 0.4, 0.5) + sampled(1, False, 0.4, 0.5) + sampled(2, False, 0.5, 1)
    found = estimate(credit_runs(job))
    assert (found.score, found.variance) == approx((0.6, 0.0204))
    assert found.interval == approx((0.32, 0.7), abs=1e-3)


def drawn(seed, fate=lambda run, rng: run):
    """Of 200 runs, 120 pass. The model expects far fewer."""
    rng, job = random.Random(seed), []
    for number in range(200):
        passed, (p, q) = number % 10 < 6, (0.3, 0.3) if number % 10 < 5 else (0.1, 0.7)
        [run] = sampled(1, passed, p, q) if rng.random() < q else skips(1, p, q)
        job.append(run if run.stopped else fate(run, rng))
    return job


def test_late_outcomes_mend_a_wrong_model_without_bias():
    means = [estimate(credit_runs(drawn(seed))).mean for seed in range(40)]
    plain = math.sqrt(100 * 0.7**2 * (1 / 0.3 - 1) + 20 * 0.9**2 * (1 / 0.7 - 1)) / 200
    assert fmean(means) == approx(0.6, abs=0.01)
    assert stdev(means) < 0.6 * plain


def test_runs_that_are_ungraded_or_in_flight_do_not_bias_the_score():
    def lost(run, rng):
        return evolve(run, outcome=None, ended=rng.random() < 0.5) if rng.random() < 0.3 else run

    means = [estimate(credit_runs(drawn(seed, lost))).mean for seed in range(40)]
    assert fmean(means) == approx(0.6, abs=0.015)


def test_errors_that_the_host_leaves_out_stand_for_skipped_ones_too():
    job = skips(10) + sampled(5, None, error=True) + sampled(5, True) + runs(10, False)
    assert estimate(credit_runs(job)).mean == approx(0.5)


def test_a_job_of_nearly_all_errors_rests_on_its_few_outcomes():
    job = skips(10) + sampled(30, None, error=True) + sampled(2, True) + sampled(2, False)
    found = estimate(credit_runs(job))
    assert found.mean == approx(0.5)
    assert found.interval == approx(found.possible)


def test_balanced_attempts_that_agree_leave_little_variance():
    def variance(names):
        job = []
        for number in range(8):
            own = skips(2) + sampled(2, number % 2 == 0)
            job += [
                evolve(run, task=f"t{number}{name}") for run, name in zip(own, names, strict=True)
            ]
        return draw_variance(credit_runs(job))

    assert variance("abcd") == approx(8)
    assert variance("aaaa") < 2
