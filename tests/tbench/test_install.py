"""What the manual tells a user to type."""

import os
import re
import subprocess
import sys

import pytest

from tests.tbench.rig import ROOT, SANDBOX, STOPPED, TERMINUS, script

pytest.importorskip("harbor")
pytestmark = pytest.mark.slow


@pytest.mark.skipif("EARLYEVAL_TEST_UV_TOOL" not in os.environ, reason="installs Harbor afresh")
def test_harbor_as_a_uv_tool(new_rig, tmp_path):
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    install = ["uv", "tool", "install", "harbor", "--python", sys.executable]
    ours = ["--with", ROOT, "--with-executables-from", "earlyeval-adapter"]
    pins = ["--constraints", ROOT / "constraints/harbor.txt"]
    subprocess.run([*install, *ours, *pins], env=os.environ | places, check=True)
    rig = new_rig(script)
    rig.tasks("hard")
    rig.train(hard=["hard"])
    # Only the sandbox comes from the checkout.
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    rig.env |= {"PATH": f"{tmp_path}/bin{os.pathsep}{os.defpath}", "PYTHONPATH": str(tmp_path)}

    rig.run(*rig.launcher(), *rig.harbor(*SANDBOX, *TERMINUS, *rig.plugin()))

    assert [record.stopped for record in rig.records()] == [True]
    assert len(rig.llm.requests) == STOPPED


def test_the_example():
    example = [sys.executable, ROOT / "examples/harbor_canary.py"]
    output = subprocess.run(example, capture_output=True, text=True, check=True).stdout
    canary, sampled = map(int, re.findall(r"(\d+) model requests, of the 288", output))
    assert 288 / 4 < sampled < 288 * 3 / 4 < canary <= 288
    assert "Exit code 3" in output
