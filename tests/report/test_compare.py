import random

from attrs import evolve
from pytest import approx

from earlyeval_adapter.report.compare import compare
from tests.report.records import audits, on_same_tasks, runs, stops


def paired(first, second):
    return compare(on_same_tasks(first), on_same_tasks(second))


def test_a_clear_gain_in_full_runs():
    old, new = runs(40, True) + runs(60, False), runs(60, True) + runs(40, False)
    found = paired(old, new)
    assert (found.result, found.difference, found.finish) == ("second", 20, [])
    assert found.interval == found.paired_interval == approx((11.5, 28.5), abs=0.1)
    assert paired(new, old).result == "first"


def test_a_small_gain_is_a_tie():
    assert (
        paired(runs(40, True) + runs(60, False), runs(42, True) + runs(58, False)).result == "tie"
    )


def test_a_lead_that_rests_on_stops_names_them_riskiest_first():
    doubtful = stops(19, chance=0) + stops(1, chance=0, risk=0.09)
    harmless = stops(10, "success", chance=0)
    old = harmless + runs(30, True) + doubtful + runs(40, False)
    found = paired(old, runs(60, True) + runs(40, False))
    assert found.result == "undecided"
    assert found.paired_interval[0] > 0 > found.interval[0]
    assert [run.id for run in found.finish] == [run.id for run in doubtful[-1:] + doubtful[:-1]]


def test_stops_that_could_hide_a_gain_leave_a_tie_undecided():
    found = paired(runs(100, False), runs(70, False) + stops(30, chance=0))
    assert (found.result, found.difference, len(found.finish)) == ("undecided", 0, 30)


def test_enough_audits_settle_it_despite_the_stops():
    old = runs(40, True) + stops(20, chance=0.8) + audits(40, False, chance=0.8)
    assert paired(old, runs(60, True) + runs(40, False)).result == "second"


def test_attempts_at_one_task_are_not_independent_evidence():
    def sweep(outcome):
        return [
            evolve(r, task=f"t{n % 3}", attempt=n // 3) for n, r in enumerate(runs(30, outcome))
        ]

    found = compare(sweep(False), sweep(True))
    assert (found.result, found.pairs, found.tasks) == ("tie", 30, 3)


def test_sweeps_with_nothing_to_compare():
    assert compare(runs(9, True), runs(9, False)).result == "disjoint"
    assert paired(runs(9, True), runs(9)).result == "ungraded"


def test_equal_agents_are_seldom_told_apart():
    draw = random.Random(0)
    chances = [draw.random() for _ in range(60)]

    def sweep():
        return [run for chance in chances for run in runs(1, draw.random() < chance)]

    assert sum(paired(sweep(), sweep()).result != "tie" for _ in range(300)) <= 21
