import random
from statistics import mean

import pytest
from pytest import approx

from earlyeval_adapter.report.savings import estimated, if_enforced
from earlyeval_adapter.report.score import score
from tests.report.records import audits, runs, stops


def test_the_worked_example():
    found = score(
        runs(280, True) + runs(70, False) + stops(120) + audits(2, True) + audits(28, False)
    )
    assert (found.headline, found.basis) == (approx(56.4), "verdicts")
    assert found.corrected == approx(58.0)
    assert found.interval == approx((56.4, 62.6))
    assert found.range == approx((56.4, 80.4))


def test_success_stops_raise_the_score_above_the_hosts():
    halted = stops(27, "success", partial=False) + stops(3, "success", partial=True)
    found = score(
        runs(60, False) + halted + audits(9, True, "success") + audits(1, False, "success")
    )
    assert (found.headline, found.host, found.corrected) == approx((39, 12, 35))
    assert found.interval == approx((15, 39))


def test_audits_that_contradict_the_verdicts_take_the_headline():
    found = score(runs(350, True) + stops(120) + audits(5, True) + audits(25, False))
    assert (found.basis, found.headline, found.with_verdicts) == ("corrected", approx(75), 71)


def test_so_does_a_tripped_breaker():
    records = runs(50, True) + stops(40) + audits(1, True) + audits(9, False)
    assert score(records).basis == "verdicts"
    assert score(records, tripped=True).headline == approx(55)


def test_a_corrected_headline_is_a_possible_score():
    found = score(stops(2, chance=0.1) + audits(4, True, chance=0.1))
    assert found.corrected > 100
    assert found.headline == approx(100)


def test_with_no_audits_there_is_only_the_range():
    found = score(runs(5, True) + stops(3, chance=0) + stops(2, "success", chance=0))
    assert (found.headline, found.corrected, found.interval) == (70, None, None)
    assert found.range == (50, 100)


def test_flags_that_were_sure_to_finish_say_nothing_of_the_stops():
    rest = runs(50, True) + stops(30) + audits(10, False)
    held = audits(5, True, chance=1, hold="warmup") + audits(5, True, chance=1)
    assert score(rest + held) == score(rest + runs(10, True))


def test_stops_with_no_chance_of_an_audit_rule_out_an_unbiased_score():
    found = score(runs(20, True) + stops(40, chance=0) + stops(30) + audits(10, False))
    assert found.corrected is None
    assert found.interval == approx((20, 20 + 40 + 16))


def test_running_runs_are_left_out_and_a_few_ungraded_ones_do_not_pass():
    found = score(runs(19, True) + runs(1) + runs(8, ended=False))
    assert (found.runs, found.headline, found.range) == (20, 95, (95, 100))
    assert score(runs(8, ended=False)) is None


def test_a_sweep_that_awaits_grading_has_no_headline():
    found = score(runs(50, True) + stops(150, "success") + runs(300))
    assert (found.headline, found.basis, found.range) == (None, "ungraded", (10, 100))


def test_an_ungraded_audit_widens_the_interval():
    rest = runs(100, True) + stops(80) + audits(19, False)
    assert score(rest + audits(1, None)).interval == (
        score(rest + audits(1, False)).interval[0],
        score(rest + audits(1, True)).interval[1],
    )


@pytest.mark.parametrize("chances", [(0.1,), (0.8, 0.1, 1.0)])
def test_unbiased_and_covering_with_both_verdicts_and_mixed_chances(chances):
    draw = random.Random(0)
    flags = [("failure", True)] * 12 + [("failure", False)] * 48
    flags += [("success", False)] * 3 + [("success", True)] * 57
    scores = []
    for _ in range(400):
        records = []
        for place, (verdict, outcome) in enumerate(flags):
            chance = chances[place % len(chances)]
            audited = draw.random() < chance
            records += audits(1, outcome, verdict, chance) if audited else stops(1, verdict, chance)
        scores.append(score(records))
    truth = 100 * 69 / 120
    assert mean(s.with_verdicts for s in scores) < truth - 2.5
    assert mean(s.corrected for s in scores) == approx(truth, abs=1.3)
    assert mean(s.interval[0] <= truth <= s.interval[1] for s in scores) >= 0.95


def test_audits_correct_the_models_guess_of_what_stops_saved():
    found = estimated(stops(10) + audits(5, False))
    assert found.estimated
    assert (found.steps.saved, found.steps.total) == (150, 300)
    assert (found.input_tokens.saved, found.cached_tokens.saved) == (30_000, 120_000)
    assert found.cost.percent == approx(50)


def test_without_audits_the_models_guess_stands_if_it_has_one():
    assert estimated(stops(10)).steps.saved == 100
    assert estimated(stops(10, remaining=1)) is None


def test_a_shadows_savings_are_measured_and_leave_out_held_flags():
    found = if_enforced(audits(4, False, chance=1) + audits(6, False, chance=1, hold="warmup"))
    assert (found.steps.saved, found.steps.total, found.estimated) == (60, 200, False)
