import json
import os

import pytest

from earlyeval_adapter import Call, Step
from earlyeval_adapter.runs.chat import mini_steps
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_mini_swe_agent import adapter, read

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"


def bash(command):
    return [Call("bash", {"command": command})]


def said(*commands):
    fences = "".join(f"\n```bash\n{command}\n```" for command in commands)
    return {"role": "assistant", "content": f"Thinking.{fences}"}


def user(text):
    return {"role": "user", "content": text}


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def test_a_1x_trajectory():
    messages = [
        {"role": "system", "content": "Be useful."},
        user("Fix it."),
        said("ls"),
        user("<returncode>2</returncode>\n<output>\nno such file\n</output>"),
        said("ls", "pwd"),
        user("Please give one action."),
        said("sleep 99"),
        user("The last command <command>sleep 99</command> timed out"),
        said(SUBMIT),
        user("diff --git a/a.py b/a.py"),
    ]
    steps = mini_steps(messages)
    assert steps[0] == Step(
        thought="Thinking.", calls=bash("ls"), observation="no such file", exit_code=2
    )
    assert [(len(step.calls), step.error) for step in steps[1:3]] == [(0, True), (1, True)]
    assert steps[3] == Step(thought="Thinking.", calls=bash(SUBMIT))


def test_a_2x_trajectory_on_the_responses_api():
    usage = {"input_tokens": 90, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 64}}
    response = {
        "object": "response",
        "output": [{"type": "message", "content": [{"text": "Two."}]}, {"type": "function_call"}],
        "usage": usage,
        "extra": {"actions": [{"command": "a"}, {"command": "b"}], "cost": 0.5},
    }
    results = [
        {"output": "templated", "extra": {"raw_output": "A", "returncode": 0}},
        {"extra": {"raw_output": "B", "returncode": -1, "exception_info": "timed out"}},
    ]
    assert mini_steps([response, *results, {"role": "exit", "content": "diff"}]) == [
        Step(
            thought="Two.",
            calls=bash("a") + bash("b"),
            observation="A\nB\ntimed out",
            exit_code=-1,
            error=True,
            input_tokens=90,
            cached_tokens=64,
            output_tokens=7,
            cost=0.5,
        )
    ]


def test_outcomes_come_from_reports_and_a_stopped_run_has_none(tmp_path):
    stamp = {"earlyeval": {"stopped": True, "finish_chance": 0.1}}
    for task, info in {"passed": {}, "empty": {}, "stopped": stamp, "ungraded": {}}.items():
        trajectory = {"info": info, "messages": [user("Fix it."), said("ls")], "instance_id": task}
        write(tmp_path / "out" / task / f"{task}.traj.json", trajectory)
    report = {"resolved_ids": ["passed"], "empty_patch_ids": ["empty", "stopped"]}
    write(tmp_path / "out/model.run.json", report)
    (tmp_path / "out/cut.traj.json").write_text('{"info": ')

    [sweep] = read_sweeps([tmp_path], repr)
    assert sweep.name == "out"
    assert {run.task: run.resolved for run, _ in sweep.runs} == {
        "passed": True,
        "empty": False,
        "stopped": None,
        "ungraded": None,
    }
    assert "cut off" in sweep.skipped[0].reason


def test_crashes_and_containers_that_never_started_are_errors(tmp_path):
    messages = [user("Fix it.") | {"timestamp": 10.0}, said("ls") | {"extra": {"timestamp": 14.5}}]
    config = {"model": {"model_name": "m"}}
    for task, status in {"outage": "APIError", "too-long": "ContextWindowExceededError"}.items():
        info = {"exit_status": status, "traceback": "...", "config": config}
        trajectory = {"info": info, "messages": messages, "instance_id": task}
        write(tmp_path / task / f"{task}.traj.json", trajectory)
    tasks = ["outage", "too-long", "no-container"]
    empty = {"model_name_or_path": "m", "model_patch": ""}
    write(tmp_path / "preds.json", dict.fromkeys(tasks, empty))
    write(tmp_path / "m.run.json", {"resolved_ids": [], "empty_patch_ids": tasks})
    (tmp_path / "minisweagent.log").touch()

    [sweep] = read_sweeps([tmp_path], repr)
    assert {run.task: (run.resolved, run.error, run.seconds) for run, _ in sweep.runs} == {
        "outage": (False, True, 4.5),
        "too-long": (False, False, 4.5),
        "no-container": (False, True, None),
    }


def test_a_reopened_run_does_not_inherit_the_stopped_runs_mark(tmp_path):
    trajectory, report = tmp_path / "a/a.traj.json", tmp_path / "model.run.json"
    write(trajectory, {"messages": []})
    write(tmp_path / "preds.json", {"a": {}, "b": {}})
    write(report, {"resolved_ids": [], "empty_patch_ids": ["a"]})
    os.utime(report, (0, 0))
    for _ in range(2):
        read.reopen(tmp_path, ["a"])
    assert read.rows(tmp_path, ["a", "b"]) == {"b": "{}"}

    def outcomes():
        return [run.resolved for run, _ in read_sweeps([tmp_path], repr)[0].runs]

    write(trajectory, {"messages": []})
    assert outcomes() == [None]
    write(report, {"resolved_ids": ["a"]})
    assert outcomes() == [True]


@pytest.mark.parametrize(
    ("name", "claimed"), [("run.json", True), ("mini-swe-agent.trajectory.json", False)]
)
def test_a_trajectory_is_known_by_its_content_unless_it_is_harbors(tmp_path, name, claimed):
    write(tmp_path / name, {"info": {"model_stats": {}}, "messages": []})
    assert bool(adapter.find(tmp_path / name)) == claimed


@pytest.mark.parametrize(
    ("folder", "counts"),
    [
        ("swe-bench/mini_gemini-3-pro", (500, 371, 20163)),
        ("swe-bench/mini_gpt-5-mini_root-cause-high-reasoning", (49, 33, 811)),
        ("swe-bench/mini_gpt-5-nano_default", (50, 17, 1120)),
        ("formats/mini-swe-agent-2", (23, 8, 1843)),
    ],
)
def test_the_corpus(corpus, folder, counts):
    [sweep] = read_sweeps([corpus / folder], lambda run: len(run.steps))
    passed = sum(run.resolved for run, _ in sweep.runs)
    assert (len(sweep.runs), passed, sum(steps for _, steps in sweep.runs)) == counts
