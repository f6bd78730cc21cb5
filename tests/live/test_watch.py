from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from earlyeval_adapter import EarlyEvalError, Monitor, Step
from earlyeval_adapter.cli import main
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.testing import EAGER, SKIP_ALL
from tests.serve.support import remote

STEP = Step(thought="Thinking.", observation="Nothing new.")
HARD, EASY = "task-00", "task-59"


@pytest.fixture
def local(synthetic_model):
    def make(*settings, policy=None):
        return Monitor(
            synthetic_model, policy or "dual", settings=() if policy else (*EAGER, *settings)
        )

    return make


@pytest.fixture(params=["local", "served"])
def eager(request, local):
    """Monitors that stop hard and easy tasks at step 3, in this process or through a server."""
    with ExitStack() as stack:
        yield (
            local
            if request.param == "local"
            else lambda *s, **k: stack.enter_context(remote(local(*s, **k)))
        )


def drive(watch, steps=(STEP,) * 6):
    for number, step in enumerate(steps, 1):
        if (decision := watch.feed(step, last=number == len(steps))).stop:
            break
    return decision


def test_the_end_of_warm_up_frees_a_run_in_flight_unless_it_was_flagged(eager):
    sweep = eager("warmup=1").sweep("s")
    flagged, young = sweep.watch(HARD), sweep.watch(HARD)
    assert "warming up" in drive(flagged).reason
    young.feed(STEP)
    eager("warmup=1").sweep("s").watch("task-01").grade(False)
    assert drive(young).stop
    assert not drive(flagged).stop


def test_a_stop_is_recorded_first_sticks_and_never_has_an_outcome(eager):
    sweep = eager().sweep("s")
    watch = sweep.watch(HARD, run="r")
    decision = drive(watch)
    assert (decision.stop, decision.step, decision.verdict) == (True, 3, "failure")
    assert decision.policy.startswith("dual@") and decision.model.startswith("default+")
    assert Ledger(Home()).runs(sweep.id)[0].stopped
    assert watch.feed(STEP) == decision
    assert eager().sweep("s").watch(HARD, run="r").feed(STEP).stop
    watch.grade(True)
    assert (sweep.record("r").outcome, sweep.record("r").partial) == (None, True)


def test_an_agent_that_finished_before_its_stop_was_not_stopped(eager):
    sweep = eager().sweep("s")
    drive(watch := sweep.watch(HARD, run="r"))
    watch.end(completed=True)
    watch.grade(True)
    assert not watch.stamp()["stopped"]
    assert sweep.record("r").outcome is True


def test_a_resumed_run_is_judged_only_on_its_new_steps(eager):
    watch = eager().sweep("s").watch(HARD)
    watch.catch_up([STEP] * 5)
    assert not watch.stopped
    assert watch.feed(STEP).step == 6 and watch.stopped


def test_steps_that_all_arrive_empty_stop_nothing(eager):
    sweep = eager().sweep("s")
    with sweep.watch(HARD, run="r") as watch:
        assert not drive(watch, [Step()] * 6).stop
    assert sweep.record("r").empty_steps == 6


def test_the_kill_switch_reaches_a_run_in_flight(eager):
    sweep = eager().sweep("s")
    watch = sweep.watch(HARD)
    watch.feed(STEP)
    CliRunner().invoke(main, ["disable"])
    assert "stopping is disabled" in drive(watch).reason
    assert not watch.stopped
    CliRunner().invoke(main, ["enable"])
    assert drive(sweep.watch(HARD)).stop


def test_the_breaker_stays_tripped_across_restarts_and_says_why(eager, caplog):
    sweep = eager("enforce=0").sweep("s")
    watches = [sweep.watch(task) for task in ("task-00", "task-01", "task-02")]
    for watch in watches:
        drive(watch)
    for watch in watches:
        watch.grade(True)
    assert "3 of 3 audited failure flags were wrong" in caplog.text
    assert "too many audits" in drive(eager("max_stop_error=0.9").sweep("s").watch(EASY)).reason


def test_a_discarded_runs_attempt_goes_to_the_next(eager):
    sweep = eager().sweep("s")
    sweep.watch(HARD, run="a"), sweep.watch(HARD, run="b")
    sweep.discard("a")
    sweep.watch(HARD, run="c"), sweep.watch(HARD, run="d")
    assert {run.run: run.attempt for run in sweep.records()} == {"b": 2, "c": 1, "d": 3}


def test_a_name_used_again_is_a_new_run(eager):
    sweep = eager().sweep("s")
    sweep.watch("task-30", run="r").grade(True)
    with sweep.watch(HARD, run="r") as watch:
        assert drive(watch).stop
    for task in (HARD, "task-30"):
        watch = sweep.watch(task, run="r")
        assert not watch.stopped
        watch.grade(False)
    assert [run.outcome for run in sweep.records()] == [True, None, False, False]


def test_a_skip_is_known_before_the_first_step_and_sticks(eager):
    sweep = eager(*SKIP_ALL).sweep("s")
    watch = sweep.watch("task-30", run="r")
    assert (watch.decision.stop, watch.decision.step, watch.feed(STEP).stop) == (True, 0, True)
    watch.grade(True)
    assert (watch.stamp()["step"], sweep.record("r").outcome) == (0, None)
    assert not sweep.watch("task-30", judge=False).stopped


def test_a_run_that_is_tried_again_keeps_its_draw(eager):
    sweep = eager(policy="sampled").sweep("s")
    tasks = [f"task-{number}" for number in range(20, 50)]

    def draws():
        stamps = (sweep.watch(task, run=task).stamp() for task in tasks)
        return [(stamp["stopped"], stamp["chance"], stamp["finish_chance"]) for stamp in stamps]

    first = draws()
    for task in tasks:
        sweep.discard(task)
    for number in range(20):
        sweep.watch(f"task-{number:02}").grade(True)
    assert draws() == first
    assert 0 < sum(stopped for stopped, *_ in first) < len(tasks)


def test_an_error_is_counted_as_the_host_counts_it(eager):
    sweep = eager().sweep("s")
    sweep.watch("task-30").end(error=True, cost=0.25)
    sweep.watch("task-31").grade(False, error=True)
    found = [(run.error, run.outcome, run.usage.cost) for run in sweep.records()]
    assert found == [(True, None, 0.25), (True, False, None)]


def test_it_says_at_once_why_nothing_can_be_stopped(synthetic_model, caplog):
    sweep = Monitor(synthetic_model, "dual").sweep("s", graded=False)
    sweep.watch(HARD)
    assert "--grade" in caplog.text
    assert not drive(sweep.watch("new task")).stop
    assert "has no history" in caplog.text


def test_start_up_fails_loudly_and_off_touches_nothing(home, tmp_path):
    with pytest.raises(EarlyEvalError, match="no such file or bundled model"):
        Monitor("missing.model", "dual")
    with Monitor(policy="off").sweep(folder=tmp_path / "job").watch(HARD) as watch:
        assert not drive(watch).stop
    watch.grade(True)
    assert not home.exists() and not (tmp_path / "job").exists()


@pytest.mark.parametrize(
    "target",
    [
        "models.trees.Trees.raw",
        "policy.judge.Judge.start",
        "ledger.store.Ledger.save",
    ],
)
def test_a_fault_is_counted_and_the_run_goes_on(local, monkeypatch, target):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    monitor = local()
    sweep = monitor.sweep("s")
    monkeypatch.setattr(f"earlyeval_adapter.{target}", lambda *_, **__: 1 / 0)
    watch = sweep.watch(HARD)
    assert not drive(watch).stop
    watch.grade(False)
    assert monitor.home.faults()[0].error == "ZeroDivisionError"


def test_a_stop_that_cannot_be_recorded_does_not_happen(eager, monkeypatch):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    watch = eager().sweep("s").watch(HARD)
    monkeypatch.setattr(Ledger, "save", lambda *_: 1 / 0)
    assert not drive(watch).stop


def test_a_sweep_that_could_not_be_recorded_at_first_is_before_any_stop(local, monkeypatch):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    monitor = local()
    with monkeypatch.context() as locked:
        locked.setattr(Ledger, "save_sweep", lambda *_: 1 / 0)
        sweep = monitor.sweep("s")
        assert not drive(sweep.watch(HARD)).stop
    assert drive(sweep.watch(HARD)).stop
    assert monitor.ledger.find_sweep("s").id == sweep.id


@pytest.mark.parametrize("result", [None, "false", 0.5, {"resolved": False}])
def test_only_true_or_false_is_an_outcome(eager, monkeypatch, caplog, result):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    sweep = eager().sweep("s")
    sweep.watch(HARD, run="r").grade(result)
    assert sweep.record("r").outcome is None
    assert "an outcome is true or false" in caplog.text
    sweep.grade("r", 1.0)
    assert sweep.record("r").outcome is True


def test_mistakes_in_the_api_are_named(local, tmp_path, caplog):
    with pytest.raises(EarlyEvalError, match="config must hold only JSON values"):
        local().sweep("s", config={"prompt": tmp_path})
    local().sweep("s").grade("misspelt", True)
    assert "no run is named 'misspelt'" in caplog.text
