"""The real agent, with a scripted model and a local shell."""

import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest

from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.testing import conformance
from earlyeval_adapter.testing.llm import ScriptedLLM, reply
from earlyeval_mini_swe_agent import live
from tests.serve.support import served
from tests.support import earlyeval, load, records, saved, settle

if not find_spec("minisweagent"):
    pytest.skip("mini-swe-agent is not installed", allow_module_level=True)

STEPS = 6
OFFLINE = ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK")


def script(request):
    """Step 2 cannot be parsed, so the agent keeps only its complaint. Step 4 has two calls."""
    roles = [message["role"] for message in request["messages"]]
    return [
        reply("Look.", ("bash", {"command": "echo one; env | grep -c EARLYEVAL_LAUNCH"})),
        reply("No call."),
        reply(None, ("bash", {"command": "exit 3"})),
        reply("Both.", ("bash", {"command": "echo a"}), ("bash", {"command": "echo b"})),
        reply("Again.", ("bash", {"command": "echo five"})),
        reply("Done.", ("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo P"})),
    ][roles.count("assistant") + roles.count("user") - 1]


@pytest.fixture
def llm():
    with ScriptedLLM(script) as llm:
        yield llm


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    for name in (*OFFLINE, "MSWEA_CONFIGURED", "MSWEA_SILENT_STARTUP"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path / "mini"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "datasets"))
    settle(monkeypatch, tmp_path)
    launched.cache_clear()
    yield
    launched.cache_clear()


def model_config(llm):
    kwargs = {"api_base": llm.url, "api_key": "none"}
    return {
        "model_name": "openai/scripted",
        "model_kwargs": kwargs,
        "cost_tracking": "ignore_errors",
    }


@pytest.fixture
def run(llm, tmp_path, monkeypatch):
    """Runs the hooked agent in this process, and returns its result."""
    from minisweagent.agents import default, get_agent
    from minisweagent.environments.local import LocalEnvironment
    from minisweagent.models.litellm_model import LitellmModel

    agent = default.DefaultAgent
    for name in ("run", "query", "serialize"):
        monkeypatch.setattr(agent, name, getattr(agent, name))  # restored afterwards
    for _ in range(2):  # a second hook must change nothing
        live.hook()

    def run(task, path=tmp_path / "run.traj.json", **config):
        launched().task = task
        config |= {"system_template": "Work.", "instance_template": "{{task}}", "output_path": path}
        model, shell = LitellmModel(**model_config(llm)), LocalEnvironment(cwd=str(tmp_path))
        return get_agent(model, shell, config, default_type="default").run("Fix it.")

    yield run
    del agent._earlyeval


@pytest.mark.parametrize("check", conformance.CHECKS)
@pytest.mark.parametrize(
    "config", [{}, {"agent_class": "interactive", "mode": "yolo", "confirm_exit": False}], ids=str
)
def test_conforms(check, config, run, llm, tmp_path):
    def play(task, folder):
        llm.requests.clear()
        run(task, folder / "run.traj.json", **config)
        return len(llm.requests)

    check(play, tmp_path)


def test_a_flag_at_the_step_limit_is_no_stop(run):
    assert run("hard", step_limit=3)["exit_status"] == "LimitsExceeded"
    [record] = records().values()
    assert (record.flag, record.usage.steps, record.ended) == (None, 3, True)


def test_the_hosts_own_error_passes_through_and_ends_the_record(run):
    from minisweagent.environments.local import LocalEnvironment

    with patch.object(LocalEnvironment, "execute", side_effect=OSError), pytest.raises(OSError):
        run("hard")
    [record] = records().values()
    assert (record.usage.steps, record.ended) == (1, True)


def test_work_that_is_no_known_task_is_never_stopped(run):
    assert run(None)["exit_status"] == "Submitted"


def test_an_agent_that_a_person_confirms_is_not_watched(run):
    config = {"agent_class": "interactive", "whitelist_actions": [".*"], "confirm_exit": False}
    assert run("hard", mode="confirm", **config)["exit_status"] == "Submitted"
    assert records() == {}


def test_under_harbor_it_is_left_to_harbors_adapter(run, tmp_path):
    assert run("hard", tmp_path / "mini-swe-agent.trajectory.json")["exit_status"] == "Submitted"
    assert records() == {}


def test_a_shard_is_stopped_by_the_server(run, llm, tmp_path, monkeypatch):
    with served() as url:
        monkeypatch.setenv("EARLYEVAL_SERVER", url)
        monkeypatch.setenv("EARLYEVAL_SWEEP", "shared")
        assert run("hard")["exit_status"] == "EarlyStopped"
    assert len(llm.requests) == 3
    assert load(tmp_path / "run.traj.json")["info"]["earlyeval"]["verdict"] == "failure"
    assert [record.stopped for record in records().values()] == [True]


@pytest.fixture
def config(llm, tmp_path):
    shell = {"environment_class": "local", "cwd": str(tmp_path)}
    path = tmp_path / "scripted.yaml"
    path.write_text(json.dumps({"model": model_config(llm), "environment": shell}))
    return path


def program(name):
    return Path(sys.executable).with_name(name)


def test_mini_alone_under_the_launcher(config, llm, tmp_path):
    mini = [program("mini"), "-c", "mini", "-c", config, "-y", "--exit-immediately"]
    mini += ["-t", "Fix it.", "-o", "out/run.json"]
    earlyeval("run", "--task", "hard", "--", *mini, cwd=tmp_path)
    assert len(llm.requests) == 3
    assert load(tmp_path / "out/run.json")["info"]["exit_status"] == "EarlyStopped"
    stopped = saved(tmp_path / "out")["hard"]
    assert stopped.steps[0].observation == "one\n0\n"  # the agent's shell sees nothing of us


GRADER = """
import json, sys
rows = [json.loads(line) for line in open(sys.argv[1])]
passed = [row["instance_id"] for row in rows if row["model_patch"].strip() == "P"]
json.dump({"resolved_ids": passed}, open(sys.argv[1] + ".report.json", "w"))
"""


def test_the_batch_runner_is_stopped_graded_and_reopened(config, llm, tmp_path):
    (tmp_path / "tasks").mkdir()
    rows = [{"instance_id": task, "problem_statement": "Fix it."} for task in ("hard", "even")]
    (tmp_path / "tasks/test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    grade = shlex.join([sys.executable, "-c", GRADER]) + " {}"
    batch = [program("mini-extra"), "swebench", "--subset", tmp_path / "tasks", "--split", "test"]
    batch += ["-c", "swebench.yaml", "-c", config, "-w", "2", "-o", "out"]

    earlyeval("run", "--grade", grade, "--", *batch, cwd=tmp_path)
    assert len(llm.requests) == 3 + STEPS
    assert "EarlyStopped" in next(tmp_path.glob("out/exit_statuses_*")).read_text()
    assert load(tmp_path / "out/preds.json")["hard"]["model_patch"] == ""
    assert {name: (run.stopped, run.outcome) for name, run in records().items()} == {
        "hard": (True, None),
        "even": (False, True),
    }

    earlyeval("reopen", "out", cwd=tmp_path)
    earlyeval("run", "--grade", grade, "--", *batch, cwd=tmp_path)
    assert len(llm.requests) == 3 + 2 * STEPS
    assert records()["hard"].outcome is True
    assert [len(run.steps) for run in saved(tmp_path / "out").values()] == [STEPS, STEPS]
    assert len(list(tmp_path.glob("out/.stopped/hard/*/hard.traj.json"))) == 1

    (tmp_path / "out/report.json").write_text('{"resolved_ids": ["hard"], "error_ids": ["even"]}')
    earlyeval("label", "out", cwd=tmp_path)
    assert records()["even"].outcome is False
