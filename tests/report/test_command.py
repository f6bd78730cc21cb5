import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from earlyeval_adapter import Call, Monitor, Step
from earlyeval_adapter.cli import main
from earlyeval_adapter.ledger.home import Fault, Home
from earlyeval_adapter.report.sweep import read_report
from earlyeval_adapter.report.words import launch_lines
from earlyeval_adapter.testing import EAGER, write_model
from tests.report.pages import HOSTILE, SHOWN, Page
from tests.report.records import SWEEP, audits, on_same_tasks, runs, save, stops


def report(*arguments, code=0):
    result = CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_a_live_sweep_from_start_to_report(tmp_path):
    tasks = [f"task-{number}" for number in range(40)]
    model = write_model(tmp_path / "model", hard=tasks, easy=[f"easy-{n}" for n in range(40)])
    sweep = Monitor(model, "failure-only", settings=[*EAGER, "enforce=0.5"]).sweep("nightly")
    step = Step(calls=[Call("bash", {"command": "ls"})], observation="a")
    stopped = 0
    for task in [*tasks, "brand-new"]:
        watch = sweep.watch(task)
        stopped += any(watch.feed(step).stop for _ in range(8))
        watch.grade(task == "brand-new")

    [found] = json.loads(report("nightly", "--json"))["sweeps"]
    counts = found["counts"]
    assert (counts["runs"], counts["stopped"], counts["unknown_tasks"]) == (41, stopped, 1)
    assert found["gate"]["directions"][0]["audits"] == counts["audits"] >= 10
    assert found["savings"]["steps"]["saved"] == pytest.approx(5 * stopped, rel=0.3)
    assert found["score"]["headline"] == pytest.approx(100 / 41)


def test_it_says_which_score_to_use_and_what_went_wrong(home):
    proven = stops(1, partial=True, task="lucky")
    missed = audits(1, True, task="underrated")
    hasty = stops(30, "success", partial=False)
    save(home, runs(40, True) + hasty + proven + missed + audits(28, False))
    text = report()
    assert "Use 71.0% and not the host's own score, 42.0%" in text
    assert "(an estimate)" in text
    wrong, rest = text.split("Wrong flags")[1].split("Stops proven wrong")
    assert all(part in wrong for part in ("underrated", "2.0% risk", "repeats -0.80"))
    assert "lucky" in rest


@pytest.mark.parametrize(
    ("records", "code", "words"),
    [
        (audits(70, False), 0, "Promote"),
        (audits(3, True), 1, "Roll back"),
        (audits(20, False), 3, "at least 49 more audited runs"),
    ],
)
def test_check_exits_with_its_decision_and_states_its_scope(home, records, code, words):
    save(home, records)
    text = report("--check", "--direction", "failure", code=code)
    assert words in text
    assert f"terminus on these {len(records)} tasks" in text
    assert json.loads(report("--check", "--direction", "failure", "--json", code=code))["decision"]
    assert words in report("--direction", "failure")


def test_a_shadow_says_when_one_direction_is_ready(home):
    save(home, audits(80, False, chance=1))
    assert "A failure-only policy can go ahead" in report("--check", code=3)


def test_what_limits_a_sweep_is_counted_and_shown(home):
    odd = runs(2, True, task_status="unseen") + runs(1, True, task_status="changed", empty_steps=4)
    save(home, odd + audits(6, None, launch="mine") + runs(3, ended=False))
    for scope in ({"sweep": "abc"}, {"launch": "mine"}, {"sweep": "other"}, {}):
        Home().count(Fault(where="step", error="KeyError", **scope))
    Home().set_disabled(True)
    text = report()
    for expected in (
        "6 with no outcome, 3 running or lost",
        "No score yet",
        "breaker is blind: it has no outcome for 6 of 6 audits",
        "Still warming up",
        "not seen 2 tasks",
        "checksum of 1 task",
        "4 steps arrived empty",
        "step: KeyError (2)",
        "Stopping is disabled",
    ):
        assert expected in text


def test_the_latest_job_is_not_lost_among_those_that_a_name_joins(home, tmp_path):
    earlier = runs(30, True, job="a", folder="/jobs/monday", launch="mine")
    latest = runs(2, True, job="b", folder="/jobs/tuesday") + runs(
        8, False, job="b", folder="/jobs/tuesday"
    )
    save(home, earlier + latest)
    text = report("--html", tmp_path / "page.html")
    assert "Score over 2 jobs: 80.0%" in text
    assert "Score of /jobs/tuesday alone: 20.0%" in text
    assert "/jobs/monday" in (tmp_path / "page.html").read_text()
    [found] = json.loads(report("--json"))["sweeps"]
    assert [job["score"]["headline"] for job in found["jobs"]] == [100, 20]
    lines = launch_lines(read_report(Home(), SWEEP), "mine")
    assert "  Score of /jobs/monday alone: 100.0%." in lines


@pytest.mark.parametrize("rest", [stops(10), stops(9, partial=False) + runs(1)])
def test_no_figure_is_quoted_for_a_host_whose_marks_are_missing(home, rest):
    save(home, runs(10, True) + rest)
    assert "Use 50.0% and not the host's own score, which" in report()


def test_a_few_ungraded_runs_show_in_the_headline(home):
    save(home, runs(10, True) + runs(8, False) + runs(2))
    assert "Score: 50.0%, or up to 60.0% with every run graded." in report()


def test_a_tripped_breaker_says_why(home):
    save(home, audits(3, True), tripped="3 of 3 audited failure flags were wrong")
    assert "tripped, so this sweep stops no more runs: 3 of 3" in report("--check", code=1)


def test_the_latest_is_reported_and_the_rest_listed(home):
    save(home, runs(3, True), id="1", name="job", agent="model-a", opened=1)
    save(home, runs(4, True), id="2", name="job", agent="model-b", opened=2)
    save(home, runs(5, True), id="3", name="later", opened=3)

    def ids(*names):
        found = json.loads(report(*names, "--json"))
        return [[sweep["id"] for sweep in found[key]] for key in ("sweeps", "others")]

    assert ids() == [["3"], ["2", "1"]]
    assert ids("job") == [["2"], ["1"]]
    assert ids("1") == [["1"], []]
    assert "model-a" in report().split("Other sweeps")[1]


def test_two_sweeps_are_compared(home, tmp_path):
    save(home, on_same_tasks(runs(40, True) + stops(20, chance=0) + runs(40, False)), name="old")
    save(home, on_same_tasks(runs(60, True) + runs(40, False)), id="2", name="new")
    text = report("old", "new", "--html", tmp_path / "page.html")
    for shown in (text, Page(tmp_path / "page.html").text):
        assert "new scores +20.0 points against old" in shown
        assert "task-59" in shown.split("Runs to finish")[1]
    [found] = json.loads(report("old", "new", "--json"))["comparisons"]
    assert (found["result"], len(found["finish"])) == ("undecided", 20)


def test_nothing_to_report_is_bad_input(home):
    assert "no sweep has run yet" in report(code=2)
    assert not home.exists()
    save(home, [])
    assert "no sweep is named 'nigth'" in report("nigth", code=2)
    assert "would be overwritten" in report("--html", home / "ledger.sqlite", code=2)


@pytest.mark.parametrize(
    "records",
    [
        [],
        runs(3, ended=False),
        runs(3),
        runs(3, True, steps=0),
        stops(3, chance=0, remaining=1),
        audits(3, None, ended=False),
        audits(3, True, chance=1),
        stops(9, chance=0.1) + audits(4, True, chance=0.1),
    ],
)
def test_every_state_of_a_sweep_can_be_shown(home, tmp_path, records):
    save(home, records)
    assert "night" in report("--html", tmp_path / "page.html")
    assert "None" not in Page(tmp_path / "page.html").text
    assert json.loads(report("--json"))["sweeps"][0]["counts"]["runs"] == len(records)


def test_hostile_text_stays_text(home, tmp_path):
    name = HOSTILE.removesuffix("\udc80")  # SQLite takes none in a column
    save(home, runs(1, True), id="0", name=HOSTILE)
    records = audits(1, True, task=name, run=name) + stops(1, task=name, partial=True)
    save(home, records, name=HOSTILE, agent=HOSTILE, opened=1)
    text = report("--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.inert
    for shown in (text, page.text):
        assert SHOWN in shown
        assert shown.count(SHOWN.removesuffix(r"\udc80")) >= 6
        assert not {"\x1b", "\u202e"} & set(shown)


def test_it_loads_no_model_library(home, tmp_path):
    save(home, runs(9, True) + stops(9) + audits(2, False))
    code = (
        "import sys; from earlyeval_adapter.cli import main;"
        "main(['report', '--html', 'page.html'], standalone_mode=False);"
        "sys.exit(bool({'lightgbm', 'sklearn', 'scipy.stats'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, capture_output=True)
    assert (tmp_path / "page.html").exists()
