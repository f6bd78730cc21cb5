import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from pytest import approx
from scipy.stats import beta, spearmanr

from earlyeval_adapter.cli import main
from earlyeval_adapter.replay.details import within_task_auc
from earlyeval_adapter.replay.simulate import ScoredRun
from earlyeval_adapter.schema import Run
from earlyeval_adapter.testing import EAGER, write_model
from tests.report.pages import HOSTILE, SHOWN, Page

EASY = [f"easy-{number}" for number in range(30)]
HARD = [f"hard-{number}" for number in range(30)]
EVEN = [f"even-{number}" for number in range(20)]
STEP = {
    "calls": [{"tool": "bash", "arguments": {"command": "ls"}}],
    "input_tokens": 1000,
    "cached_tokens": 900,
    "output_tokens": 10,
    "cost": 0.5,
}
STOPPING = ["--policy", "dual", *(f"--set={setting}" for setting in EAGER)]


def write_sweep(path, name, passes, *, tasks=(*EASY, *HARD, *EVEN), **values):
    with path.open("a") as file:
        for task in tasks:
            run = {"format": 1, "sweep": name, "task": task, "run": f"{task}-1"}
            run |= {"resolved": task in passes, "steps": [STEP] * 10} | values
            print(json.dumps(run), file=file)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    return write_model(path, easy=EASY, hard=[*HARD, HOSTILE], even=EVEN)


@pytest.fixture
def logs(tmp_path):
    """One sweep wins two hard tasks and loses an easy one. The other holds no surprise."""
    write_sweep(tmp_path / "runs.jsonl", "odd", EASY[1:] + HARD[:2] + EVEN[:10])
    return write_sweep(tmp_path / "runs.jsonl", "plain", EASY + EVEN[10:])


def replay(*arguments, code=0, env=None):
    arguments = ["replay", "--jobs=1", "--seeds=1", *map(str, arguments)]
    result = CliRunner().invoke(main, arguments, env=env, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def data(*arguments, **how):
    return json.loads(replay(*arguments, "--json", **how).stdout)


def test_the_figures_follow_from_the_runs(logs, model):
    found = data(logs, "--model", model, *STOPPING)
    summary, runs = found["summary"], found["runs"]
    stops = [run for run in runs if run["stopped_at"] is not None]
    wrong = [run for run in stops if run["resolved"] != (run["verdict"] == "success")]
    lost = sum(run["resolved"] for run in wrong)
    assert len(runs) == 160 and len(stops) > 100 and 0 < lost < len(wrong)
    assert all(run["verdict"] is None for run in runs if run not in stops)

    saved = 100 * sum(run["steps"] - run["stopped_at"] for run in stops) / 1600
    assert summary["steps_saved"] == approx(saved)
    assert summary["wrong_per_100"] == approx(100 * len(wrong) / 160)
    assert summary["drift"] == approx(100 * (len(wrong) - 2 * lost) / 160)
    assert summary["savings"]["cost"] == approx(
        {"saved": 8 * saved, "total": 800, "percent": saved}
    )
    assert summary["savings"]["input_tokens"]["total"] == 1600 * 100
    assert summary["coverage"]["success"]["stops"] == sum(r["verdict"] == "success" for r in stops)
    for name, count, of in [
        ("stops", len(wrong), len(stops)),
        ("passes", lost, 81),
        ("runs", len(wrong), 160),
    ]:
        upper = 100 * beta.ppf(0.95, count + 1, of - count)
        expected = {"count": count, "of": of, "percent": 100 * count / of, "upper": upper}
        assert summary[f"wrong_of_{name}"] == approx(expected)
    assert [run["run"] for run in found["wrong"]] == [run["run"] for run in wrong]
    assert all(run["flag"]["drivers"]["task_history"] > 0 for run in found["wrong"])
    assert sum(sweep["stops"] for sweep in found["sweeps"]) == len(stops)
    assert all(set(point) == {"wrong_per_100", "steps_saved"} for point in found["frontier"])

    own = summary["baselines"][0]
    assert own["wrong_per_100"] == summary["wrong_per_100"]
    assert own["model"] == own["history"] > 40  # a model of a table has no heads
    assert own["step_cap"] == 0  # every run is as long as every other


@pytest.mark.slow
def test_a_shadow_stops_nothing_and_leads_with_what_its_flags_would_save(logs, model):
    arguments = [logs, "--model", model, *STOPPING[2:], "--set=enforce=0"]
    found = data(*arguments)
    summary = found["summary"]
    assert (summary["steps_saved"], summary["wrong_per_100"]) == (0, 0)
    assert {run["stopped_at"] for run in found["runs"]} == {None}
    would = summary["if_enforced"]["steps_saved"]
    assert would > 40
    first, *_, last = replay(*arguments).stdout.splitlines()
    assert first.startswith(f"Stopping at every flag would save ${8 * would:.2f} of $800.00")
    assert "stops nothing" in last


def test_without_costs_it_counts_tokens_as_the_policy_does(tmp_path, model):
    logs = write_sweep(tmp_path / "runs.jsonl", "s", EASY, steps=[STEP | {"cost": None}])
    assert "of 80,800 tokens" in replay(logs, "--model", model, "--policy=sampled").stdout


@pytest.mark.slow
def test_a_gain_that_stopping_hides_shows_in_the_ranking(tmp_path, model):
    logs = write_sweep(tmp_path / "runs.jsonl", "better", EASY + HARD[:12] + EVEN[:9])
    write_sweep(logs, "usual", EASY + EVEN[:10])
    write_sweep(logs, "worse", EASY)
    found = data(logs, "--model", model, *STOPPING, "--labels=none")
    ranking = found["summary"]["ranking"]
    scores = [[sweep[key] for sweep in found["sweeps"]] for key in ("score", "with_verdicts")]
    assert ranking["spearman"] == approx(spearmanr(*scores).statistic) == 0.5
    assert (ranking["same_rank"], ranking["clear_gaps"], ranking["gaps_kept"]) == (1, 3, 2)
    assert ranking["largest_change"] == approx(15)


def test_the_auc_pairs_only_long_runs_of_one_sweep_and_task():
    def entry(task, resolved, reading, steps=21):
        readings = np.zeros((steps, 2))
        readings[19, 0] = reading
        return ScoredRun(Run(task=task, run="", resolved=resolved), readings=readings)

    entries = [entry("a", True, 2), entry("a", False, 1), entry("a", False, 2)]
    entries += [entry("a", False, 9, steps=20), entry("a", None, 9), entry("b", False, 9)]
    other = SimpleNamespace(name="other", runs=[entry("a", False, 9)])
    found = within_task_auc([SimpleNamespace(name="one", runs=entries), other])
    assert found == {"step": 20, "value": 0.75, "pairs": 2}


@pytest.mark.parametrize(
    ("sweep", "arguments", "warning"),
    [
        ({"tasks": ["new"]}, [], "has not seen in this version"),
        ({"tasks": EASY[:9]}, [], "too few before its last run"),
        ({}, ["--labels=none"], "Use --labels pilot"),
        ({"resolved": None}, [], "no run has an outcome"),
    ],
)
def test_it_says_why_nothing_can_be_stopped(tmp_path, model, sweep, arguments, warning):
    logs = write_sweep(tmp_path / "runs.jsonl", "s", EASY, **sweep)
    page = tmp_path / "page.html"
    result = replay(logs, "--model", model, "--policy=dual", *arguments, "--html", page)
    assert "would stop none" in result.stdout
    assert warning in result.stderr and warning in Page(page).text
    assert "None" not in Page(page).text


def test_it_warns_of_a_sweep_that_the_model_was_trained_on(logs, tmp_path):
    trained = CliRunner().invoke(main, ["train", str(logs), "-o", str(tmp_path / "own")])
    assert trained.exit_code == 0, trained.output
    assert (
        "odd, plain: the model was trained on" in replay(logs, "--model", tmp_path / "own").stderr
    )
    assert "was trained on" not in replay(logs).stderr


def test_runs_that_were_really_stopped_are_left_out_with_a_warning(logs, model):
    write_sweep(logs, "odd", [], tasks=["cut-short"], stopped=True, resolved=None)
    found = data(logs, "--model", model, "--policy=sampled")
    assert len(found["runs"]) == 160
    assert found["warnings"][0].startswith("odd: runs that were really skipped or stopped")


def test_a_model_excludes_training_options_and_the_command_line_wins(logs, model):
    refused = replay(logs, "--model", model, "--recipe=paper", code=2)
    assert "--recipe is for training" in refused.stderr
    named = replay(logs, "--details", "--model", model, env={"EARLYEVAL_RECIPE": "paper"})
    assert "Predictor: default+" in named.stdout
    held_out = replay(logs, "--details", "--recipe=default", env={"EARLYEVAL_MODEL": str(model)})
    assert "left out" in held_out.stdout


def test_the_settings_file_names_a_model_that_yields_to_training(logs, model, monkeypatch):
    (logs.parent / "earlyeval.toml").write_text(f"model = {json.dumps(str(model))}")
    monkeypatch.chdir(logs.parent)
    assert "Predictor: default+" in replay(logs, "--details").stdout
    assert "left out" in replay(logs, "--details", "--recipe=default").stdout


def test_options_come_from_the_environment(logs, model):
    values = {"model": str(model), "labels": "pilot", "order": "sorted", "seed": "3"}
    values |= {"policy": "sampled", "in_flight": "2"}
    found = data(logs, env={f"EARLYEVAL_{key.upper()}": value for key, value in values.items()})
    assert (found["labels"], found["order"], found["seed"]) == ("pilot", "sorted", 3)
    assert found["in_flight"] == 2


def test_the_page_never_replaces_an_input(logs, model):
    for path in (logs, model):
        assert "overwritten" in replay(logs, "--model", model, "--html", path, code=2).stderr


@pytest.mark.slow
def test_the_page_is_written_though_stdout_closes(logs, model, tmp_path):
    command = [sys.executable, "-m", "earlyeval_adapter", "replay", logs, "--model", model]
    command += STOPPING
    with subprocess.Popen([*command, "--html", tmp_path / "p"], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert "Savings against errors" in Page(tmp_path / "p").text


@pytest.mark.slow
def test_the_page_charts_every_flagged_run(logs, model, tmp_path):
    found = data(logs, "--model", model, *STOPPING, "--html", tmp_path / "page.html")
    flags = sum(run["flag"] is not None for run in found["runs"])
    source = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert source.count('preserveAspectRatio="none"') == flags + len(found["wrong"])
    assert len(source) < 25_000 + 500 * flags
    assert f"({found['summary']['steps_saved']:.0f}%)" in source.split("<h1>")[1][:99]


def test_hostile_text_stays_text(tmp_path, model):
    logs = write_sweep(tmp_path / "runs.jsonl", HOSTILE, [HOSTILE], tasks=[HOSTILE, "unknown"])
    result = replay(
        logs, "--model", model, *STOPPING, "--details", "--html", tmp_path / "page.html"
    )
    page = Page(tmp_path / "page.html")
    assert page.inert
    assert f"{SHOWN}-1" in result.stdout and f"{SHOWN}-1" in page.text
    assert not {"\x1b", "\u202e"} & set(result.stdout + result.stderr + page.text)
