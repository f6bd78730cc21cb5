"""Agents inside the sandbox, in real `harbor run` jobs."""

import json
import threading

import pytest

from earlyeval_adapter.testing import EAGER
from earlyeval_adapter.testing.llm import reply, turn
from earlyeval_terminal_bench.steps import log_of
from tests.tbench.rig import FULL, PLAIN, STOPPED, task_in

pytest.importorskip("harbor")
pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize(("no_steps", "skipped"), [("judge", True), ("finish", False)])
def test_a_stream_that_harbor_cannot_convert_is_no_log(new_rig, no_steps, skipped):
    rig = new_rig(lambda request: reply("Done.", ("bash", {"command": "true # COMPLETE_TASK"})))
    rig.tasks("hard")
    rig.train(hard=["hard"])
    plugin = rig.plugin(settings=[*EAGER, f"no_steps={no_steps}"])
    _, *command = rig.harbor("-a", f"{AGENTS}:Unconverted", "--stream", *plugin)

    output = rig.run("python", "-m", "tests.tbench.harbor_streaming", *command)

    assert "steps cannot be seen" in output
    assert ([r.skipped for r in rig.records()], not rig.llm.requests) == ([skipped], skipped)


def test_a_mistake_in_the_options_ends_the_job_before_any_trial(rig):
    output = rig.run(*rig.harbor(*PLAIN, *rig.plugin("no-such")), code=2)
    assert "no-such" in output
    assert "Traceback" not in output
    assert not rig.results()


def test_claude_code_s_steps_stay_as_they_were_fed_while_a_sub_agent_works(tmp_path):
    from harbor.agents.installed.claude_code import ClaudeCode

    def ask(id, name):
        use = {"type": "tool_use", "id": id, "name": name, "input": {}}
        usage = {"input_tokens": ord(id), "output_tokens": 1}
        return "assistant", {"id": id, "content": [use], "usage": usage}

    def answer(id):
        return "user", {"content": [{"type": "tool_result", "tool_use_id": id, "content": id}]}

    before = [("user", {"content": "Solve it."}), ask("a", "Bash"), answer("a"), ask("b", "Task")]
    side = [("user", {"content": "Look."}), ask("c", "Grep"), answer("c")]
    after = [answer("b"), ask("d", "Edit"), answer("d")]
    (session := tmp_path / "sessions/projects/app/session.jsonl").parent.mkdir(parents=True)
    agent, fed = ClaudeCode(logs_dir=tmp_path), []
    for second, event in enumerate(before + side + after):
        kind, message = event
        about = {"timestamp": f"2026-01-01T00:00:{second:02}Z", "isSidechain": event in side}
        with session.open("a") as file:
            print(
                json.dumps({"type": kind, "message": {"role": kind, **message}, **about}), file=file
            )
        log = log_of(agent.convert_trajectory(tmp_path).to_json_dict())
        fed += log.steps[len(fed) : -1 if log.partial else None]

    assert fed == log.steps
    assert [step.calls[0].tool for step in fed] == ["Bash", "Task", "Edit"]
