import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from earlyeval_adapter.testing.llm import reply, turn

STEPS = 8


def take_notes(request):
    """Seven steps with a tool, and a last one without."""
    number = turn(request) + 1
    if number >= STEPS:
        return reply("Done.")
    [tool] = [t["function"]["name"] for t in request["tools"] if "notes" in t["function"]["name"]]
    return reply(f"Note {number}.", (tool, {"text": f"note {number}"}))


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
