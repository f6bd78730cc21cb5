import json
import random

import numpy as np
import pytest
from attrs import evolve
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from earlyeval_adapter import EarlyEvalError, Run, load_policy
from earlyeval_adapter.cli import main
from earlyeval_adapter.models.base import Training
from earlyeval_adapter.models.file import (
    blank_model,
    bundled_for,
    bundled_models,
    load_model,
    save_model,
)
from earlyeval_adapter.models.train import Trainer
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.protocols import PastJob
from earlyeval_adapter.records import RunRecord
from earlyeval_adapter.replay.details import within_task_auc
from earlyeval_adapter.replay.simulate import Conditions
from tests import synthetic

seeded = settings(derandomize=True, deadline=None, max_examples=40)


def earlyeval(*words):
    result = CliRunner().invoke(main, [*map(str, words), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def readings(model, run, sizes=(99,)):
    encode, reader = model.predictor.encoder(run.prompt), model.predictor.reader(run.task)
    batches = np.split(np.array(run.steps, object), sizes)
    return np.concatenate([reader.read(encode(list(batch))) for batch in batches])


@seeded
@given(st.integers(), st.integers(1, 8), st.sampled_from(sorted(synthetic.TASKS)))
def test_a_score_depends_on_no_later_step_and_no_label(synthetic_model, seed, step, task):
    rng = random.Random(seed)
    run, other = (synthetic.make_run("s", task, 0, passed, rng) for passed in (True, False))
    changed = evolve(other, steps=run.steps[:step] + other.steps)
    first, second = (synthetic.fold([r], synthetic_model).runs[0].readings for r in (run, changed))
    assert (first[:step] == second[:step]).all()


@seeded
@given(st.integers(), st.lists(st.integers(0, 20), max_size=20))
def test_batches_of_any_size_read_alike(synthetic_model, seed, cuts):
    run = synthetic.make_run("s", "task-30", 0, True, random.Random(seed))
    assert (readings(synthetic_model, run, sorted(cuts)) == readings(synthetic_model, run)).all()


def test_the_head_reads_the_run(synthetic_model):
    fold = synthetic.fold(synthetic.make_sweep("new", 0, attempts=8), synthetic_model)
    assert within_task_auc([fold], step=7)["value"] > 0.7


def test_a_saved_model_scores_as_the_trained_one_did(synthetic_model):
    runs = synthetic.make_sweep("new", 1)
    trained, loaded = (
        [
            played.judge.scores
            for played in synthetic.fold(runs, model).play(load_policy("dual"), Conditions())
        ]
        for model in (synthetic.train(synthetic.history()), synthetic_model)
    )
    assert trained == loaded


def test_ability_comes_out_the_same_with_and_without_stops(synthetic_model):
    def believed(fold, policy):
        state, played = SweepState(policy, fold.model.predictor), fold.play(policy, Conditions())
        for record in sorted((p.record for p in played), key=lambda record: record.id):
            state.update(record)
        return state.belief.population(0).chances.mean(), sum(p.record.stopped for p in played)

    folds = [synthetic.fold(synthetic.make_sweep(f"n{n}", 2, 4), synthetic_model) for n in range(4)]
    full, stopped = (
        np.mean([believed(fold, load_policy(name)) for fold in folds], axis=0)
        for name in ("shadow", "dual")
    )
    assert stopped[1] > 30
    assert stopped[0] == pytest.approx(full[0], abs=0.02)


def after(model, outcomes):
    belief = model.predictor.belief()
    for task, passed in outcomes:
        belief.observe(RunRecord(id=0, sweep="", run="", task=task, attempt=1, outcome=passed))
    return belief


def of_table(**agents):
    return Trainer("default", Training(examples=(), outcomes=agents)).fit([])


def job(passed, tasks=range(40), **values):
    return [Run(task=f"t{n}", run="", resolved=passed(n), **values) for n in tasks]


def test_an_agent_far_weaker_than_all_of_history_is_not_overrated():
    model = load_model("terminal-bench-2")
    easiest = max(model.tasks, key=lambda task: after(model, []).forecast(task).chance)
    belief = after(model, [(task, task == easiest) for task in model.tasks] * 3)
    assert belief.population(0).chances.mean() == pytest.approx(1 / len(model.tasks), abs=0.01)


@pytest.mark.parametrize("unit", ["cost", "seconds", "input_tokens", "step_count"])
def test_a_tasks_cost_is_learned_in_any_unit_and_at_any_price(unit):
    def agent(price):
        dear, cheap = {unit: 8 * price}, {unit: price}
        return job(lambda n: n % 2 == 0, range(10), **dear) + job(bool, range(10, 20), **cheap)

    belief = after(of_table(**{f"a{n}": agent(10**n) for n in range(9)}), [])
    assert 5 < belief.forecast("t0").cost / belief.forecast("t10").cost <= 8
    assert belief.forecast("unknown").cost == 1


def test_an_agent_is_expected_to_follow_those_that_it_resembles():
    odd, even = job(lambda n: n % 2 == 1), job(lambda n: n % 2 == 0)
    model = of_table(a=odd, b=odd, c=even, d=even)
    belief = after(model, [(run.task, run.resolved) for run in odd[:20]])
    assert belief.forecast("t31").chance > 0.7 > 0.3 > belief.forecast("t30").chance


def test_the_same_series_counts_most_until_outcomes_overrule_it():
    odd, even = job(lambda n: n % 2 == 1), job(lambda n: n % 2 == 0)
    model = blank_model().with_jobs([PastJob("other", False, even), PastJob("own", True, odd)])
    assert after(model, []).forecast("t31").chance > after(model, []).forecast("t30").chance + 0.15
    belief = after(model, [(run.task, run.resolved) for run in even[:20]])
    assert belief.forecast("t30").chance > belief.forecast("t31").chance


def test_history_weighs_a_run_by_its_chance_of_finishing():
    def chance(finish_chance):
        runs = job(lambda n: False, [*range(40)] * 3) + job(bool, finish_chance=finish_chance)
        return after(blank_model().with_jobs([PastJob("", True, runs)]), []).forecast("t1").chance

    assert chance(0.1) > chance(1) + 0.2


def test_a_saved_model_keeps_its_jobs_and_its_constants(tmp_path):
    blank = blank_model()
    constants = evolve(blank.predictor.constants, reliable=(0.4, 0.3, 0.2, 0.1))
    model = evolve(blank, predictor=evolve(blank.predictor, constants=constants))
    model = model.with_jobs([PastJob("own", True, job(lambda n: n < 9, cost=2))])
    save_model(model, tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    assert loaded.predictor.constants == constants
    assert after(loaded, []).forecast("t3") == after(model, []).forecast("t3")


def test_a_run_lost_to_infrastructure_teaches_nothing():
    sweep = synthetic.make_sweep("s", 0)
    lost = [evolve(run, resolved=False, error=True, run=f"lost-{run.run}") for run in sweep]
    dumps = [synthetic.train([runs]).predictor.dump() for runs in (sweep, sweep + lost)]
    assert dumps[0] == dumps[1]


def test_a_bundled_model_is_found_by_its_tasks_and_its_benchmarks_name():
    shared = ["sympy__sympy-24661"]
    assert bundled_for("", shared) == bundled_for("SWE-bench_Lite", shared) == "swe-bench-verified"
    assert bundled_for("eth-sri/SWT-bench_Verified", shared) == "swt-bench"
    assert bundled_for("", ["terminal-bench/Write-Compressor"]) == "terminal-bench-2"
    assert bundled_for("our-own", shared) is bundled_for("gaia", shared) is None


def test_an_audit_weighs_for_the_runs_that_were_stopped():
    sweeps = synthetic.history()
    plain = synthetic.train(sweeps).predictor.profiles["task-00"].runs
    sweeps[0] = [evolve(run, finish_chance=0.1) for run in sweeps[0]]
    assert sum(synthetic.train(sweeps).predictor.profiles["task-00"].runs) > 2 * sum(plain)


@pytest.mark.parametrize("kept", [slice(0, 4), slice(0, 20)], ids=["too few", "one class"])
def test_too_little_to_learn_from_says_what_is_needed(kept):
    runs = [evolve(run, resolved=False) for run in synthetic.make_sweep("only", 0)[kept]]
    with pytest.raises(EarlyEvalError, match=r"at least 10 graded runs, with both.*--outcomes"):
        synthetic.train([runs])


@pytest.mark.slow
def test_a_table_of_results_alone_makes_a_model_that_saves_steps(tmp_path):
    rows = [f"{r.sweep},{r.task},{int(r.resolved)}" for runs in synthetic.history() for r in runs]
    (tmp_path / "results.csv").write_text("\n".join(["agent,task,resolved", *rows]))
    earlyeval("train", "--outcomes", tmp_path / "results.csv", "-o", tmp_path / "m")
    runs = synthetic.write(tmp_path / "new.jsonl", synthetic.make_sweep("new", 0))
    summary = earlyeval("replay", runs, "--model", tmp_path / "m", "--policy", "dual")["summary"]
    assert summary["steps_saved"] > 10
    assert summary["wrong_per_100"] < 2


def test_from_adds_to_a_bundled_models_history_and_loses_none_of_it(tmp_path):
    runs = synthetic.write(tmp_path / "own.jsonl", synthetic.make_sweep("own", 0))
    earlyeval("train", runs, "--from", "toolathlon", "-o", tmp_path / "m")
    earlyeval("train", runs, "--from", tmp_path / "m", "-o", tmp_path / "m")
    base, model = load_model("toolathlon"), load_model(tmp_path / "m")
    assert model.tasks.keys() == base.tasks.keys() | synthetic.TASKS.keys()
    assert model.predictor.results.agents == [*base.predictor.results.agents, "own"]
    assert bytes(model.predictor.head) == bytes(base.predictor.head)
    assert "held_out" not in model.card


def test_a_changed_checksum_makes_a_task_unknown():
    model = synthetic.train([[evolve(run, checksum="a") for run in synthetic.make_sweep("s", 0)]])
    assert model.task_status("task-01", "a") == model.task_status("task-01", None) == "known"
    assert model.task_status("task-01", "b") == "changed"
    assert model.task_status("other", "a") == "unseen"


def test_the_bundled_models_are_small_and_say_how_they_did():
    listed = {row["name"]: row for row in earlyeval("models")["models"]}
    assert listed.keys() == {
        "gaia",
        "swe-bench-verified",
        "swt-bench",
        "terminal-bench-2",
        "toolathlon",
    }
    for name, path in bundled_models().items():
        assert path.stat().st_size < 3e6
        assert listed[name]["held_out"]["sampled"]["percent_saved"] > 0
        assert not any(load_model(name).tasks.values()), "checksums differ between installs"
