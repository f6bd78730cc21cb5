"""A week of nightly jobs on a private benchmark, with only the commands that the docs give."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from earlyeval_adapter.cli import main
from earlyeval_adapter.testing.llm import ScriptedLLM, reply
from tests.openhands import support

if support.release("openhands-sdk") < (1, 73):
    pytest.skip("one release of the SDK is enough", allow_module_level=True)

#: Each night's prompt, the agent's true score, and the exit code of `compare` against the last
#: night that passed. On Friday the model's provider is down.
WEEK = {
    "mon": ("Add.", 80, None),
    "tue": ("Add with care.", 80, 0),
    "wed": ("Guess.", 20, 1),
    "thu": ("Add, and be brief.", 80, 0),
    "fri": ("Add, and be very brief.", 0, 3),
    "sat": ("Add, and be very brief.", 80, 0),
    "sun": ("Add, and check.", 100, 0),
}


def earlyeval(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def answer(request):
    text = json.dumps(request["messages"][1])
    number = int(re.search(r"What is (\d+)", text)[1])
    solved = 1 if "Guess" in text else 5 if "check" in text else 4
    return reply(str(2 * number) if number % 5 < solved else "No idea")


@pytest.mark.slow
def test_a_week(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("earlyeval.toml").write_text('policy = "sampled"\nsweep = "nightly"\n')
    # A fixed salt makes the draws, which differ from night to night, the same in every test run.
    run = [sys.executable, "-m", "earlyeval_adapter", "run", "--set", "salt=1", "--"]
    script = [sys.executable, Path(__file__).with_name("nightly.py")]
    good, requests = None, 0
    for night, (prompt, true, exit_code) in WEEK.items():
        Path("prompt.txt").write_text(prompt)
        with ScriptedLLM(support.outage if night == "fri" else answer) as llm:
            subprocess.run([*run, *script, llm.url, "prompt.txt", night], check=True)
        assert earlyeval("label", f"{night}/results.csv", "--sweep", "nightly").exit_code == 0
        job = json.loads(earlyeval("report", "nightly", "--json").stdout)["sweeps"][0]
        score, counts = job["score"], job["counts"]
        assert (counts["runs"], counts["skipped"]) == (60, 60 - len(llm.requests)), night
        assert counts["errors"] == (len(llm.requests) if night == "fri" else 0), night
        assert score["headline"] == pytest.approx(true, abs=15), night
        if good:  # sixty tasks cannot rule out a loss of the default five points
            assert earlyeval("compare", good, job["id"], "--margin=25").exit_code == exit_code, (
                night
            )
        good = good if exit_code else job["id"]
        requests += len(llm.requests)
    assert len(job["jobs"]) == len(WEEK)
    assert requests < 0.6 * 60 * len(WEEK)
