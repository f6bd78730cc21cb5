import pytest
from click.testing import CliRunner

from earlyeval_adapter.cli import main
from earlyeval_adapter.testing import write_model


@pytest.fixture
def cli(monkeypatch):
    """Run a command in this process. It must succeed, or exit 2 with one last line of ours."""
    monkeypatch.setenv("EARLYEVAL_JOBS", "1")

    def call(*words):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        if result.exit_code:
            errors = [line for line in result.stderr.splitlines() if not line.startswith("Skipped")]
            assert (result.exit_code, len(errors)) == (2, 1), result.output
            assert errors[0].startswith("earlyeval: ")
        return result

    return call


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    easy, hard = ([f"{kind}-{n}" for n in range(60)] for kind in ("easy", "hard"))
    path = tmp_path_factory.mktemp("model") / "m.model"
    return write_model(path, easy=easy, hard=hard, even=["task-1"])
