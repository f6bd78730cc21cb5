"""A week of nightly Harbor jobs under a changing prompt, with only the manual's commands."""

import json
import re

import pytest

from earlyeval_adapter.testing.llm import reply
from tests.tbench.rig import PLAIN, task_in

pytest.importorskip("harbor")
pytestmark = pytest.mark.slow

TASKS, ATTEMPTS = 20, 3
#: The night, how many of the tasks its prompt solves, and what `compare` says against the last
#: night that passed.
WEEK = [
    ("mon", 12, None),
    ("tue", 12, ("not worse", 0)),
    ("wed", 19, ("better", 0)),
    ("thu", 7, ("worse", 1)),
    ("fri", 19, ("not worse", 0)),
    ("sat", 19, ("undecided", 3)),  # the provider is down
    ("sun", 19, ("not worse", 0)),
]


def script(request):
    night, solved = re.search(r"On (\w+), solve (\d+)", str(request["messages"])).groups()
    if night == "sat":
        return reply("outage")
    return reply("touch solved" if int(task_in(request)[-2:]) < int(solved) else "true")


def test_each_night_has_its_own_score_and_exit_code(new_rig):
    rig = new_rig(script)
    rig.tasks(*(f"task-{number:02}" for number in range(TASKS)))
    # A salt and one trial at a time make the draws the same in each run of this test.
    launcher = ["earlyeval", "run", "--policy", "sampled", "--set", "salt=1", "--sweep", "nightly"]
    job = [*PLAIN, "-k", ATTEMPTS, "-n", 1, "--extra-instruction-path", "prompt.md"]
    # The margin is wide because 20 tasks are few.
    good, scores = "", []
    for night, solved, expected in WEEK:
        (rig.folder / "prompt.md").write_text(f"On {night}, solve {solved}.")
        starts = len(rig.starts())

        output = rig.run(*launcher, "--", *rig.harbor(*job, "--job-name", night))

        report = json.loads((rig.folder / "jobs" / night / "earlyeval-score.json").read_text())
        scores.append(report["score"])
        counts, score = report["counts"], report["score"]
        assert counts["runs"] == TASKS * ATTEMPTS
        assert len(rig.starts()) - starts == counts["runs"] - counts["skipped"] < 45
        if night == "sat":
            assert counts["errors"] == counts["runs"] - counts["skipped"]
            assert "No score" in output
        else:
            assert score["headline"] == pytest.approx(100 * solved / TASKS, abs=10)
            assert f"Score: {score['headline']:.1f}%" in output
        if expected:
            decision, code = expected
            compare = ["earlyeval", "compare", good, f"jobs/{night}", "--margin", 25, "--json"]
            assert json.loads(rig.run(*compare, code=code))["decision"] == decision
        if not expected or expected[1] == 0:
            good = f"jobs/{night}"
    assert [job["score"] for job in rig.report("nightly")["jobs"]] == scores
    assert len(rig.llm.requests) == len(rig.starts())
