"""The `tb` harness under `earlyeval run`."""

import json
import sys

import pytest

from earlyeval_adapter.testing.llm import reply, turn
from earlyeval_adapter.usage import Meter
from tests.tbench.rig import FULL, STOPPED, script, task_in, terminus

pytest.importorskip("terminal_bench")

TB = [sys.executable, "-m", "tests.tbench.tb_without_docker"]
TEST = """echo '=== short test summary info ==='
[ -f solved ] && echo 'PASSED t.py::test' || echo 'FAILED t.py::test'
"""


def prepared(rig, agent, *tasks):
    for task in tasks:
        (folder := rig.folder / "tasks" / task).mkdir(parents=True)
        about = {"instruction": f"Solve <{task}>.", "difficulty": "hard", "disable_asciinema": True}
        (folder / "task.yaml").write_text(json.dumps(about))
        (folder / "run-tests.sh").write_text(TEST)
    rig.train(hard=["pass-hard", "finishing"])
    job = ["--dataset-path", "tasks", "--output-path", "jobs", "--run-id", "job"]
    return [*rig.launcher(), *TB, "run", *job, "--agent", agent, "--model", "openai/scripted"]


def results(rig):
    return json.loads((rig.job / "results.json").read_text())["results"]


def test_terminus_2_stops_resumes_and_reopens(new_rig):
    def finishing(request):
        done = task_in(request) == "finishing" and turn(request) + 1 >= STOPPED
        return terminus(done=True) if done else script(request)

    rig = new_rig(finishing)
    command = prepared(rig, "terminus-2", "pass-hard", "pass-unknown", "finishing")
    resume = [*rig.launcher(), *TB, "runs", "resume", "--runs-dir", "jobs", "--run-id", "job"]

    rig.run(*command, "--n-attempts", "2")

    requests = {"pass-hard": 2 * STOPPED, "pass-unknown": 2 * FULL, "finishing": 2 * (STOPPED + 1)}
    assert rig.requests() == requests
    assert {(r.task, r.stopped, r.outcome) for r in rig.records()} == {
        ("pass-hard", True, None),
        ("pass-unknown", False, True),
        ("finishing", False, False),
    }
    assert [(r["failure_mode"], r["total_input_tokens"] > 0) for r in results(rig)] == [
        ("unset", True)
    ] * 6
    saved = rig.saved()
    for record in rig.records():
        run, meter = saved[record.run], Meter(saved[record.run].prompt)
        for step in run.steps:
            meter.add(step)
        assert (meter.usage, run.stopped) == (record.usage, record.stopped)
        assert run.resolved is record.outcome

    before = rig.records()
    rig.run(*resume)
    assert (rig.requests(), rig.records()) == (requests, before)

    rig.run("earlyeval", "reopen", "job")
    rig.run(*resume)
    assert len(rig.sweeps()) == 1
    assert [r.outcome for r in rig.records() if r.task == "pass-hard"] == [True, True]
    assert len(results(rig)) == len(rig.records()) == 6
    assert not any(run.stopped for run in rig.saved().values())


def test_terminus_1_stops(new_rig):
    keys = {"keystrokes": "echo again\n", "is_blocking": False, "timeout_sec": 1}
    fields = {"state_analysis": "", "explanation": "", "commands": [keys]}
    rig = new_rig(lambda request: reply(json.dumps(fields | {"is_task_complete": False})))

    rig.run(*prepared(rig, "terminus-1", "pass-hard"))

    (run,) = rig.saved().values()
    assert len(rig.llm.requests) == len(run.steps) == STOPPED
    assert run.stopped
    assert run.steps[0].calls[0].arguments["keystrokes"] == "echo again\n"


def test_a_trial_whose_sandbox_fails_counts_as_it_does_in_tb(new_rig):
    rig = new_rig(script)

    rig.run(*prepared(rig, "terminus-2", "no-sandbox", "pass-unknown"))

    assert len(results(rig)) == 2
    found = {(r.task, r.ended, r.outcome) for r in rig.records()}
    assert found == {("no-sandbox", True, None), ("pass-unknown", True, True)}


def test_other_agents_are_refused(new_rig):
    rig = new_rig(script)
    assert "only Terminus can be watched" in rig.run(*prepared(rig, "nop", "pass-hard"), code=2)
