"""The `tb` harness under `earlyeval run`."""

import json
import os
import signal
import sys
import threading

import pytest

from earlyeval_adapter.testing.llm import reply, turn
from tests.tbench.rig import FULL, STOPPED, script, task_in, terminus, wait_for

pytest.importorskip("terminal_bench")
pytestmark = pytest.mark.slow

TB = [sys.executable, "-m", "tests.tbench.tb_without_docker"]
RESUME = [*TB, "runs", "resume", "--runs-dir", "jobs", "--run-id", "job"]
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
    return [*TB, "run", *job, "--agent", agent, "--model", "openai/scripted"]


def results(rig):
    return json.loads((rig.job / "results.json").read_text())["results"]


def test_terminus_2_stops(new_rig):
    def finishing(request):
        done = task_in(request) == "finishing" and turn(request) + 1 >= STOPPED
        return terminus(done=True) if done else script(request)

    rig = new_rig(finishing)
    command = prepared(rig, "terminus-2", "pass-hard", "pass-unknown", "finishing")

    rig.run(*rig.launcher(), *command, "--n-attempts", "2")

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
        run = saved[record.run]
        assert run.input_tokens == record.usage.input_tokens
        assert (len(run.steps), run.stopped) == (record.usage.steps, record.stopped)
        assert run.resolved is record.outcome


def test_terminus_1_stops(new_rig):
    keys = {"keystrokes": "echo again\n", "is_blocking": False, "timeout_sec": 1}
    fields = {"state_analysis": "", "explanation": "", "commands": [keys]}
    rig = new_rig(lambda request: reply(json.dumps(fields | {"is_task_complete": False})))

    command = prepared(rig, "terminus-1", "pass-hard")
    rig.run(*rig.launcher(), *command)

    (run,) = rig.saved().values()
    assert len(rig.llm.requests) == len(run.steps) == STOPPED
    assert run.stopped
    assert run.steps[0].calls[0].arguments["keystrokes"] == "echo again\n"


def test_any_agent_is_judged_before_it_starts_and_errors_count_as_in_tb(new_rig):
    rig = new_rig(script)
    command = prepared(rig, "nop", "pass-hard", "no-sandbox", "unknown")

    output = rig.run(*rig.launcher(), *command)

    assert "before it starts" in output
    assert (len(results(rig)), len(rig.starts())) == (3, 2)
    expected = {
        "pass-hard": (True, None, False),
        "no-sandbox": (False, False, True),
        "unknown": (False, False, False),
    }
    assert {r.task: (r.skipped, r.outcome, r.error) for r in rig.records()} == expected
    assert {r.task: (r.stopped, r.resolved, r.error) for r in rig.saved().values()} == expected


def test_a_job_with_no_model_is_sampled_killed_resumed_and_reopened(new_rig):
    killed = threading.Event()

    def brief(request):
        """Two requests a trial. The fourth trial waits for the kill."""
        if len(rig.llm.requests) > 6:
            killed.wait(120)
        return terminus("touch solved" if task_in(request).startswith("pass") else None, done=True)

    rig = new_rig(brief)
    tasks = [f"{kind}-{n}" for kind in ("pass", "fail") for n in range(6)]
    command = prepared(rig, "terminus-2", *tasks)
    launcher = ["earlyeval", "run", "--policy", "sampled", "--set", "salt=1", "--"]
    # The launcher cannot pass on a kill -9, so that goes to the process that it started.
    noted = ["sh", "-c", 'echo $$ > pid; exec "$@"', "sh"]
    with rig.start(*launcher, *noted, *command, "--n-attempts=2", "--n-concurrent=1") as process:
        try:
            wait_for(process, lambda: len(rig.llm.requests) > 6)
            os.kill(int((rig.folder / "pid").read_text()), signal.SIGKILL)
            process.communicate(timeout=120)
        finally:
            killed.set()
    before, starts = rig.records(), len(rig.starts())
    assert (starts, sum(not record.ended for record in before)) == (4, 1)

    output = rig.run(*launcher, *RESUME)

    records, saved = {record.run: record for record in rig.records()}, rig.saved()
    assert (len(rig.sweeps()), len(records), len(results(rig))) == (1, 24, 24)
    assert all(records[record.run].draw == record.draw for record in before)
    run_again = [r for r in records.values() if not r.skipped and r not in before]
    assert len(rig.starts()) - starts == len(run_again)
    assert len(rig.llm.requests) - 7 == 2 * len(run_again)
    assert 4 <= sum(record.skipped for record in records.values()) <= 20
    for row in results(rig):
        record, run = records[row["trial_name"]], saved[row["trial_name"]]
        outcome = None if record.skipped else record.task.startswith("pass")
        assert (record.outcome, run.resolved, run.stopped) == (outcome, outcome, record.skipped)
        assert (row["is_resolved"], row["failure_mode"]) == (bool(outcome), "unset")
    score = json.loads((rig.job / "earlyeval-score.json").read_text())["score"]
    assert f"Score: {score['headline']:.1f}%" in output

    rig.run("earlyeval", "reopen", "job")
    rig.run(*launcher, *RESUME)

    assert (len(rig.sweeps()), len(rig.records()), len(results(rig))) == (1, 24, 24)
    assert not any(run.stopped for run in rig.saved().values())
    assert rig.report()["score"]["interval"] == pytest.approx([50, 50])
