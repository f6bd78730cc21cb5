"""`earlyeval run` on scripts that know nothing of us, and the quickstart."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing import EAGER
from earlyeval_adapter.testing.llm import ScriptedLLM, reply
from tests.openhands import support
from tests.openhands.support import LENGTH, records, script

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
CHECKOUT = os.environ.get("EARLYEVAL_TEST_BENCHMARKS")
sdk = pytest.mark.skipif(support.release("openhands-sdk") < (1, 27), reason="needs openhands-sdk")
v0 = pytest.mark.skipif(support.release("openhands-ai") != (1, 6), reason="needs openhands-ai 1.6")

SDK_SCRIPT = """
import sys, types
from openhands.sdk import Conversation
from tests.openhands.support import agent

llm = types.SimpleNamespace(url=sys.argv[1])
for tags in ({"task": "hard-0"}, None):
    conversation = Conversation(agent(llm), workspace=".", visualizer=None, tags=tags)
    conversation.send_message("Fix the bug")
    conversation.run()

from earlyeval_adapter import Monitor
from earlyeval_openhands import watch

for task, monitor in [("hard-1", None), ("hard-2", Monitor()), ("hard-3", Monitor(None, "off"))]:
    conversation = Conversation(agent(llm), workspace=".", visualizer=None)
    watcher = watch(conversation, monitor, task=task, graded=True)
    conversation.send_message("Fix the bug")
    conversation.run()
    watcher.grade(False)
"""

V0_SCRIPT = """
import asyncio, pathlib, sys
import pandas
from evaluation.utils import shared
from openhands.events.serialization import event_to_dict
from tests.openhands.v0_host import llm_config, run_agent

def process(instance, metadata, reset_logger):
    state = asyncio.run(run_agent(sys.argv[1], None, pathlib.Path(instance.instance_id).absolute()))
    history = [event_to_dict(event) for event in state.history]
    return shared.EvalOutput(instance_id=instance.instance_id, test_result={}, history=history)

metadata = shared.EvalMetadata(
    agent_class="CodeActAgent", llm_config=llm_config(sys.argv[1]), max_iterations=100,
    eval_output_dir="out", start_time="", git_commit="",
)
pathlib.Path("out").mkdir()
for file, tasks in [("output.critic_attempt_1", ["hard-0", "even-0"]), ("output", ["hard-0"])]:
    instances = pandas.DataFrame({"instance_id": tasks})
    shared.run_evaluation(instances, metadata, f"out/{file}.jsonl", 2, process)
"""


def python(*arguments, cwd):
    env = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
    }
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def launch(source, model, llm, folder):
    (folder / "script.py").write_text(source)
    options = ["--model", model, "--policy", "dual", *(f"--set={each}" for each in EAGER)]
    command = [sys.executable, "script.py", llm.url]
    said = python("-m", "earlyeval_adapter", "run", *options, "--", *command, cwd=folder).stderr
    assert "NO RUN WAS WATCHED" not in said
    return records(Monitor(policy="off"))


@sdk
def test_a_script_with_and_without_calls_of_watch(model, tmp_path):
    look = {1: lambda: reply(None, ("terminal", {"command": "env > env.txt"}))}
    with ScriptedLLM(script(look)) as llm:
        found = launch(SDK_SCRIPT, model, llm, tmp_path)
    assert [record.task for record in found] == ["hard-0", "", "hard-1", "hard-2", "hard-3"]
    assert [record.stopped for record in found] == [True, False, True, True, True]
    assert len({record.sweep for record in found}) == 1
    assert len(llm.requests) == 4 * 3 + LENGTH
    assert not re.search("EARLYEVAL_(MODEL|BOOT)|launch/boot", (tmp_path / "env.txt").read_text())


@v0
@pytest.mark.skipif(not CHECKOUT, reason="EARLYEVAL_TEST_BENCHMARKS is not set")
def test_v0s_evaluation_scripts_with_two_processes(model, tmp_path):
    from tests.openhands import v0_host

    (tmp_path / "evaluation").symlink_to(Path(CHECKOUT, "legacy"))
    with ScriptedLLM(v0_host.script()) as llm:
        found = launch(V0_SCRIPT, model, llm, tmp_path)
    assert {record.task: record.stopped for record in found} == {"hard-0": True, "even-0": False}
    assert len(llm.requests) == 3 + LENGTH  # the second pass does not run the stopped one again
    (sweep,) = read_sweeps([tmp_path / "out"], lambda run: len(run.steps))
    assert {run.task: run.stopped for run, _ in sweep.runs} == {"hard-0": True, "even-0": False}
    assert json.loads((tmp_path / "out/output.jsonl").read_text())["test_result"]["earlyeval"]


@pytest.mark.skipif(support.release("openhands-sdk") < (1, 73), reason="one release is enough")
def test_the_quickstart_skips_stops_and_scores(tmp_path):
    printed = python(ROOT / "examples/openhands_quickstart.py", cwd=tmp_path).stdout
    full, sampled, stopping = map(int, re.findall(r"(\d+) requests", printed))
    assert sampled < stopping < full
    assert re.search(r"(?s)95% interval.*; skipped\..*95% interval.*step \d+.*; stopped\.", printed)
