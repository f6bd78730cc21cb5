"""For the tests of hosts that run under the launcher."""

import json
import subprocess
import sys
import time

from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing import EAGER, write_model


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
    ledger = Ledger(Home())
    found = {run.run: run for sweep in ledger.sweeps() for run in ledger.runs(sweep.id)}
    ledger.close()
    return found


def saved(folder):
    [sweep] = read_sweeps([folder], lambda run: run)
    return {run.task: run for _, run in sweep.runs}


def load(path):
    return json.loads(path.read_text())


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
