"""Checkouts with tasks of our own. Only the scripted model can be reached from them: a single-turn
task never asks the simulated user."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from earlyeval_adapter.testing.llm import reply, turn

STEPS = 8
HERE = Path(__file__).parent
SOURCE = os.environ.get("EARLYEVAL_TEST_TOOLATHLON")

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


def task_of(request):
    return re.search(r"Take notes on ([\w-]+)", json.dumps(request["messages"]))[1]


def take_notes(request):
    """Seven steps with a tool, and a last one without. The task `wrong` takes the wrong notes."""
    number = turn(request) + 1
    if number >= STEPS:
        return reply("Done.")
    [tool] = [t["function"]["name"] for t in request["tools"] if "notes" in t["function"]["name"]]
    text = "nothing" if task_of(request).startswith("wrong") else f"note {number}"
    return reply(f"Note {number}.", (tool, {"text": text}))


def standin_checkout(root):
    shutil.copytree(HERE / "standin", root)
    write(root, {"configs/global_configs.py": "global_configs = {}"})
    write(root, {"config.json": '{"agent": {"model": {}}}'})
    return _with_programs(root)


def real_checkout(root):
    for name in ("utils", "scripts"):
        shutil.copytree(Path(SOURCE, name), root / name)
    for name in ("main.py", "run_parallel.py", ".gitignore"):
        shutil.copy(Path(SOURCE, name), root)
    server = {"command": sys.executable, "args": ["-c", MCP_SERVER], "cwd": "${agent_workspace}"}
    files = {
        "configs/global_configs.py": Path(SOURCE, "configs/global_configs_example.py").read_text(),
        "configs/token_key_session.py": "import addict\nall_token_key_session = addict.Dict()\n",
        "configs/gcp-oauth.keys.json": "{}",
        "configs/google_credentials.json": "{}",
        "configs/mcp_servers/notes.yaml": json.dumps(
            {"name": "notes", "params": server, "client_session_timeout_seconds": 300}
        ),
        "scripts/config.json": eval_config(root, "/workspace/dumps"),
    }
    write(root, files)
    return _with_programs(root)


def eval_config(root, dump_path):
    config = json.loads((root / "scripts/formal_run_v0.json").read_text())
    config["global_task_config"]["dump_path"] = str(dump_path)
    for role in ("agent", "user"):
        config[role]["model"] = {"short_name": "scripted", "provider": "unified"}
    return json.dumps(config)


def add_task(root, task):
    needs = {"needed_mcp_servers": ["notes"], "needed_local_tools": ["claim_done"]}
    files = {
        "task_config.json": json.dumps(needs),
        "docs/task.md": f"Take notes on {task}.",
        "docs/agent_system_prompt.md": "Work in !!<<<<||||workspace_dir||||>>>>!!.",
        "docs/user_system_prompt.md": "You are the user.",
        "initial_workspace/notes.txt": "",
        "evaluation/main.py": VERIFIER,
    }
    write(root / "tasks/finalpool" / task, files)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def _with_programs(root):
    """`bin` is for the host. `bin/contained` has a Python without our package or its variables."""
    packages = root.parent / "site-packages"
    packages.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "earlyeval" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    kept = " ".join(
        f'{name}="${name}"'
        for name in ("PATH", "HOME", "TOOLATHLON_OPENAI_BASE_URL", "TOOLATHLON_OPENAI_API_KEY")
    )
    # The real `uv run` would install all of Toolathlon's packages.
    uv = '#!/bin/sh\nshift\n[ "$1" != python ] || shift\nexec {} "$@"\n'
    python = f"env -i {kept} OPENAI_AGENTS_DISABLE_TRACING=1 PYTHONPATH={packages} {sys.executable}"
    programs = {
        "uv": uv.format(sys.executable),
        "docker": (HERE / "docker").read_text(),
        "contained/python": f'#!/bin/sh\nexec {python} -S "$@"\n',
        "contained/uv": uv.format("python"),
        "contained/kind": "#!/bin/sh\n",
        "contained/docker": "#!/bin/sh\n",
    }
    write(root / "bin", programs)
    for name in programs:
        (root / "bin" / name).chmod(0o755)
    probe = [root / "bin/contained/python", "-c", "import earlyeval_adapter"]
    assert b"ModuleNotFoundError" in subprocess.run(probe, cwd=root, capture_output=True).stderr
    return root


def place(checkout):
    subprocess.run([sys.executable, "-m", "earlyeval_toolathlon"], cwd=checkout, check=True)
