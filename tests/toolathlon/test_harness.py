"""The unmodified harness in direct mode, with a scripted model and a real MCP server."""

import subprocess
import sys

import pytest

from earlyeval_adapter.testing import conformance
from earlyeval_adapter.testing.llm import reply, turn
from tests.support import earlyeval, load, records, saved
from tests.toolathlon import support

if not support.SOURCE:
    pytest.skip("EARLYEVAL_TEST_TOOLATHLON is not set", allow_module_level=True)
pytest.importorskip("agents")
pytestmark = pytest.mark.slow

PYTHON = sys.executable


@pytest.fixture
def checkout(tmp_path, llm):
    root = support.real_checkout(tmp_path / "checkout")
    for task in ("hard", "even", conformance.TASK):
        support.add_task(root, task)
        config = support.eval_config(root, root / "dumps/finalpool" / task)
        (root / f"{task}.json").write_text(config)
    return root


def direct(task):
    return f"{PYTHON} main.py --eval_config {task}.json --task_dir finalpool/{task}"


def launch(checkout, *commands):
    done = earlyeval("run", "--", "sh", "-c", "\n".join([*commands, "true"]), cwd=checkout)
    assert "Traceback" not in done.stderr, done.stderr[-3000:]


def test_direct_mode(checkout, llm):
    launch(checkout, direct("hard"), direct("even"))
    assert len(llm.requests) == 3 + support.STEPS
    log = load(checkout / "dumps/finalpool/hard/traj_log.json")
    assert log["status"] == "interrupted"
    assert log["key_stats"]["earlyeval"]["verdict"] == "failure"
    assert load(checkout / "dumps/finalpool/hard/eval_res.json")["pass"] is None

    runs, ledger = saved(checkout / "dumps"), records()
    assert (runs["hard"].stopped, runs["hard"].resolved) == (True, None)
    assert [step.observation for step in runs["hard"].steps] == [
        f"added note {n}" for n in (1, 2, 3)
    ]
    assert {call.tool for step in runs["even"].steps for call in step.calls} == {"notes_add"}
    assert (ledger["hard"].flag.step, ledger["hard"].outcome) == (3, None)
    assert ledger["hard"].usage.input_tokens == log["key_stats"]["input_tokens"] > 0
    assert (ledger["even"].usage.steps, ledger["even"].outcome) == (support.STEPS, True)
    assert ledger["hard"].sweep == ledger["even"].sweep


def awkward(request):
    """Reasoning, parallel calls, bad arguments, unknown and failing tools, and `claim_done`."""
    add = "notes_add"
    return [
        reply("Both.", (add, {"text": "a"}), (add, {"text": "b"})) | {"reasoning_content": "Hm."},
        reply(None, (add, '{"text": ')),
        reply("", ("no_such_tool", {})),
        reply(None, (add, {})) | {"reasoning_content": "Only thinking."},
        reply("Finished.", ("local_claim_done", {})),
        reply("Done.") | {"reasoning_content": "All good."},
    ][turn(request)]


CONFORM = """
import asyncio, json, sys
from pathlib import Path
import main
from earlyeval_adapter.testing import conformance
from earlyeval_toolathlon.live import hook

def play(task, folder):
    config = json.loads(Path("hard.json").read_text())
    config["global_task_config"]["dump_path"] = str(folder / "finalpool" / task)
    Path("play.json").write_text(json.dumps(config))
    sys.argv = ["main.py", "--eval_config", "play.json", "--task_dir", f"finalpool/{task}"]
    asyncio.run(main.main())
    log = json.loads((folder / "finalpool" / task / "traj_log.json").read_text())
    return log["key_stats"]["agent_llm_requests"]

hook()
for check in conformance.CHECKS:
    check(play, Path("conformance", check.__name__).absolute())
"""


def test_the_real_harness_conforms_on_awkward_responses(checkout, llm):
    llm.script = awkward
    done = subprocess.run([PYTHON, "-c", CONFORM], cwd=checkout, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    [run] = saved(checkout / "conformance/live_and_saved_steps_agree/shadow/logs").values()
    assert [step.error for step in run.steps] == [False, True, True, True, False, False]
    assert run.steps[0].thought == "Hm.\nBoth."


OVERFLOW = """
import asyncio, itertools, main
from utils.api_model.model_provider import OpenAIChatCompletionsModelWithRetry as Model

ask, count = Model.raw_get_response, itertools.count(1)

async def overflow_once(*args, **kwargs):
    if next(count) == 3:
        raise ValueError("Error code: 400 - context_length_exceeded")
    return await ask(*args, **kwargs)

Model.raw_get_response = overflow_once
asyncio.run(main.main())
"""


def test_steps_and_tokens_are_counted_across_a_context_reset(checkout, llm):
    (checkout / "overflow.py").write_text(OVERFLOW)
    launch(checkout, direct("hard").replace("main.py", "overflow.py"))
    assert [turn(request) for request in llm.requests] == [0, 1, 0]
    assert len(saved(checkout / "dumps")["hard"].steps) == records()["hard"].flag.step == 3
    counted = load(checkout / "dumps/finalpool/hard/traj_log.json")["key_stats"]["input_tokens"]
    assert records()["hard"].usage.input_tokens > counted  # Toolathlon forgets the first two
