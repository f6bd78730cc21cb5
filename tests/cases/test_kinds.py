"""More inputs of the kinds in this folder, each a small change to one sound Harbor trial."""

import pytest

from earlyeval_adapter.runs.read import read_sweeps
from tests.robustness.samples import TASK, samples, write

TRIAL, LOG = samples()["harbor"], f"{TASK}__x/agent/trajectory.json"
RESULT = {name: value for name, value in TRIAL.items() if name != LOG}
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "bash", "arguments": "{}"}}]}


def runs(folder, files):
    [sweep] = read_sweeps([write(folder, files)], lambda run: run)
    return [run for _, run in sweep.runs], sweep.skipped


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("result.json", {"task_name": "b", "trial_name": "b__x", "exception_info": {"type": "X"}}),
        ("result.json", b'{"id": "1", "task_name": "b", "trial_name": "b__x", "task_'),
        ("config.json", {"task": {"path": "b"}, "trial_name": "b__x"}),
        ("verifier/reward.txt", "1"),
        ("artifacts/trajectory.json", TRIAL[LOG]),
    ],
)
def test_a_trial_of_which_one_file_is_left_does_not_vanish(tmp_path, name, content):
    read, skipped = runs(tmp_path, TRIAL | {f"b__x/{name}": content})
    assert [run.task for run in read] == ([TASK] if skipped else ["b", TASK])


@pytest.mark.parametrize(
    ("name", "log", "calls", "note"),
    [
        ("agent/atif.json", TRIAL[LOG], 3, ""),
        ("artifacts/trajectory.json", {"steps": TRIAL[LOG]["steps"]}, 3, ""),
        ("agent/trajectory.json", {"messages": [CALL, {"role": "tool"}]}, 1, ""),
        ("agent/trajectory.json", [{"action": "run"}], 0, "neither ATIF"),
        ("agent/trajectory.json", b'{"a": 1}\n{"a": 2}\n', 0, "more after its first JSON value"),
    ],
)
def test_a_trial_keeps_its_outcome_whatever_its_log(tmp_path, name, log, calls, note):
    [run], _ = runs(tmp_path, RESULT | {f"{TASK}__x/{name}": log})
    assert (run.resolved, sum(len(step.calls) for step in run.steps)) == (True, calls)
    assert note in run.note if note else not run.note


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('{"output":"x","metadata":{"exit_code":3,"duration_seconds":0.1}}', 3),
        ("Command: ls\nChunk ID: a\nWall time: 1 seconds\nProcess exited with code 4\nOutput:", 4),
        ("Chunk ID: a\nProcess running\nOutput:\nProcess exited with code 9\nmore", None),
        ("x\n[Command finished with exit code 6]", 6),
    ],
)
def test_exit_codes_are_read_where_each_agent_puts_them(tmp_path, text, code):
    step = TRIAL[LOG]["steps"][1] | {"observation": {"results": [{"content": text}]}}
    [run], _ = runs(tmp_path, RESULT | {LOG: {"steps": [step]}})
    assert run.steps[0].exit_code == code
