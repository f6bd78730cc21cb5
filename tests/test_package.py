import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import synthetic

ROOT = Path(__file__).parent.parent
HOSTS = {"agents", "benchmarks", "harbor", "minisweagent", "openhands", "terminal_bench", "utils"}


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_core_imports_no_adapter_and_no_host():
    imported = set()
    for path in (ROOT / "earlyeval_adapter").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                imported.add(node.module.split(".")[0])
    assert "numpy" in imported
    assert not imported & (HOSTS | {path.name for path in (ROOT / "adapters").iterdir()})


@pytest.mark.parametrize(
    "code",
    [
        "import earlyeval_adapter",
        "from earlyeval_adapter.cli import main; main(['--help'], standalone_mode=False)",
        "from earlyeval_adapter.adapter import adapters; assert len(adapters()) >= 4",
    ],
)
def test_start_up_loads_nothing_heavy(code):
    loaded = run(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)").splitlines()[-1]
    assert not set(loaded.split()) & (HOSTS | {"lightgbm", "numpy", "scipy", "sklearn"})


@pytest.mark.skipif(not os.environ.get("EARLYEVAL_TEST_INSTALL"), reason="needs a package index")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_trains_and_replays(tmp_path, source):
    uv = shutil.which("uv")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    run(uv, "venv", "--python", sys.executable, tmp_path / "env")
    run(uv, "pip", "install", "--python", tmp_path / "env", package, cwd=tmp_path)

    def earlyeval(line):
        command = tmp_path / "env/bin/earlyeval"
        return json.loads(run(command, *line.split(), "--json", cwd=tmp_path))

    synthetic.write(tmp_path / "old.jsonl", *synthetic.history())
    synthetic.write(tmp_path / "new.jsonl", synthetic.make_sweep("new", 0))
    earlyeval("train old.jsonl -o m")
    summary = earlyeval("replay new.jsonl --model m --policy dual --html page.html")["summary"]
    assert summary["steps_saved"] > 10
    assert len(earlyeval("models")["models"]) == 5
