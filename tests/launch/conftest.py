import os
import subprocess
import sys
from pathlib import Path

import pytest

from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.testing import EAGER, write_model

HOST = Path(__file__).parent / "host"


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    easy, hard, even = ([f"{kind}-{n}" for n in range(60)] for kind in ("easy", "hard", "even"))
    return write_model(
        tmp_path_factory.mktemp("model") / "m.model", easy=easy, hard=hard, even=even
    )


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Installs the toy host and its adapter for child processes, and works in an empty folder."""
    info = tmp_path / "site" / "toy-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[earlyeval.adapters]\ntoy = toy_adapter:adapter\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(HOST), str(info.parent)]))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def earlyeval(toy):
    def call(*words, background=False, **options):
        command = [sys.executable, "-m", "earlyeval_adapter", *map(str, words)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        if background:
            return subprocess.Popen(command, **options)
        return subprocess.run(command, timeout=180, **options)

    return call


@pytest.fixture
def launch(earlyeval, model):
    """Run a Python script, or a command, under a policy that stops hard-* tasks at step 3."""

    def call(script, *flags, **options):
        if isinstance(script, str):
            path = Path(f"script{len(list(Path().glob('script*.py')))}.py")
            path.write_text(script)
            script = [sys.executable, path]
        settings = (word for setting in EAGER for word in ("--set", setting))
        run = ["run", "--model", os.path.relpath(model), "--policy", "failure-only", *settings]
        return earlyeval(*run, *flags, "--", *script, **options)

    return call


@pytest.fixture
def ledger(home):
    ledger = Ledger(Home(home))
    yield ledger
    ledger.close()


@pytest.fixture
def runs(ledger):
    """Every run that counts, by name."""
    return lambda: {run.run: run for sweep in ledger.sweeps() for run in ledger.runs(sweep.id)}
