"""The unmodified harness, with a scripted model and a real MCP server, under `earlyeval run`.

No container is started. What Toolathlon would run in one is run as a plain process.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from earlyeval_adapter.testing import conformance
from earlyeval_adapter.testing.llm import ScriptedLLM, reply, turn
from tests.support import earlyeval, load, records, saved, settle
from tests.toolathlon import support

SOURCE = os.environ.get("EARLYEVAL_TEST_TOOLATHLON")
if not SOURCE:
    pytest.skip("EARLYEVAL_TEST_TOOLATHLON is not set", allow_module_level=True)
pytest.importorskip("agents")

PYTHON = sys.executable
MCP_SERVER = '''
from mcp.server.fastmcp import FastMCP

server = FastMCP("notes")

@server.tool()
def add(text: str) -> str:
    """Add a note."""
    with open("notes.txt", "a") as file:
        print(text, file=file)
    return f"added {text}"

server.run()
'''
VERIFIER = """
import sys
workspace = sys.argv[sys.argv.index("--agent_workspace") + 1]
sys.exit("note 7" not in open(workspace + "/notes.txt").read())
"""


@pytest.fixture
def llm(monkeypatch):
    with ScriptedLLM(support.take_notes) as llm:
        monkeypatch.setenv("TOOLATHLON_OPENAI_BASE_URL", llm.url)
        monkeypatch.setenv("TOOLATHLON_OPENAI_API_KEY", "none")
        yield llm


@pytest.fixture
def checkout(tmp_path, monkeypatch, llm):
    """A copy of the harness with tasks of our own. Only the scripted model can be reached from it:
    a single-turn task never asks the simulated user."""
    root = tmp_path / "Toolathlon"
    for name in ("utils", "scripts"):
        shutil.copytree(Path(SOURCE, name), root / name)
    for name in ("main.py", "run_parallel.py", ".gitignore"):
        shutil.copy(Path(SOURCE, name), root)
    server = {"command": PYTHON, "args": ["-c", MCP_SERVER], "cwd": "${agent_workspace}"}
    files = {
        "configs/global_configs.py": Path(SOURCE, "configs/global_configs_example.py").read_text(),
        "configs/token_key_session.py": "import addict\nall_token_key_session = addict.Dict()\n",
        "configs/mcp_servers/notes.yaml": json.dumps(
            {"name": "notes", "params": server, "client_session_timeout_seconds": 300}
        ),
        # The harness starts its verifiers with `uv run -m`, which would install all its packages.
        "bin/uv": f'#!/bin/sh\nshift\nexec {PYTHON} "$@"\n',
    }
    for task in ("hard", "even"):
        needs = {"needed_mcp_servers": ["notes"], "needed_local_tools": ["claim_done"]}
        files |= {
            f"tasks/finalpool/{task}/{name}": text
            for name, text in {
                "task_config.json": json.dumps(needs),
                "docs/task.md": "Take notes.",
                "docs/agent_system_prompt.md": "Work in !!<<<<||||workspace_dir||||>>>>!!.",
                "docs/user_system_prompt.md": "You are the user.",
                "initial_workspace/notes.txt": "",
                "evaluation/main.py": VERIFIER,
            }.items()
        }
        config = load(root / "scripts/formal_run_v0.json")
        config["global_task_config"]["dump_path"] = str(root / "dumps/finalpool" / task)
        for role in ("agent", "user"):
            config[role]["model"] = {"short_name": "scripted", "provider": "unified"}
        files[f"{task}.json"] = json.dumps(config)
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "bin/uv").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    settle(monkeypatch, tmp_path)
    return root


def direct(task):
    return f"{PYTHON} main.py --eval_config {task}.json --task_dir finalpool/{task}"


def prepare(python, task):
    module = "scripts.decoupled.container_preprocess"
    arguments = f"--eval_config {task}.json --task_dir finalpool/{task} --bundle_file {task}.bundle"
    return f"{python} -m {module} {arguments}"


def evaluate(python, task):
    module = "scripts.decoupled.container_eval"
    arguments = f"--bundle_file {task}.bundle --require_resolved_task_config --agent_exit_code $?"
    return f"{python} -m {module} {arguments}"


def launch(checkout, *commands):
    done = earlyeval("run", "--", "sh", "-c", "\n".join([*commands, "true"]), cwd=checkout)
    assert "Traceback" not in done.stderr, done.stderr[-3000:]


def to_run_again(checkout):
    """What a resumed sweep would do, by the harness's own filter."""
    tasks = ["finalpool/hard", "finalpool/even"]
    code = (
        "import json, sys, run_parallel\n"
        # Had it imported the agent, the launcher's settings would not reach the shells it starts.
        "assert 'utils.roles.task_agent' not in sys.modules\n"
        f"print(json.dumps(run_parallel.filter_tasks_with_existing_results({tasks}, 'dumps')[0]))"
    )
    printed = subprocess.check_output([PYTHON, "-c", code], cwd=checkout, text=True)
    return json.loads(printed.splitlines()[-1])


def assert_one_stopped_and_one_passed(checkout, llm):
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
    assert to_run_again(checkout) == []


def test_direct_mode_and_reopening(checkout, llm):
    launch(checkout, direct("hard"), direct("even"))
    assert_one_stopped_and_one_passed(checkout, llm)

    earlyeval("reopen", "dumps", cwd=checkout)
    assert to_run_again(checkout) == ["finalpool/hard"]
    launch(checkout, direct("hard"))
    assert records()["hard"].outcome is True
    assert saved(checkout / "dumps")["hard"].resolved is True


def test_phased_mode_without_our_package(checkout, llm, tmp_path, monkeypatch):
    git = ["git", "-C", checkout, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    subprocess.run([PYTHON, "-m", "earlyeval_toolathlon"], cwd=checkout, check=True)
    assert subprocess.check_output([*git, "status", "--porcelain"]) == b""

    kept = ("TOOLATHLON_OPENAI_BASE_URL", "TOOLATHLON_OPENAI_API_KEY")
    python = support.container_python(tmp_path, *kept, "OPENAI_AGENTS_DISABLE_TRACING")
    monkeypatch.setenv("EARLYEVAL_TOOLATHLON_DUMPS", str(checkout / "dumps"))
    commands = []
    for task in ("hard", "even"):
        agent = f"{python} -m scripts.containerized.container_agent --bundle_file {task}.copy"
        commands += [prepare(python, task), f"cp {task}.bundle {task}.copy", agent]
        commands += [evaluate(python, task)]
    launch(checkout, *commands)
    assert_one_stopped_and_one_passed(checkout, llm)


def test_decoupled_mode(checkout, llm):
    gateways, commands = [], []
    try:
        for task in ("hard", "even"):
            subprocess.run(prepare(PYTHON, task), shell=True, cwd=checkout, check=True)
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            gateway = [PYTHON, "-m", "scripts.decoupled.container_tool_gateway"]
            gateway += ["--bundle_file", f"{task}.bundle", "--host", "127.0.0.1", f"--port={port}"]
            gateways.append(subprocess.Popen(gateway, cwd=checkout))
            wait_for(port, gateways[-1])
            loop = f"{PYTHON} -m scripts.decoupled.host_agent_loop --bundle_file {task}.bundle"
            # The verifier's container has none of the launcher's variables.
            commands += [f"{loop} --gateway_url http://127.0.0.1:{port}/sse"]
            commands += [evaluate(f"env -u PYTHONPATH {PYTHON}", task)]
        launch(checkout, *commands)
    finally:
        for gateway in gateways:
            gateway.kill()  # it would wait a minute for its clients
            gateway.wait()
    assert llm.requests[0]["tools"][0]["function"]["name"].startswith("gw_")
    assert_one_stopped_and_one_passed(checkout, llm)


def wait_for(port, process):
    while process.poll() is None:
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    pytest.fail("the gateway ended")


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
    shutil.copytree(
        checkout / "tasks/finalpool/hard", checkout / "tasks/finalpool" / conformance.TASK
    )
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
