import os

import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.testing import EAGER, SKIP_ALL, write_model
from tests.openhands.support import EASY, EVEN, HARD, OFFLINE

os.environ.update(OFFLINE)  # before any test imports a host


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "test.model"
    return write_model(path, easy=EASY, hard=HARD, even=EVEN)


@pytest.fixture
def monitor(model):
    return Monitor(model, "dual", settings=EAGER)


@pytest.fixture
def skipping(model):
    return Monitor(model, "dual", settings=SKIP_ALL)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """OpenHands reads skills from the home folder, and the benchmarks write git settings there."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.fixture
def launch(model, monkeypatch):
    """Sets what `earlyeval run` would, for hooks that a test installs in its own process."""

    def launch(policy="dual", settings=EAGER, **more):
        values = {"model": model, "policy": policy, "set": " ".join(settings), **more}
        for name, value in values.items():
            monkeypatch.setenv(f"EARLYEVAL_{name.upper()}", str(value))
        launched.cache_clear()
        return launched()

    yield launch
    launched.cache_clear()
