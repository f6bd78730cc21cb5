"""Files as earlier releases wrote them, a folder for each format. Never regenerate one."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from earlyeval_adapter import Monitor, load_policy
from earlyeval_adapter.cli import main
from earlyeval_adapter.models.file import load_model
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.text import digest

FIRST = Path(__file__).parent / "1"


def runs(name="runs.jsonl"):
    [sweep] = read_sweeps([FIRST / name], lambda run: run)
    return [run for _, run in sweep.runs]


@pytest.mark.parametrize("name", ["runs.jsonl", "totals.jsonl"])
def test_converted_runs_open_whole(name):
    lines = (FIRST / name).read_text().splitlines()
    assert json.loads(json.dumps([to_json(run) for run in runs(name)])) == [*map(json.loads, lines)]


def test_a_policy_keeps_its_id():
    assert load_policy(FIRST / "policy.toml").id == "stored@2+867ccc0c"


@pytest.mark.parametrize(
    ("id", "scores"),
    [("default+e98ce243555d", (0.31746, 0.68254)), ("paper+187e32d8c730", (0.26925, 0.53479))],
)
def test_a_model_gives_the_scores_that_it_gave(id, scores):
    run = runs()[1]
    watch = Monitor(FIRST / f"{id.partition('+')[0]}.model").sweep().watch(run.task)
    watch.catch_up(run.steps)
    assert watch.decision.model == id
    assert (watch.decision.success, watch.decision.failure) == pytest.approx(scores, abs=1e-4)


def test_a_model_of_format_2_gives_the_forecast_that_it_gave():
    model = load_model(FIRST.parent / "2/default.model")
    found = model.predictor.belief().forecast("task-30")
    assert (model.id, model.predictor.head is None) == ("default+90c18968857f", False)
    expected = pytest.approx((0.61925, 0.97931, 14.50427), abs=1e-4)
    assert (found.chance, found.cost, found.steps) == expected


def test_an_old_models_tasks_are_found_under_todays_keys(tmp_path):
    with zipfile.ZipFile(FIRST / "default.model") as old:
        parts = {name: old.read(name) for name in old.namelist() if name != "manifest.json"}
    for name in ("about.json", "default.json"):
        parts[name] = parts[name].replace(b'"task-', b'"Task-')
    manifest = {"format": 1, "parts": {name: digest(data) for name, data in parts.items()}}
    with zipfile.ZipFile(tmp_path / "m", "w") as new:
        for name, data in {**parts, "manifest.json": json.dumps(manifest)}.items():
            new.writestr(name, data)
    renamed, stored = load_model(tmp_path / "m"), load_model(FIRST / "default.model")
    assert renamed.task_status("Task-03", None) == "known"
    assert renamed.predictor.belief().forecast("Task-03") == stored.predictor.belief().forecast(
        "task-03"
    )


def test_a_ledger_reports_and_its_sweep_continues(home):
    home.mkdir()
    shutil.copy(FIRST / "ledger.sqlite", home)
    [report] = json.loads(CliRunner().invoke(main, ["report", "--json"]).stdout)["sweeps"]
    assert [report["counts"][key] for key in ("runs", "graded", "stopped")] == [3, 1, 2]
    sweep = Monitor(FIRST / "default.model", FIRST / "policy.toml").sweep("stored")
    assert [record.flag and record.flag.step for record in sweep.records()] == [3, None, 5]
    sweep.watch("task-59")
    assert len(sweep.records()) == 4


@pytest.mark.parametrize(("path", "audits"), [("1/series.sqlite", 3), ("2/series.sqlite", 4)])
def test_a_series_opens_with_a_score_for_each_job_and_all_its_audits(path, audits, home):
    home.mkdir()
    shutil.copy(FIRST.parent / path, home / "ledger.sqlite")
    output = CliRunner().invoke(main, ["report", "nightly", "--json"]).stdout
    [report] = json.loads(output)["sweeps"]
    assert report["jobs"][0]["score"]["with_verdicts"] == pytest.approx(100 / 12)
    assert [job["counts"]["runs"] for job in report["jobs"]] == [12, 12]
    assert report["gate"]["directions"][0]["audits"] == audits
