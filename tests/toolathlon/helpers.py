import json
import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing import EAGER, write_model
from earlyeval_adapter.testing.llm import reply, turn

STEPS = 8


def take_notes(request):
    """Seven steps with a tool, and a last one without."""
    number = turn(request) + 1
    if number >= STEPS:
        return reply("Done.")
    [tool] = [t["function"]["name"] for t in request["tools"] if "notes" in t["function"]["name"]]
    return reply(f"Note {number}.", (tool, {"text": f"note {number}"}))


def settle(monkeypatch, folder):
    """Settings under which the task `hard` stops at step 3, and `even` is never flagged."""
    model = write_model(folder / "model", easy=["easy"], hard=["hard", "harder"], even=["even"])
    monkeypatch.setenv("EARLYEVAL_MODEL", str(model))
    monkeypatch.setenv("EARLYEVAL_POLICY", "failure-only")
    monkeypatch.setenv("EARLYEVAL_SET", " ".join(EAGER))


def earlyeval(*arguments, cwd, code=0):
    command = [sys.executable, "-m", "earlyeval_adapter", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == code, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def records():
    ledger = Ledger(Home().ledger)
    found = {run.run: run for sweep in ledger.sweeps() for run in ledger.runs(sweep.id)}
    ledger.close()
    return found


def saved(folder):
    [sweep] = read_sweeps([folder], lambda run: run)
    return {run.task: run for _, run in sweep.runs}


def load(path):
    return json.loads(path.read_text())


def container_python(folder, *kept):
    """A shell command for a Python with the harness's packages, but neither our package nor any
    variable other than those that are `kept`."""
    packages = folder / "site-packages"
    packages.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "earlyeval" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    variables = [f"{name}={os.environ[name]}" for name in ("PATH", *kept)]
    words = ["env", "-i", *variables, f"PYTHONPATH={packages}", sys.executable, "-S"]
    probe = subprocess.run([*words, "-c", "import earlyeval_adapter"], cwd=folder, stderr=-1)
    assert b"ModuleNotFoundError" in probe.stderr
    return shlex.join(words)
