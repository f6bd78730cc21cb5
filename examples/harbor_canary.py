"""A failure-only canary and then a sampled job, with real Harbor and the real Terminus-2.

    python examples/harbor_canary.py

It needs the `harbor` extra and tmux, but no key, network or Docker. The tasks, their history and
the language model's replies are all made up, so the figures show the mechanism and nothing more.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harbor_sandbox import OFFLINE, write_task

from earlyeval_adapter.testing import write_model
from earlyeval_adapter.testing.llm import ScriptedLLM, reply, turn

HARD = [f"hard-{n}" for n in range(12)]
EASY = [f"easy-{n}" for n in range(4)]
HARBOR = (
    "harbor run -p tasks -a terminus-2 -m openai/scripted -k 3 -n 8 -q -y "
    "-e harbor_sandbox:FolderEnvironment --ak record_terminal_session=false"
)


def script(request):
    """Works for four steps, which solves an easy task and no hard one, and then says it is done."""
    step = turn(request) + 1
    solves = step == 4 and "<easy-" in request["messages"][0]["content"]
    commands = [{"keystrokes": "touch solved\n" if solves else "ls\n", "duration": 0.01}]
    fields = {"analysis": "Hmm.", "plan": "Go on.", "commands": commands if step <= 4 else []}
    return reply(json.dumps({**fields, "task_complete": step > 4}))


def main(folder, llm):
    for task in HARD + EASY:
        write_task(folder / "tasks" / task)
    write_model(folder / "history.model", hard=HARD, easy=EASY)
    env = {
        **{name: value for name, value in os.environ.items() if not name.startswith("EARLYEVAL_")},
        **OFFLINE,
        "OPENAI_BASE_URL": llm.url,
        "EARLYEVAL_HOME": str(folder / "state"),
        "HOME": str(folder),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "PYTHONPATH": str(Path(__file__).resolve().parent),
    }

    def run(command, **options):
        print(f"\n$ {command}", flush=True)
        return subprocess.run(command.split(), cwd=folder, env=env, **options)

    for policy in ("failure-only-canary", "sampled"):
        before = len(llm.requests)
        run(
            f"earlyeval run --model history.model --policy {policy} --sweep demo -- "
            f"{HARBOR} --job-name {policy}",
            stdout=subprocess.DEVNULL,
            check=True,
        )
        trials, made = 3 * len(HARD + EASY), len(llm.requests) - before
        print(f"{made} model requests, of the {6 * trials} that every trial in full would make.")
        print(f"In full, the score would be {len(EASY) / len(HARD + EASY):.0%}.")
        if policy == "failure-only-canary":
            code = run("earlyeval report demo --check").returncode
            print(f"Exit code {code}: 0 is promote, 1 is roll back, and 3 is wait for more audits.")


if __name__ == "__main__":
    print("The model is scripted, and the tasks and their history are made up.")
    with tempfile.TemporaryDirectory() as folder, ScriptedLLM(script) as llm:
        main(Path(folder), llm)
