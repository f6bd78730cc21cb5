import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from earlyeval_adapter.models.file import blank_model
from tests.policy.support import FAILS, PASSES, Job

seeded = settings(derandomize=True, deadline=None, max_examples=150)
chances = st.sampled_from([0.0, 0.5, 0.8, 0.9, 0.95, 1.0])
runs = st.lists(st.tuples(chances, chances), min_size=1, max_size=12)
rules = st.tuples(
    st.sampled_from(["heads=failure", "heads=success", "heads=success,failure"]),
    st.integers(0, 5).map("min_step={}".format),
    st.integers(1, 3).map("consecutive={}".format),
    st.sampled_from(["dual_hit=abstain", "dual_hit=larger-margin"]),
)
THRESHOLDS = ("success_threshold=0.8", "failure_threshold=0.8")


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
            return step, hits[-1]
    return None


@seeded
@given(rules, runs, st.integers(0, 12))
def test_the_rules_hold_in_batches_of_any_size(rule, scores, cut):
    job = Job(*THRESHOLDS, *rule)
    run, judge = job.start()
    flag = job.advance(job.advance(run, judge, scores[:cut]), judge, scores[cut:]).flag
    assert (flag and (flag.step, flag.verdict)) == spelled_out(job.state.policy, scores)


@pytest.mark.parametrize(
    ("risk", "remaining", "flagged"), [(0.05, 10, False), (0.05, 30, True), (0.11, 1000, False)]
)
def test_a_budget_takes_more_risk_for_more_steps_up_to_the_breakers_level(risk, remaining, flagged):
    job = Job("budget=100", line=0.002, remaining=remaining)
    assert bool(job.run((risk, 1 - risk)).flag) == flagged


def test_only_a_budget_spares_an_untried_task_and_only_from_failure():
    assert not Job(untried=True).run(FAILS).flag
    assert Job(untried=True).run(PASSES).flag
    assert Job(*THRESHOLDS, untried=True).run(FAILS).flag


@pytest.mark.parametrize("limit", [("budget=1",), THRESHOLDS])
def test_a_run_of_empty_steps_is_never_stopped(limit):
    job = Job(*limit, "enforce=1")
    assert not job.run(*[FAILS] * 50, blank=50).draw
    assert job.run(*[FAILS] * 50, blank=7).flag.step == 8


def test_min_step_0_flags_on_the_forecast_and_skips():
    assert Job(*THRESHOLDS, "enforce=1", "min_step=0", chance=0.1).run().skipped
    assert not Job(*THRESHOLDS, "enforce=1", chance=0.1).run().draw


def test_a_run_whose_steps_cannot_be_seen_is_judged_at_once_or_finishes():
    def run(*more):
        return Job(*THRESHOLDS, "enforce=1", *more, chance=0.1).run(steps=False)

    assert run().skipped
    assert run("no_steps=finish").draw.action == "no-steps"


def test_a_spend_with_a_later_min_step_draws_every_run_at_that_step():
    job = Job("min_step=2", policy="sampled")
    runs = [job.run(*[(0.5, 0.5)] * 3) for _ in range(20)]
    assert {run.draw.step for run in runs} == {2}
    assert {run.stopped for run in runs} == {True, False}


@pytest.mark.parametrize("status", ["unseen", "changed"])
def test_unknown_tasks_finish_unless_they_are_to_be_judged(status):
    assert Job("enforce=1").run(FAILS, task_status=status).draw.action == "unknown-task"
    assert Job("enforce=1", "unknown_tasks=judge").run(FAILS, task_status=status).stopped


def test_warm_up_flags_neither_stop_nor_feed_the_breaker():
    job = Job("enforce=1", "warmup=20")
    in_flight = job.start()
    for _ in range(20):
        assert job.end(job.run(FAILS), True).flag.action == "warmup"
    assert job.advance(*in_flight, [FAILS]).stopped


def test_the_kill_switch_lets_a_flag_finish():
    job = Job("enforce=1")
    job.state.disabled = True
    draw = job.run(FAILS).draw
    assert (draw.action, draw.finish_chance) == ("disabled", 1)


def stopped(enforce, task="task", salt=0):
    job = Job(*THRESHOLDS, f"enforce={enforce}", salt=salt)
    return {number for number in range(500) if job.run(FAILS, task=task).stopped}


def test_fixed_thresholds_stop_the_enforced_share_and_a_canary_stops_a_subset():
    canary, full = stopped(0.2), stopped(0.9)
    assert 75 < len(canary) < 125
    assert 430 < len(full) < 470
    assert canary < full
    assert stopped(0.2, salt=1) != canary
    assert not stopped(0)


def test_a_draw_is_the_same_under_any_spelling_of_a_task():
    plain = stopped(0.5, "install-windows-3-11")
    assert plain == stopped(0.5, " Terminal-Bench/Install-Windows-3.11")
    assert plain != stopped(0.5, "install-windows-3-12")


@pytest.mark.parametrize(
    ("checksum", "status"),
    [("new", "known"), ("other::x", "known"), (None, "known"), ("x", "changed")],
)
def test_a_task_is_changed_only_if_no_source_had_its_checksum(checksum, status):
    model = evolve(blank_model(), tasks={"task": ["old", "package::new"]})
    assert model.task_status("task", checksum) == status
