import random
from statistics import mean

import pytest
from pytest import approx

from earlyeval_adapter.report.savings import estimated, if_enforced, measured
from earlyeval_adapter.report.score import score
from earlyeval_adapter.usage import Usage
from tests.report.records import audits, runs, sampled, skips, stops


def test_a_full_sweep_scores_its_plain_mean_with_no_width():
    found = score(runs(30, True) + runs(10, False) + runs(8, ended=False))
    assert (found.runs, found.basis, found.headline, found.interval) == (40, "full", 75, (75, 75))
    assert score(sampled(3, True, 0.1, 0.2) + runs(1, False)).headline == 75
    assert score(runs(8, ended=False)) is None


def test_skips_are_credited_with_predictions_that_finished_runs_correct():
    found = score(skips(50, 0.8) + sampled(30, True, 0.8) + sampled(20, False, 0.8))
    assert (found.headline, found.basis, found.host) == (approx(60, 1e-3), "corrected", 30)
    assert found.interval[0] < 60 < found.interval[1]
    assert found.range == (30, 80)


def test_the_host_marks_stops_on_their_half_done_work():
    halted = stops(27, "success", partial=False) + stops(2, "success", partial=True)
    found = score(runs(60, False) + halted + stops(1, "success") + audits(10, True, "success"))
    assert (found.with_verdicts, found.host, found.unmarked) == approx((40, 12, 1))


def test_the_headline_is_a_possible_score():
    found = score(stops(2, q=0.1) + audits(4, True, q=0.1))
    assert found.corrected > 100
    assert found.headline == found.interval[1] == approx(100)


def test_stops_that_could_not_have_finished_count_as_their_verdicts():
    found = score(runs(5, True) + stops(3, q=0) + stops(2, "success", q=0))
    assert (found.headline, found.basis, found.corrected) == (70, "verdicts", None)
    assert found.interval == approx(found.range) == (50, 100)


def test_a_few_ungraded_runs_widen_the_interval_and_many_withhold_the_headline():
    found = score(runs(15, True) + runs(4, False) + runs(1))
    assert (found.headline, *found.interval) == approx((100 * 15 / 19, 75, 80))
    assert score(runs(50, True) + skips(500) + sampled(10, None)).basis == "ungraded"
    assert score(skips(50) + sampled(50, None, ended=False)).headline is None


def test_reopened_runs_are_awaited():
    found = score(runs(50, True) + runs(1, ended=False, hold="reopened"))
    assert (found.headline, found.basis) == (None, "reopened")


def test_errors_count_as_the_host_counts_them():
    assert score(runs(6, True) + runs(4, False, error=True)).headline == 60
    assert score(runs(6, True) + runs(4, None, error=True)).headline == 100
    assert score(runs(4, None, error=True)) is None
    assert score(skips(4) + sampled(4, None, error=True)) is None


@pytest.mark.slow
@pytest.mark.parametrize("error", [None, False])
def test_unbiased_and_covering_with_a_wrong_model_and_errors(error):
    chance = random.Random(0)
    plan = [(0.2, 0.3, True)] * 50 + [(0.9, 0.5, False)] * 30 + [(0.9, 0.25, True)] * 80
    scores = []
    for _ in range(300):
        records = []
        for p, q, outcome in plan + [(0.9, 0.4, "lost")] * 40:
            if chance.random() >= q:
                records += skips(1, p, q)
            else:
                lost = outcome == "lost"
                records += sampled(1, error if lost else outcome, p, q, error=lost)
        scores.append(score(records))
    truth = 100 * 130 / (160 if error is None else 200)
    assert mean(s.corrected for s in scores) == approx(truth, abs=1.2)
    assert mean(s.interval[0] <= truth <= s.interval[1] for s in scores) >= 0.9


def test_a_skip_saves_what_finished_runs_cost_for_their_size():
    found = estimated(skips(10, expected_cost=2) + sampled(10, True))
    assert (found.cost.saved, found.cost.total, found.seconds.saved) == approx((4, 6, 12_000))
    assert estimated(skips(10)) is None


def test_audits_correct_the_models_guess_of_what_stops_saved():
    found = estimated(stops(10) + audits(5, False))
    assert (found.steps.saved, found.steps.total) == (150, 300)
    assert (found.input_tokens.saved, found.cached_tokens.saved) == (30_000, 120_000)
    assert found.cost.percent == approx(50)


def test_without_audits_the_models_guess_stands_if_it_has_one():
    assert estimated(stops(10)).steps.saved == 100
    assert estimated(stops(10, remaining=1)) is None


def test_a_shadows_savings_are_measured_and_leave_out_held_flags():
    found = if_enforced(audits(4, False, q=1) + audits(6, False, q=1, hold="warmup"))
    assert (found.steps.saved, found.steps.total, found.estimated) == (60, 200, False)


def test_totals_known_only_at_the_end_are_spread_over_the_steps():
    whole, bare = Usage(20, seconds=100), Usage(seconds=60)
    found = measured([(Usage(5), whole), (Usage(), bare), (bare, bare)])
    assert (found.seconds.saved, found.seconds.total, found.cost) == (135, 220, None)
