import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch.conftest import HOST
from tests.launch.host.toy_host import rows

GRADER = shlex.join([sys.executable, str(HOST / "toy_grader.py")]) + " {} --run-id one"
HANGING = "sh -c 'sleep 500 & echo $! > pid; wait' {}"
WAIT = """
import os, time
from earlyeval_adapter.live.monitor import launched
def wait(condition):
    deadline = time.time() + 120
    while not condition():
        assert time.time() < deadline
        time.sleep(0.05)
def graded():
    return len(launched().ledger.records("json_extract(record, '$.outcome') IS NOT NULL"))
"""


def sweep(*tasks):
    return f"import toy_host; toy_host.sweep('out', {tasks!r})\n"


def batches():
    return list(map(json.loads, Path("batches.jsonl").read_text().splitlines()))


def running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split()[2] != "Z"


def test_outcomes_end_the_warm_up_while_the_command_runs(launch, runs):
    hostile = "x; touch hacked $(touch hacked) '\"{}"
    script = WAIT + sweep("hard-0", hostile) + "wait(lambda: graded() == 2)\n"
    done = launch(script + sweep("hard-1", "pass-0"), "--grade", GRADER, "--set", "warmup=2")
    assert [row["steps"] for row in rows("out")] == [6, 6, 3, 6]
    outcomes = {name: run.outcome for name, run in runs().items()}
    assert outcomes == {"hard-0": False, hostile: False, "hard-1": None, "pass-0": True}
    assert [task for batch in batches() for task in batch["tasks"]] == ["hard-0", hostile, "pass-0"]
    assert not any(batch["hooked"] for batch in batches())
    assert "Score: 25.0%" in done.stderr
    assert "nothing is grading" not in done.stderr
    assert done.stdout == ""
    assert not [*Path().glob("hacked"), *Path().glob("earlyeval-grade-*")]


def test_with_no_grader_it_says_what_to_add(launch):
    assert "--grade" in launch(sweep("hard-0"), "--set", "warmup=2").stderr


@pytest.mark.parametrize(
    ("grader", "message"),
    [
        ("sh -c 'echo no key; exit 3' {}", "exited with code 3"),
        ("true {}", "left no report"),
        ("""sh -c 'echo { > "$0.report.json"' {}""", "not valid JSON"),
    ],
    ids=["fails", "silent", "cut off"],
)
def test_a_failing_grader_harms_no_run_and_is_reported(launch, runs, grader, message):
    done = launch(sweep("even-0"), "--grade", grader, "--json")
    assert (done.returncode, runs()["even-0"].outcome) == (0, None)
    failure = json.loads(done.stdout)["grader"]["failures"][-1]
    assert message in failure
    assert failure in done.stderr.splitlines()[-1]
    assert Path(re.search(r"output is in (.*)", failure)[1]).exists()


def test_a_graders_errors_are_errors_until_it_grades_them(launch, runs):
    done = launch(sweep("pass-0", "even-0"), "--grade", GRADER + " --no-docker")
    assert [(run.outcome, run.error) for run in runs().values()] == [(False, True)] * 2
    assert "2 lost to errors" in done.stderr
    launch(sweep("pass-0", "even-0", "even-1"), "--grade", GRADER)
    assert [(run.outcome, run.error) for run in runs().values()][:2] == [
        (True, False),
        (False, False),
    ]


def test_a_host_with_no_rows_is_refused_before_its_first_run(launch):
    script = "from earlyeval_adapter import Monitor; Monitor().sweep(); open('paid', 'w')"
    assert "--grade cannot be used" in launch(script, "--grade", GRADER).stderr
    assert not Path("paid").exists()


def test_a_hung_grader_is_ended_with_all_that_it_started(launch):
    done = launch(sweep("even-0"), "--grade", HANGING, "--grade-timeout", "1")
    assert done.returncode == 0
    assert "did not finish in 1 s" in done.stderr
    assert not running(Path("pid").read_text().strip())


@pytest.mark.slow
def test_by_default_a_hung_grader_is_not_awaited_for_long(toy, model):
    impatient = (
        "from earlyeval_adapter.launch import grading; grading.PATIENCE_SECONDS = 1\n"
        "from earlyeval_adapter.cli import main; main()"
    )
    run = ["run", "--model", model, "--grade", HANGING, "--", sys.executable, "-c", sweep("even-0")]
    command = [sys.executable, "-c", impatient, *run]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0
    assert "--grade-timeout gives it longer" in done.stderr


@pytest.mark.slow
def test_a_signal_ends_the_wait_for_the_grader(launch):
    script = WAIT + sweep("even-0") + "wait(lambda: os.path.exists('pid'))"
    process = launch(script, "--grade", HANGING, background=True)
    assert "waiting for the grader" in process.stderr.readline()
    process.terminate()
    assert "out (job" in process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert not running(Path("pid").read_text().strip())


@pytest.mark.slow
def test_a_resume_grades_what_was_left_but_no_other_sweep(launch, runs):
    launch(sweep("pass-0") + "toy_host.sweep('other', ['pass-9'])")
    launch(sweep("pass-0", "pass-1"), "--grade", GRADER)
    outcomes = {name: run.outcome for name, run in runs().items()}
    assert outcomes == {"pass-0": True, "pass-1": True, "pass-9": None}
