import logging
import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own ledger and no settings, and a fault of ours fails it."""
    kept = ("EARLYEVAL_CORPUS", "EARLYEVAL_TEST_")
    for name in [n for n in os.environ if n.startswith("EARLYEVAL_") and not n.startswith(kept)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("EARLYEVAL_HOME", str(tmp_path / "earlyeval-home"))
    monkeypatch.setenv("EARLYEVAL_STRICT", "1")
    return tmp_path / "earlyeval-home"


@pytest.fixture
def caplog(caplog, monkeypatch):
    """Our logger passes nothing up to the root, where older releases of pytest listen."""
    monkeypatch.setattr(logging.getLogger("earlyeval"), "handlers", [caplog.handler])
    return caplog


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("EARLYEVAL_CORPUS"):
        pytest.skip("EARLYEVAL_CORPUS is not set")
    return Path(os.environ["EARLYEVAL_CORPUS"])


@pytest.fixture(scope="session")
def synthetic_model(tmp_path_factory):
    """The default recipe, trained on `tests.synthetic`, saved and loaded again."""
    from earlyeval_adapter.models.file import load_model, save_model
    from tests import synthetic

    path = tmp_path_factory.mktemp("model") / "synthetic.model"
    save_model(synthetic.train(synthetic.history()), path)
    return load_model(path)
