"""Agents inside the sandbox, in real `harbor run` jobs."""

import json
import threading

import pytest

from earlyeval_adapter.testing.llm import reply, turn
from tests.tbench.rig import FULL, STOPPED, task_in

pytest.importorskip("harbor")

AGENTS = "tests.tbench.agents"
MINI = ["-a", "mini-swe-agent", "--ak", "skip_install=true"]
MOUNTED = ["-e", f"{AGENTS}:Shared", "--ek", "auto_mounting=true"]
UNMOUNTED = ["-e", f"{AGENTS}:Tearing"]
# The verifier looks at who is alive: not the agent's detached child, but the task's own service.
ALIVE = "grep -qs . /proc/$(cat {}.pid)/environ"
SURVIVORS = f"[ -s child.pid ] && ! {ALIVE.format('child')} && {ALIVE.format('service')}"


@pytest.fixture
def rig(new_rig):
    over = threading.Event()

    def script(request):
        step, task = turn(request) + 1, task_in(request)
        command = f"echo step {step}"
        if task == "hard" and step == 1:
            command = "setsid sleep 120 >/dev/null 2>&1 & echo $! > child.pid"
        elif task == "hard" and step > STOPPED:
            over.wait(120)  # a slow model: the stop comes while this request is in flight
        elif step == FULL:
            command = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        elif step == FULL - 1:
            command = "touch solved"
        return reply("Next.", ("bash", {"command": command}))

    rig = new_rig(script)
    rig.tasks("hard", check=SURVIVORS)
    rig.tasks("unknown")
    rig.train(hard=["hard"])
    yield rig
    over.set()


@pytest.mark.parametrize(
    "options",
    [
        pytest.param([*MINI, *MOUNTED], id="mini-swe-agent, mounted"),
        pytest.param([*MINI, *UNMOUNTED], id="mini-swe-agent, not mounted"),
        pytest.param(["-a", f"{AGENTS}:Live", *MOUNTED], id="ATIF, mounted"),
        pytest.param(["-a", f"{AGENTS}:Live", *UNMOUNTED], id="ATIF, not mounted"),
        pytest.param(["-a", f"{AGENTS}:Streamed", "--stream"], id="streamed"),
    ],
)
def test_a_stop_ends_the_agent_s_processes_and_no_others(rig, options):
    command = rig.harbor(*options, *rig.plugin())
    if "--stream" in options:
        command[:1] = ["python", "-m", "tests.tbench.harbor_streaming"]
    rig.run(*command)

    hard, unknown = sorted(rig.records(), key=lambda record: record.task)
    assert (hard.stopped, hard.flag.step, hard.outcome) == (True, STOPPED, None)
    assert hard.partial is True  # see SURVIVORS
    assert rig.requests()["hard"] <= STOPPED + 1
    assert (unknown.stopped, unknown.outcome, unknown.usage.steps) == (False, True, FULL)

    result, run = rig.results()[hard.run], rig.saved()[hard.run]
    assert result["exception_info"] is None
    assert result["agent_result"]["n_input_tokens"] > 0  # our metadata did not displace Harbor's
    assert json.loads((rig.job / hard.run / "agent/trajectory.json").read_text())["steps"]
    assert (run.stopped, run.resolved, len(run.steps)) == (True, None, STOPPED)
    assert [step.exit_code for step in run.steps] == [0] * STOPPED


def test_the_stages_of_a_task_are_one_run_and_a_stop_ends_them_all(rig):
    for task in ("hard", "unknown"):
        rig.split(task)

    rig.run(*rig.harbor("-a", f"{AGENTS}:Live", *UNMOUNTED, *rig.plugin()))

    assert [len(result["step_results"]) for result in rig.results().values()] == [2, 2]
    saved = rig.saved()
    assert sorted((r.task, r.usage.steps, len(saved[r.run].steps)) for r in rig.records()) == [
        ("hard", STOPPED, STOPPED),
        ("unknown", 2 * FULL, 2 * FULL),
    ]
    assert rig.requests()["hard"] <= STOPPED + 1


def test_a_log_that_never_appears_is_a_fault_and_not_silence(rig):
    del rig.env["EARLYEVAL_STRICT"]

    rig.run(*rig.harbor("-a", f"{AGENTS}:Silent", *MOUNTED, "-i", "unknown", *rig.plugin()))

    assert [fault.where for fault in rig.home.faults()] == ["log"]
    assert [record.outcome for record in rig.records()] == [True]


def test_harbor_s_time_out_still_applies(new_rig):
    rig = new_rig(lambda request: reply("Wait.", ("bash", {"command": "sleep 4 # COMPLETE_TASK"})))
    rig.tasks("unknown", settings="[agent]\ntimeout_sec = 1\n")
    rig.train(hard=["hard"])

    rig.run(*rig.harbor("-a", f"{AGENTS}:Live", *MOUNTED, *rig.plugin()))

    (result,), (record,) = rig.results().values(), rig.records()
    assert result["exception_info"]["exception_type"] == "AgentTimeoutError"
    assert (record.stopped, record.outcome) == (False, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-a", f"{AGENTS}:Unwatchable"], "keeps no log that can be read while it runs"),
        (["-a", f"{AGENTS}:Streamed"], "only be watched with Harbor's --stream"),
        (["-a", f"{AGENTS}:Live", "--pk", "policy=no-such"], "no-such"),
    ],
)
def test_what_cannot_be_watched_is_refused_before_any_trial(rig, options, message):
    output = rig.run(*rig.harbor(*UNMOUNTED, *rig.plugin(), *options), code=2)
    assert message in output
    assert "Traceback" not in output
    assert not rig.llm.requests
    assert not rig.results()
