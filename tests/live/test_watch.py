import shutil

import pytest
from click.testing import CliRunner

from earlyeval_adapter import EarlyEvalError, Monitor, Step, load_policy
from earlyeval_adapter.cli import main
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.replay import simulate
from earlyeval_adapter.testing import EAGER
from tests import synthetic

STEP = Step(thought="Thinking.", observation="Nothing new.")
HARD, EASY = "task-00", "task-59"


@pytest.fixture
def eager(synthetic_model):
    return lambda *settings: Monitor(synthetic_model, "dual", settings=[*EAGER, *settings])


def drive(watch, steps=(STEP,) * 6):
    for number, step in enumerate(steps, 1):
        if (decision := watch.feed(step, last=number == len(steps))).stop:
            break
    return decision


def test_a_whole_sweep_decides_live_as_it_does_in_replay(synthetic_model):
    fold = synthetic.fold(synthetic.make_sweep("new", 0, attempts=3), synthetic_model)
    policy, predictor = load_policy("dual"), synthetic_model.predictor
    replayed = simulate.simulate(fold.entries, predictor, policy, simulate.Conditions(in_flight=1))
    for played in sorted(replayed, key=lambda played: played.record.id):
        # A new monitor each time: all that it knows comes from the ledger.
        watch = Monitor(synthetic_model, "dual").sweep("new").watch(played.entry.run.task)
        decision = drive(watch, played.entry.run.steps)
        watch.grade(played.entry.run.resolved)
        assert (decision.stop, decision.step) == (played.record.stopped, played.record.usage.steps)
        assert decision.success == pytest.approx(played.scores.success[decision.step - 1])
    assert sum(played.record.stopped for played in replayed) > 20


def test_runs_that_all_start_together_decide_live_as_they_do_in_replay(synthetic_model):
    fold = synthetic.fold(synthetic.make_sweep("new", 0, attempts=3), synthetic_model)
    policy, together = load_policy("dual"), simulate.Conditions(in_flight=len(fold.entries))
    replayed = simulate.simulate(fold.entries, synthetic_model.predictor, policy, together)
    replayed.sort(key=lambda played: played.record.id)
    sweep = Monitor(synthetic_model, "dual").sweep("new")
    going = [(sweep.watch(played.entry.run.task), played) for played in replayed]
    assert {watch.record.hold for watch, _ in going} == {"warmup"}
    for step in range(max(played.entry.steps for played in replayed)):
        for watch, played in going:
            if step < played.record.usage.steps:
                run, last = played.entry.run, step + 1 == played.entry.steps
                decision = watch.feed(run.steps[step], last=last)
                assert last or decision.success == pytest.approx(played.scores.success[step])
                if last:
                    watch.grade(run.resolved)
    fates = [
        [(r.hold, r.stopped) for r in rs] for rs in (sweep.records(), [p.record for p in replayed])
    ]
    assert fates[0] == fates[1]
    assert fates[0].count(("", True)) > 10


def test_the_end_of_warm_up_frees_a_run_in_flight_unless_it_was_flagged(eager):
    sweep = eager("warmup=1").sweep("s")
    flagged, young = sweep.watch(HARD), sweep.watch(HARD)
    assert "warming up" in drive(flagged).reason
    young.feed(STEP)
    eager("warmup=1").sweep("s").watch("task-01").grade(False)
    assert drive(young).stop
    assert not drive(flagged).stop


def test_a_stop_is_recorded_first_sticks_and_never_has_an_outcome(eager, home):
    sweep = eager().sweep("s")
    watch = sweep.watch(HARD, run="r")
    decision = drive(watch)
    assert (decision.stop, decision.step, decision.verdict) == (True, 3, "failure")
    assert decision.policy.startswith("dual@1+") and decision.model.startswith("default+")
    assert Ledger(home / "ledger.sqlite").runs(sweep.id)[0].stopped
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
    with eager().sweep("s").watch(HARD) as watch:
        assert not drive(watch, [Step()] * 6).stop
    assert watch.record.empty_steps == 6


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
    assert "breaker" in drive(eager("max_stop_error=0.9").sweep("s").watch(EASY)).reason


def test_sweep_identity(eager, tmp_path):
    def identity(config="a", folder="job", name=None):
        return eager().sweep(name, folder=tmp_path / folder, config={"prompt": config}).id

    first = identity()
    assert identity() == first
    assert first not in (identity(config="b"), identity(folder="other"))
    assert identity(name="joined") == identity(folder="other", name="joined")
    assert identity(name="joined") != identity(config="b", name="joined")
    shutil.rmtree(tmp_path / "job")
    assert identity() != first
    assert eager().sweep().id != eager().sweep().id


def test_a_discarded_runs_attempt_goes_to_the_next(eager):
    sweep = eager().sweep("s")
    assert [sweep.watch(HARD, run=run).record.attempt for run in "ab"] == [1, 2]
    sweep.discard("a")
    assert [sweep.watch(HARD, run=run).record.attempt for run in "cd"] == [1, 3]


def test_it_says_at_once_why_nothing_can_be_stopped(synthetic_model, caplog):
    sweep = Monitor(synthetic_model, "dual").sweep("s", graded=False)
    assert "--grade" in caplog.text
    assert not drive(sweep.watch("new task")).stop
    assert "train --from" in caplog.text


def test_start_up_fails_loudly_and_off_touches_nothing(home, tmp_path):
    with pytest.raises(EarlyEvalError, match="no model was given"):
        Monitor(policy="dual")
    with Monitor(policy="off").sweep(folder=tmp_path / "job").watch(HARD) as watch:
        assert not drive(watch).stop
    watch.grade(True)
    assert not home.exists() and not (tmp_path / "job").exists()


@pytest.mark.parametrize(
    "target",
    [
        "features.relative.parse",
        "models.trees.Trees.raw",
        "models.default.belief.SweepBelief.outlook",
        "ledger.store.Ledger.save",
    ],
)
def test_a_fault_is_counted_and_the_run_goes_on(eager, monkeypatch, target):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    monitor = eager()
    sweep = monitor.sweep("s")
    monkeypatch.setattr(f"earlyeval_adapter.{target}", lambda *_: 1 / 0)
    watch = sweep.watch(HARD)
    assert not drive(watch).stop
    watch.grade(False)
    assert monitor.home.faults()[0].error == "ZeroDivisionError"


def test_a_stop_that_cannot_be_recorded_does_not_happen(eager, monkeypatch):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    watch = eager().sweep("s").watch(HARD)
    monkeypatch.setattr(Ledger, "save", lambda *_: 1 / 0)
    assert not drive(watch).stop


def test_a_sweep_that_could_not_be_recorded_at_first_is_before_any_stop(eager, monkeypatch):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    monitor = eager()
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


def test_mistakes_in_the_api_are_named(eager, tmp_path, caplog):
    with pytest.raises(EarlyEvalError, match="config must hold only JSON values"):
        eager().sweep("s", config={"prompt": tmp_path})
    eager().sweep("s").grade("misspelt", True)
    assert "no run is named 'misspelt'" in caplog.text
