import random
from statistics import mean

import pytest
from attrs import evolve
from pytest import approx

from earlyeval_adapter.report.compare import as_record, compare
from earlyeval_adapter.schema import Run
from tests.report.records import on_same_tasks, runs, sampled, skips, stops


def paired(first, second, **options):
    return compare(on_same_tasks(first), on_same_tasks(second), **options)


def full(passes, size=100):
    return runs(passes, True) + runs(size - passes, False)


def halved(records, chance):
    """Each run skipped or finished at even odds, under a model that knows nothing."""
    return [
        (sampled(1, run.outcome, error=run.error) if chance.random() < 0.5 else skips(1))[0]
        for run in records
    ]


def test_a_clear_gap_in_full_runs():
    found = paired(full(40), full(60))
    assert (found.result, found.decision, found.difference) == ("second", "better", 20)
    assert found.interval == found.paired_interval == approx((11.5, 28.5), abs=0.1)
    assert [change.task for change in found.changed] == [f"task-{n}" for n in range(40, 60)]
    assert paired(full(60), full(40)).decision == "worse"


def test_the_margin_says_how_large_a_loss_must_be_ruled_out():
    found = paired(full(42), full(40))
    assert (found.result, found.decision, found.remedy) == ("tie", "undecided", "repeat")
    assert found.runs_needed == approx(175, abs=5)
    assert paired(full(42), full(40), margin=7).decision == "not worse"
    assert paired(full(60), full(40), margin=50).decision == "worse"


def test_it_names_the_side_whose_skips_leave_it_undecided():
    new = halved(full(150, 300), random.Random(1))
    found = paired(full(150, 300), new, margin=4)
    assert (found.result, found.remedy) == ("undecided", "reopen-second")
    assert found.runs_needed == len(found.finish) == sum(run.skipped for run in new)


def test_stops_that_nothing_checks_could_hide_or_fake_a_gap():
    found = paired(runs(40, True) + stops(20, q=0) + runs(40, False), full(60))
    assert (found.result, len(found.finish)) == ("undecided", 20)
    assert found.paired_interval[0] > 0 > found.interval[0]
    saved = [as_record(n, Run(task="", run="", stopped=True)) for n in range(30)]
    for unchecked in (stops(30, q=0), saved):
        low, high = paired(runs(100, False), runs(70, False) + unchecked).interval
        assert low < 0 < 30 < high


def test_an_outage_is_neither_a_regression_nor_a_gain():
    outage = runs(30, False, error=True) + full(30, 70)
    found = paired(full(60), outage)
    assert (found.decision, found.remedy, found.errors) == ("undecided", "rerun-errors", (0, 30))
    assert found.difference == -30
    assert found.without_errors[0] < 0 < found.without_errors[1]
    assert paired(outage, full(60)).decision == "not worse"
    assert paired(full(60), runs(100, False, error=True)).remedy == "rerun-errors"


def test_errors_on_either_side_do_not_hide_a_regression():
    assert paired(full(60), runs(10, False, error=True) + runs(90, False)).decision == "worse"
    assert paired(runs(30, False, error=True) + full(30, 70), full(30)).decision == "worse"


@pytest.mark.slow
def test_errors_that_are_left_out_take_their_partners_with_them():
    old, new = full(200, 400), runs(100, None, error=True) + full(100, 300)
    assert paired(old, new).difference == 0
    chance = random.Random(0)
    gaps = [paired(halved(old, chance), halved(new, chance)).difference for _ in range(40)]
    assert mean(gaps) == approx(0, abs=2)


def test_attempts_at_one_task_are_not_independent_evidence():
    def sweep(outcome):
        return [evolve(r, task=f"t{n % 3}") for n, r in enumerate(runs(30, outcome))]

    found = compare(sweep(False), sweep(True))
    assert (found.result, found.pairs, found.tasks) == ("tie", 30, 3)


def test_sweeps_with_nothing_to_compare():
    assert compare(runs(9, True), runs(9, False)).result == "disjoint"
    assert paired(runs(9, True), runs(9)).result == "ungraded"


@pytest.mark.slow
def test_equal_agents_are_seldom_told_apart():
    chance = random.Random(0)
    tasks = [chance.random() for _ in range(40)]

    def sweep():
        return halved([runs(1, chance.random() < task)[0] for task in tasks], chance)

    assert sum(paired(sweep(), sweep()).decision in ("worse", "better") for _ in range(200)) <= 10
