import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.ledger.changes import open_ledger
from earlyeval_adapter.policy.baseline import Baseline
from earlyeval_adapter.report.compare import compare
from tests.report.records import on_same_tasks, play, runs, skips


def spend(old, new):
    baseline = Baseline(on_same_tasks(old))
    for run in reversed(on_same_tasks(new)):
        baseline.update(run)
    return baseline.spend(0.5)


def test_the_spend_falls_as_a_gap_either_way_grows_and_returns_if_it_fades():
    spends = [spend(runs(50, True), runs(lost, False)) for lost in (3, 5, 40)]
    assert spends[0] == 0.5 > spends[1] > spends[2] == spend(runs(40, False), runs(40, True))
    assert spend(runs(20, True) + runs(15, False), runs(20, False) + runs(15, True)) == 0.5


def test_an_outage_is_no_gap():
    assert spend(runs(40, True), runs(40, False, error=True)) == 0.5


def test_runs_that_are_over_first_wait_for_those_that_started_before_them():
    assert spend(runs(80, True), runs(1, ended=False) + skips(79)) == 0.5


@pytest.mark.slow
def test_a_broken_agent_costs_little_and_is_still_found():
    base = play("sampled", "base", 160, 200, settings=["salt=1"])
    new = play("sampled", "new", 0, 200, baseline="base")
    assert sum(not run.stopped for run in new) < 40
    assert compare(base, new).decision == "worse"


def test_only_a_sampled_job_lends_its_draws_and_it_then_teaches_nothing():
    play("shadow", "night", 2, 4)
    for _ in range(3):
        play("sampled", "night", 2, 4, baseline="night", settings=["salt=1"])
    play("sampled", "night", 2, 4)
    play("sampled", "night", 2, 4, baseline="night")
    with open_ledger() as ledger:
        *earlier, lender, borrower = ledger.series("night")
    assert len({job.salt for job in [*earlier, lender]}) == 5
    assert borrower.salt == lender.salt
    assert set(borrower.learned_from) == {job.id for job in earlier}


def test_a_baseline_needs_a_spend_to_lower():
    play("shadow", "base", 1, 1)
    with pytest.raises(InputError, match="needs a policy that samples"):
        Monitor(None, "dual", baseline="base")
