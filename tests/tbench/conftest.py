import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from earlyeval_adapter.testing.llm import ScriptedLLM
from tests.tbench.rig import Rig


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HARBOR_TELEMETRY", "0")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")


@pytest.fixture(scope="module")
def new_rig(tmp_path_factory):
    assert shutil.which("tmux"), "Terminus needs tmux"
    with ExitStack() as stack:
        # Not under pytest's folder: the path of tmux's socket must be short.
        boxes = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))

        def new(script, latency=0):
            llm = stack.enter_context(ScriptedLLM(script, latency=latency))
            return Rig(tmp_path_factory.mktemp("rig"), llm, boxes)

        yield new
        for socket in boxes.glob("*/tmux-*/default"):  # left by a job that was killed
            subprocess.run(["tmux", "-S", socket, "kill-server"], capture_output=True, check=False)
