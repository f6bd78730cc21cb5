"""The real agent, with a scripted model and a local shell."""

import json
import os
import re
import shlex
import signal
import subprocess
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
from tests.support import earlyeval, load, records, saved, settle, wait_until

if not find_spec("minisweagent"):
    pytest.skip("mini-swe-agent is not installed", allow_module_level=True)

pytestmark = pytest.mark.slow

STEPS = 6
SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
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
        reply("Done.", ("bash", {"command": f"echo {SUBMIT}; echo P"})),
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
        launched().task = task or ""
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
empty = [row["instance_id"] for row in rows if not row["model_patch"]]
json.dump({"resolved_ids": passed, "empty_patch_ids": empty}, open(sys.argv[1] + ".json", "w"))
"""
DOCKER = """#!/bin/bash
# Stands in for Docker: it logs starts and stops, and runs commands on this machine.
case $1 in
  run) name=${*: -3:1}; echo "start $name" >> docker.log; [ ! -e "broken-$name" ] && echo $name ;;
  stop) echo "stop $2" >> docker.log ;;
  exec) exec sh -c "${*: -1}" ;;
esac
"""


@pytest.fixture
def batch(llm, tmp_path):
    """The command of a batch of these tasks, in the real Docker environment class."""
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    config = {"model": model_config(llm), "environment": {"executable": str(tmp_path / "docker")}}
    (tmp_path / "scripted.yaml").write_text(json.dumps(config))

    def batch(tasks, out="out", dataset="tasks"):
        rows = [{"instance_id": t, "image_name": t, "problem_statement": f"<{t}>"} for t in tasks]
        (tmp_path / dataset).mkdir(exist_ok=True)
        (tmp_path / dataset / "test.jsonl").write_text("\n".join(map(json.dumps, rows)))
        command = [program("mini-extra"), "swebench", "--subset", dataset, "--split", "test"]
        return [*command, "-c", "swebench.yaml", "-c", "scripted.yaml", "-o", out]

    return batch


def docker(folder, action):
    lines = (folder / "docker.log").read_text().splitlines()
    return [line.split()[1] for line in lines if line.startswith(action)]


def task_of(request):
    return re.search(r"<(task-\d+)>", request["messages"][1]["content"])[1]


def submit(request):
    """One step. Two tasks in three are solved."""
    patch = "P" if int(task_of(request)[5:]) % 3 else "wrong"
    return reply(None, ("bash", {"command": f"echo {SUBMIT}; echo {patch}"}))


def grade(folder):
    """As the SWE-bench harness would, afterwards."""
    rows = load(folder / "preds.json")
    report = {"resolved_ids": [t for t, row in rows.items() if row["model_patch"] == "P\n"]}
    report["empty_patch_ids"] = [t for t, row in rows.items() if not row["model_patch"]]
    report["unresolved_ids"] = [t for t, row in rows.items() if row["model_patch"] == "wrong\n"]
    (folder / "scripted.run.json").write_text(json.dumps(report))


@pytest.fixture
def sampled(monkeypatch, llm):
    """The shipped policy, with no model. Which runs it skips differs from job to job."""
    for name in ("MODEL", "SET"):
        monkeypatch.delenv(f"EARLYEVAL_{name}")
    monkeypatch.setenv("EARLYEVAL_POLICY", "sampled")
    llm.script = submit
    return [f"task-{number}" for number in range(30)]


def test_a_sampled_batch_is_killed_resumed_reopened_and_done_again(sampled, batch, llm, tmp_path):
    out, command = tmp_path / "out", batch(sampled)

    def kill_at_the_fourth(request):
        if len(llm.requests) == 4:
            os.killpg(launch.pid, signal.SIGKILL)
        return submit(request)

    llm.script = kill_at_the_fourth
    launcher = [sys.executable, "-m", "earlyeval_adapter", "run", "--", *command]
    with subprocess.Popen(launcher, cwd=tmp_path, start_new_session=True) as launch:
        assert launch.wait(600) == -signal.SIGKILL
    before = records()
    earlyeval("run", "--", *command, cwd=tmp_path)
    ledger = records()
    assert all(ledger[task].draw == run.draw for task, run in before.items())
    assert len({run.sweep for run in ledger.values()}) == 1

    skipped = {task for task, run in ledger.items() if run.skipped}
    begun = sorted([*(set(sampled) - skipped), task_of(llm.requests[3])])
    assert skipped
    assert sorted(docker(tmp_path, "start")) == sorted(map(task_of, llm.requests)) == begun
    assert {
        task for task, row in load(out / "preds.json").items() if not row["model_patch"]
    } == skipped
    grade(out)
    read = saved(out)
    assert {task for task, run in read.items() if run.stopped and run.resolved is None} == skipped
    assert not any(run.error for run in (*read.values(), *ledger.values()))
    assert score("out", tmp_path)["interval"] != [pytest.approx(200 / 3)] * 2

    earlyeval("reopen", "out", cwd=tmp_path)
    earlyeval("run", "--", *command, cwd=tmp_path)
    assert sorted(map(task_of, llm.requests[len(begun) :])) == sorted(skipped)
    grade(out)
    assert score("out", tmp_path)["interval"] == [pytest.approx(200 / 3)] * 2

    earlyeval("run", "--", *command, "--redo-existing", cwd=tmp_path)
    jobs = {run.sweep for run in records().values()}
    assert len(jobs) == 1
    assert ledger["task-0"].sweep not in jobs


def score(name, folder):
    return json.loads(earlyeval("report", name, "--json", cwd=folder).stdout)["sweeps"][0]["score"]


def test_shards_share_a_sampled_job(sampled, batch, llm, tmp_path, monkeypatch):
    with served() as url, monkeypatch.context() as elsewhere:
        elsewhere.setenv("EARLYEVAL_HOME", str(tmp_path / "shard-home"))
        elsewhere.delenv("EARLYEVAL_POLICY")
        for out, part in {"first": ":15", "second": "15:"}.items():
            command = [*batch(sampled, out), f"--slice={part}"]
            earlyeval("run", "--server", url, "--sweep", "all", "--", *command, cwd=tmp_path)
    ledger = records()
    assert (len(ledger), len({run.sweep for run in ledger.values()})) == (30, 1)
    finished = sorted(task for task, run in ledger.items() if not run.skipped)
    assert sorted(docker(tmp_path, "start")) == sorted(map(task_of, llm.requests)) == finished
    read = saved(tmp_path / "first") | saved(tmp_path / "second")
    assert sorted(task for task, run in read.items() if not run.stopped) == finished != sorted(read)


def test_a_batch_stops_a_run_frees_its_container_and_counts_lost_ones(batch, llm, tmp_path):
    grader = shlex.join([sys.executable, "-c", GRADER]) + " {}"
    (tmp_path / "broken-easy").touch()
    _, *arguments = batch(["hard", "easy", "even"])
    # Without the collector, and with no clean-up at exit, a cycle would leave a container running.
    runner = "import gc, os; gc.disable(); from minisweagent.run.benchmarks.swebench import app"
    command = [sys.executable, "-c", f"{runner}; app(standalone_mode=False); os._exit(0)"]
    earlyeval("run", "--grade", grader, "--", *command, *arguments[1:], cwd=tmp_path)
    assert len(llm.requests) == 3 + STEPS
    assert "EarlyStopped" in next(tmp_path.glob("out/exit_statuses_*")).read_text()
    assert {name: (run.stopped, run.outcome, run.error) for name, run in records().items()} == {
        "hard": (True, None, False),
        "easy": (False, False, True),
        "even": (False, True, False),
    }
    wait_until(lambda: sorted(docker(tmp_path, "stop")) == ["even", "hard"])
