from attrs import evolve

from earlyeval_adapter.records import RunRecord
from tests.policy.support import FAILS, Job


def graded(job, count):
    runs = [
        RunRecord(id=n, sweep="s", run=str(n), task=str(n), attempt=1, ended=True, outcome=True)
        for n in range(count)
    ]
    for run in runs:
        job.state.update(run)
    return runs


def test_errors_and_stopped_runs_teach_nothing_and_do_not_end_warm_up():
    job = Job("enforce=1")
    job.end(job.run(), False, error=True)
    assert job.end(job.run(FAILS), False).stopped
    assert (job.state.runs, job.state.ended, job.state.outcomes) == (2, 2, 0)
    assert job.state.belief.known == {}


def test_an_outcome_is_learned_once_however_often_its_record_is_read():
    job = Job()
    [run] = graded(job, 1)
    job.state.update(run)
    assert (job.model.lessons, job.state.outcomes) == (1, 1)


def test_a_changed_or_discarded_outcome_is_unlearned():
    job = Job()
    first, second, third, _ = graded(job, 4)
    job.state.update(evolve(first, outcome=False))
    job.state.update(evolve(second, set_aside="discarded"))
    job.state.update(evolve(third, outcome=False, error=True))
    assert job.state.belief.known == {0: False, 3: True}
    assert (job.state.runs, job.state.outcomes) == (3, 2)


def test_a_few_discards_in_a_large_job_do_not_rebuild_the_belief_but_many_do():
    job = Job()
    runs, beliefs = graded(job, 10_000), []
    for run in runs[:300]:
        job.state.update(evolve(run, set_aside="discarded"))
        beliefs.append(job.state.belief.beliefs)
    assert (beliefs[19], beliefs[-1]) == (1, 2)
    assert job.model.lessons < 20_000
