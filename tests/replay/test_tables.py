"""Results tables through `replay` and `train`, and what keeps a held-out agent unseen."""

import json
import math
import random
from statistics import fmean

import pytest
from click.testing import CliRunner
from pytest import approx

from earlyeval_adapter import Monitor, Run, load_policy
from earlyeval_adapter.cli import main
from earlyeval_adapter.models.file import load_model
from earlyeval_adapter.models.train import Trainer, read_traces
from earlyeval_adapter.replay.folds import Fold, leave_out, with_model
from earlyeval_adapter.replay.simulate import Conditions, ScoredRun
from earlyeval_adapter.replay.summary import baseline_errors, try_policies
from tests import synthetic

HEADER = "agent,task,resolved,cost,seconds"


def rows(agent, ability=0, *, tasks=synthetic.TASKS, attempts=1, seed=None):
    rng = random.Random(seed or agent)
    return [
        f"{agent},{task},{int(rng.random() < 1 / (1 + math.exp(-ability - ease)))},2,1800"
        for task, ease in tasks.items()
        for _ in range(attempts)
    ]


def write(path, *agents, header=HEADER):
    path.write_text("\n".join([header, *(row for own in agents for row in own)]))
    return path


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "results.csv", *(rows(f"a{n}", n / 2 - 1) for n in range(5)))


def earlyeval(*arguments, code=0):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def sampled(*arguments):
    return json.loads(earlyeval("replay", "--policy=sampled", "--json", *arguments).stdout)


def held_out(*paths, most=None, **how):
    folds = leave_out(read_traces(paths, "default"), Trainer.from_files(**how), most=most)
    return {fold.name: fold.model for fold in folds}


def taught(model):
    return {*model.card.get("sweeps", ()), *model.card.get("table_agents", ())}


def test_a_table_gives_skips_savings_and_a_score_for_each_agent(tmp_path):
    agents = [[f"{r},{name}-{n}" for n, r in enumerate(rows(name))] for name in "abc"]
    found = sampled(write(tmp_path / "t.csv", *agents, header=f"{HEADER},run"), "--seed=4")
    skips = sum(run["stopped_at"] == 0 for run in found["runs"])
    assert {run["run"] for run in found["runs"]} == {f"{a}-{n}" for a in "abc" for n in range(60)}
    assert {run["stopped_at"] for run in found["runs"]} == {0, None}
    savings = found["summary"]["savings"]
    assert (savings["cost"]["saved"], savings["seconds"]["saved"]) == (2 * skips, 1800 * skips)
    errors = [abs(sweep["reported"]["headline"] - sweep["score"]) for sweep in found["sweeps"]]
    assert found["seeds"] == 1
    assert found["summary"]["over_seeds"]["error"]["points"]["mean"] == approx(fmean(errors))


def test_each_sweep_has_its_own_draws(tmp_path, synthetic_model):
    path = write(tmp_path / "t.csv", rows("a"), rows("b", seed="a"))
    folds = with_model(read_traces([path], "default"), synthetic_model)
    one, other = (fold.play(load_policy("sampled"), Conditions()) for fold in folds)
    assert [run.record.skipped for run in one] != [run.record.skipped for run in other]


def test_seeds_sum_up_the_single_plays(table):
    plays = [sampled(table, f"--seed={seed}")["summary"]["over_seeds"] for seed in (5, 6)]
    both = sampled(table, "--seed=5", "--seeds=2")["summary"]["over_seeds"]
    for part in (lambda found: found["saved"], lambda found: found["error"]["points"]):
        low, high = sorted(part(play)["mean"] for play in plays)
        assert part(both) == approx({"mean": (low + high) / 2, "low": low, "high": high})
    assert low < high


def test_it_leads_with_money_time_and_error_beside_a_random_subset(table, monkeypatch):
    monkeypatch.setattr("earlyeval_adapter.replay.summary._ENOUGH_RUNS", 1500)
    first, second, *rest = earlyeval("replay", table, "--policy=sampled").stdout.splitlines()
    assert "of $600.00" in first and "agent hours" in first and "points" in first
    assert "random subset" in second and "attempts" not in second
    assert rest[-2].startswith("Over 5 seeds") and rest[-1].endswith("of 300 runs, in 5 sweeps.")


def test_it_says_when_a_simpler_way_does_as_well(tmp_path):
    """Every attempt at a task agrees, so one attempt a task gives the exact score."""
    path = write(tmp_path / "t.csv", 4 * rows("lone"))
    said = earlyeval("replay", path, "--policy=sampled", "--set=spend=0.3", "--seeds=2").stdout
    assert "by 0.00 with fewer attempts" in said
    assert "gains nothing: running fewer attempts does better" in said


@pytest.mark.parametrize("kept", [1, 2])
def test_the_simple_ways_errors_agree_with_drawing_them(kept):
    rng = random.Random(0)
    tasks = [[rng.random() < chance / 80 for _ in range(5)] for chance in range(80)]
    runs = [Run(task=str(n), run="", resolved=y) for n, own in enumerate(tasks) for y in own]
    outcomes = [run.resolved for run in runs]

    def error(draw):
        return fmean(100 * abs(fmean(draw()) - fmean(outcomes)) for _ in range(600))

    subset = error(lambda: rng.sample(outcomes, 80 * kept))
    fewer = error(lambda: [y for own in tasks for y in rng.sample(own, kept)])
    fold = Fold("", None, [*map(ScoredRun, runs)])
    assert baseline_errors(fold, kept / 5) == approx((subset, fewer), rel=0.1)


def test_a_table_with_no_amounts_counts_runs_and_makes_a_page(tmp_path):
    bare = [row.removesuffix(",2,1800") for row in rows("lone")]
    path, page = write(tmp_path / "t.csv", bare, header="agent,task,resolved"), tmp_path / "p"
    said = earlyeval("replay", path, "--policy=sampled", "--seed=0", "--details", "--html", page)
    assert "% of the runs" in said.stdout.splitlines()[0] and "Dollars" not in said.stdout
    assert "The score, in full and as reported" in page.read_text(encoding="utf-8")


def test_a_lone_agent_gets_a_bundled_model_only_if_that_never_saw_it(tmp_path):
    bundled = load_model("toolathlon")
    new = write(tmp_path / "new.csv", rows("new", tasks=dict.fromkeys(bundled.tasks, 0)))
    known = bundled.predictor.results.counts["claude-4-sonnet"]
    old = [f"renamed,{task},{passes}" for task, (passes, _) in known.items()]
    assert held_out(new)["new"].id == bundled.id
    assert not held_out(write(tmp_path / "old.csv", old))["renamed"].tasks
    flattered = earlyeval("replay", tmp_path / "old.csv", "--model=toolathlon", "--seed=0")
    assert "was trained on these runs" in flattered.stderr


def test_the_same_results_under_two_names_are_held_out_together(table, tmp_path):
    copy = write(tmp_path / "copy.csv", rows("again", -1, seed="a0"))
    models = held_out(table, copy)
    assert taught(models["a0"]) == taught(models["again"]) == {"a1", "a2", "a3", "a4"}
    assert "again" not in taught(held_out(table, outcomes=[copy])["a0"])
    assert taught(models["a1"]) > {"a0", "a2"}


def test_results_that_most_agents_share_are_no_copies(tmp_path):
    alike = write(tmp_path / "t.csv", *(rows(name, seed="same") for name in "abcd"))
    assert taught(held_out(alike)["a"]) == set("bcd")


def test_nothing_of_a_held_out_agent_reaches_its_model(tmp_path):
    def model(own):
        path = write(tmp_path / "t.csv", own, rows("b"), rows("c"))
        return held_out(path, outcomes=[path])["a"].predictor.dump()

    assert model(rows("a")) == model([row.replace(",2,", ",9,") for row in rows("a", 3)])


def test_many_sweeps_are_left_out_in_groups(table):
    assert taught(held_out(table, most=2)["a0"]) == {"a1", "a3"}
    assert sampled(table, "--folds=2", "--seed=0")["model"].endswith("in 2 groups")


@pytest.mark.parametrize("policy", ["off", "shadow", "failure-only-canary", "paper"])
def test_every_policy_can_be_replayed_on_a_table(table, policy):
    found = json.loads(earlyeval("replay", table, "--policy", policy, "--seed=0", "--json").stdout)
    assert {run["stopped_at"] for run in found["runs"]} <= {0, None}
    assert found["summary"]["runs"] == 300


def test_train_takes_a_table_as_a_path(table, tmp_path):
    assert "60 tasks" in earlyeval("train", table, "-o", tmp_path / "m").stdout
    belief = load_model(tmp_path / "m").predictor.belief()
    assert belief.forecast("task-00").chance < 0.3 < 0.7 < belief.forecast("task-59").chance


def night(name, policy="shadow"):
    sweep = Monitor(None, policy).sweep(name)
    for _, task, passed, *_ in (row.split(",") for row in rows(name)):
        with sweep.watch(task) as watch:
            watch.end(cost=1.0)
        if not watch.stopped:
            watch.grade(passed == "1")
    return sweep


def test_train_freezes_the_ledgers_history(tmp_path):
    night("other")
    night("nightly")
    frozen = json.loads(
        earlyeval("train", "--ledger=nightly", "-o", tmp_path / "m", "--json").stdout
    )
    assert (frozen["tasks"], [*frozen["sweeps"].values()]) == (60, [60, 60])
    belief = load_model(tmp_path / "m").predictor.belief()
    assert belief.forecast("task-00").chance + 0.2 < belief.forecast("task-59").chance
    assert "nightlu" in earlyeval("train", "--ledger=nightlu", "-o", tmp_path / "m", code=2).stderr


@pytest.mark.slow
def test_policies_are_tried_only_on_a_job_that_stopped_nothing(synthetic_model):
    trials = try_policies(night("full").records(), synthetic_model)
    assert trials.keys() >= {"sampled", "failure-only", "dual"}
    assert trials["sampled"].savings.cost.total == approx(60)
    assert 40 < trials["sampled"].saved.mean < 70
    assert try_policies(night("half", "sampled").records(), synthetic_model) == {}
