import json
import random

import numpy as np
import pytest
from attrs import evolve
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from earlyeval_adapter import EarlyEvalError, load_policy
from earlyeval_adapter.cli import main
from earlyeval_adapter.models.default.ability import Ability
from earlyeval_adapter.models.file import bundled_models, load_model
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.replay.frontier import play
from earlyeval_adapter.replay.insight import within_task_auc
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
    first, second = (
        synthetic.fold([r], synthetic_model).entries[0].readings for r in (run, changed)
    )
    assert (first[:step] == second[:step]).all()


@seeded
@given(st.integers(), st.lists(st.integers(0, 20), max_size=20))
def test_batches_of_any_size_read_alike(synthetic_model, seed, cuts):
    run = synthetic.make_run("s", "task-30", 0, True, random.Random(seed))
    assert (readings(synthetic_model, run, sorted(cuts)) == readings(synthetic_model, run)).all()


def test_the_head_reads_the_run(synthetic_model):
    fold = synthetic.fold(synthetic.make_sweep("new", 0, attempts=8), synthetic_model)
    assert within_task_auc([fold], step=7).value > 0.7


def test_a_saved_model_scores_as_the_trained_one_did(synthetic_model):
    runs = synthetic.make_sweep("new", 1)
    trained, loaded = (
        [
            played.scores.success.tolist()
            for played in play([synthetic.fold(runs, model)], load_policy("dual"), Conditions())[0]
        ]
        for model in (synthetic.train(synthetic.history()), synthetic_model)
    )
    assert trained == loaded


@pytest.mark.parametrize("ability", [-2, 0, 2])
def test_ability_comes_out_the_same_with_and_without_stops(synthetic_model, ability):
    def believed(fold, policy):
        state = SweepState(policy, synthetic_model.predictor)
        [played] = play([fold], policy, Conditions())
        for record in sorted((p.record for p in played), key=lambda record: record.id):
            state.update(record)
        return state.belief.ability.chances().mean(), sum(p.record.stopped for p in played)

    folds = [
        synthetic.fold(synthetic.make_sweep(f"n{n}", ability, 4), synthetic_model) for n in range(5)
    ]
    full, stopped = (
        np.mean([believed(fold, load_policy(name)) for fold in folds], axis=0)
        for name in ("shadow", "dual")
    )
    assert stopped[1] > 50
    assert stopped[0] == pytest.approx(full[0], abs=0.02)


def test_an_agent_far_weaker_than_all_of_history_is_not_overrated():
    prior = load_model("terminal-bench-2").predictor.prior
    ability = Ability(prior)
    easiest = ability.chances().argmax()
    for row in [*range(len(prior.rows))] * 3:
        ability.observe(row, row == easiest)
    assert ability.chances().mean() == pytest.approx(1 / len(prior.rows), abs=0.01)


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
    assert model.predictor.results.keys() == base.predictor.results.keys() | {"own"}
    assert bytes(model.predictor.head) == bytes(base.predictor.head)
    assert "held_out" not in model.card


def test_a_changed_checksum_makes_a_task_unknown():
    model = synthetic.train([[evolve(run, checksum="a") for run in synthetic.make_sweep("s", 0)]])
    assert model.task_status("task-01", "a") == model.task_status("task-01", None) == "known"
    assert model.task_status("task-01", "b") == "changed"
    assert model.task_status("other", "a") == "unseen"


def test_the_bundled_models_are_small_and_say_how_they_did():
    listed = {row["name"]: row for row in earlyeval("models")["models"]}
    assert listed.keys() == {"swe-bench-verified", "terminal-bench-2", "toolathlon"}
    for name, path in bundled_models().items():
        assert path.stat().st_size < 3e6
        assert listed[name]["held_out"]["dual"]["steps_saved"] > 0
