import csv
import json
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from earlyeval_adapter import Call, Monitor, Step
from earlyeval_adapter.cli import main
from earlyeval_adapter.ledger.home import Fault, Home
from earlyeval_adapter.report.sweep import summarise
from earlyeval_adapter.report.text import progress_line
from earlyeval_adapter.testing import EAGER, write_model
from tests.report.pages import HOSTILE, SHOWN, Page
from tests.report.records import (
    SWEEP,
    audits,
    on_same_tasks,
    play,
    runs,
    sampled,
    save,
    skips,
    stops,
)


def command(*arguments, code=0):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def report(*arguments, code=0):
    return command("report", *arguments, code=code)


def full(passes):
    return on_same_tasks(runs(passes, True) + runs(100 - passes, False))


def half():
    return skips(50) + sampled(30, True) + sampled(20, False)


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
    assert found["gate"]["directions"][0]["audits"] == counts["audits"] >= 8
    assert found["savings"]["steps"]["saved"] == pytest.approx(5 * stopped, rel=0.3)
    assert found["score"]["headline"] == pytest.approx(100 / 41, abs=2)


@pytest.mark.slow
def test_a_shadow_job_shows_what_each_policy_would_have_saved():
    play("shadow", "trial", 60)
    assert "sampled" in report()
    trials = json.loads(report("--json"))["sweeps"][0]["policies"]
    assert trials["sampled"]["saved"]["mean"] == pytest.approx(50, abs=10)
    assert trials["sampled"]["error"]["random_subset"] == pytest.approx(4, abs=1)


def test_it_leads_with_the_answer_and_keeps_the_rest_for_details():
    save(half() + stops(1, partial=True, task="lucky") + audits(1, True, task="underrated"))
    lines = report().splitlines()
    assert lines[1].startswith("  Score: 6")
    assert "not the host's own score of 31.4%" in lines[2]
    assert "Saved about $10.10 of $20.35 (50%) and 8.4 agent hours" in lines[3]
    assert lines[4] == "  102 runs: 51 graded, 50 skipped, 1 stopped in mid-run."
    assert len(lines) <= 8
    wrong = report("--details").split("Wrong flags")[1]
    assert all(part in wrong for part in ("underrated", "2.0% risk", "repeats -0.80", "lucky"))


def test_a_line_of_progress():
    line = progress_line(summarise(SWEEP, half() + sampled(8, None, ended=False, steps=0)))
    assert line.startswith("night: 100 runs done, 50 skipped, $10.00 spent, score so far 60.")


@pytest.mark.parametrize(
    ("records", "code", "words"),
    [
        (audits(50, False), 0, "Promote"),
        (audits(3, True), 1, "Roll back"),
        (audits(20, False), 3, "Needs at least 19 more audits"),
    ],
)
def test_check_exits_with_its_decision_and_states_its_scope(records, code, words):
    save(records + runs(7, True))
    text = report("--check", "--direction", "failure", code=code)
    assert words in text
    assert f"terminus on {len(records) + 7} tasks" in text
    assert json.loads(report("--check", "--direction", "failure", "--json", code=code))["decision"]
    assert words not in report()


def test_check_pools_a_series_and_says_when_one_direction_is_ready():
    save(audits(25, False), id="monday")
    save(audits(25, False), id="tuesday")
    assert "A failure-only policy can go ahead" in report("--check", code=3)
    report("monday", "--check", "--direction", "failure", code=3)


def test_what_limits_a_job_is_counted_and_shown():
    odd = runs(2, True, hold="unknown-task") + runs(1, True, empty_steps=4) + stops(2)
    errors = runs(4, False, error=True) + runs(5, None, error=True)
    save(odd + errors + audits(6, None, launch="mine") + runs(3, ended=False))
    for scope in ({"sweep": "abc"}, {"launch": "mine"}, {"sweep": "other"}, {}):
        Home().count(Fault(where="step", error="KeyError", **scope))
    Home().set_disabled(True)
    text = report()
    for expected in (
        "3 graded, 2 stopped in mid-run, 4 lost to errors and counted as failed",
        "5 lost to errors and left out, 6 ungraded, 3 running or interrupted",
        "No score yet: no grade for 6 runs",
        "no grade for 6 of 6 audited runs",
        "until a job has 20 outcomes, and this one has 3",
        "2 new or changed tasks",
        "4 steps arrived empty",
        "step: KeyError (2)",
        "Stopping is disabled",
    ):
        assert expected in text


def test_each_job_of_a_series_has_its_own_score():
    save(runs(30, True, folder="/jobs/monday"), id="1")
    save(runs(2, True, folder="/jobs/tuesday") + runs(8, False), id="2", learned_from=("1",))
    assert "Score: 20.0%." in report("night")
    assert "came from m+1 and 1 earlier job" in report("night")
    assert "100.0%" in report("night", "--details")
    [found] = json.loads(report("night", "--json"))["sweeps"]
    assert [job["score"]["headline"] for job in [*found["jobs"], found]] == [100, 20, 20]
    assert found["jobs"][0]["folder"] == "/jobs/monday"


def test_the_latest_is_reported_and_the_rest_listed():
    save(runs(3, True), id="1", name="job", agent="model-a")
    save(runs(4, True), id="2", name="job", agent="model-b")
    save(runs(5, True), id="3", name="later")

    def ids(*names):
        found = json.loads(report(*names, "--json"))
        return [[sweep["id"] for sweep in found[key]] for key in ("sweeps", "others")]

    assert ids() == [["3"], ["2", "1"]]
    assert ids("job") == [["2"], ["1"]]
    assert ids("1") == [["1"], []]
    assert report("--details").split("Jobs")[1].count("100.0%") == 3


def test_savings_are_added_up_since_a_date(tmp_path):
    save(half(), id="old", opened=time.mktime((2026, 1, 31, 23, 0, 0, 0, 0, -1)))
    save(half(), id="1")
    save(half(), id="2", name="other")
    text = report("--since", "2026-02-01", "--csv", tmp_path / "runs.csv")
    assert text.startswith("Since 2026-02-01, 2 jobs saved about $20.00 and 16.7 agent hours.")
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 201
    since = json.loads(report("night", "--since", "2026-01-31", "--json"))["since"]
    assert ([job["id"] for job in since["jobs"]], since["cost"]) == (
        ["old", "1"],
        pytest.approx(20),
    )
    assert "0 jobs" in report("--since", "2999-01-01")


def test_csv_has_a_row_a_run_and_no_formula(tmp_path):
    names = ["=1+1", " @SUM(A1)", "-2", "+3", "\t=4", 'a,"b"\r\n=5']
    save([run for name in names for run in sampled(1, False, task=name)] + skips(1, 0.7), name="=x")
    report("--csv", tmp_path / "runs.csv")
    with (tmp_path / "runs.csv").open(newline="") as file:
        *rows, skip = csv.DictReader(file)
    assert [row["task"][:2] for row in rows] == ["'=", "' ", "'-", "'+", "\\t", "a,"]
    assert (skip["name"], skip["status"], skip["resolved"]) == ("'=x", "skipped", "")
    assert (skip["credit"], rows[0]["credit"], rows[0]["resolved"]) == ("0.7", "-0.5", "0")


def test_two_jobs_in_one_report_are_compared(tmp_path):
    save(on_same_tasks(runs(40, True) + stops(20, q=0) + runs(40, False)), name="old")
    save(full(60), id="2", name="new")
    text = report("old", "new", "--html", tmp_path / "page.html")
    for shown in (text, Page(tmp_path / "page.html").text):
        assert "The difference is +20.0 points" in shown
    [found] = json.loads(report("old", "new", "--json"))["comparisons"]
    assert (found["result"], len(found["finish"])) == ("undecided", 20)


def test_compare_exits_with_its_answer():
    for number, passes in enumerate((60, 58, 40)):
        save(full(passes), id=f"job-{number}")
    assert "task-59" in command("compare", "job-0", "job-2", "--details", code=1)
    assert "Better: job job-0 scores above" in command("compare", "job-2", "job-0")
    assert "To settle it" in command("compare", "job-0", "job-1", code=3)
    assert "by more than 8 points" in command("compare", "job-0", "job-1", "--margin", 8)
    found = json.loads(command("compare", "night", "night", "--json", code=1))
    assert (found["first"], found["second"], found["difference"]) == ("job-1", "job-2", -18)
    command("compare", "job-0", "job-1", "--margin", "nan", code=2)


def test_compare_takes_tables_and_saved_skips_with_no_ledger(tmp_path, home):
    table, logs = tmp_path / "results.csv", tmp_path / "runs.jsonl"
    rows = [f"{a},task-{n},{int(n < k)}" for a, k in (("a", 90), ("b", 30)) for n in range(100)]
    table.write_text("\n".join(["agent,task,resolved", *rows]))
    saved = [
        {"format": 1, "sweep": "s", "task": f"Task-{n}", "run": str(n), "steps": [], "chance": 0.9}
        | {"finish_chance": 0.5, "stopped": n % 2 == 0, "resolved": n < 90 if n % 2 else None}
        for n in range(100)
    ]
    logs.write_text("\n".join(map(json.dumps, saved)))
    command("compare", f"{table}:a", f"{table}:b", code=1)
    found = json.loads(command("compare", f"{table}:b", logs, "--json"))
    assert found["difference"] == pytest.approx(60)
    assert f"pick one sweep with {table}:NAME. It holds a, b" in command(
        "compare", table, logs, code=2
    )
    assert "nowhere: no such file" in command("compare", "nowhere", logs, code=2)
    assert not home.exists()


def test_jobs_are_found_by_folder_and_graded_by_the_report_that_lies_there(tmp_path):
    tasks = [f"repo__name-{number}" for number in range(30)]
    for name, passes in (("old", 25), ("new", 5)):
        sweep = Monitor(None, "shadow").sweep(name, folder=tmp_path / name)
        for task in tasks:
            sweep.watch(task, run=task, steps=False).end()
        assert "No score yet" in report(tmp_path / name)
        graded = {"resolved_ids": tasks[:passes], "unresolved_ids": tasks[passes:]}
        (tmp_path / name / "output.report.json").write_text(json.dumps(graded))
    assert "-66.7 points" in command("compare", tmp_path / "old", tmp_path / "new", code=1)
    assert "the same runs" in command("compare", "old", "old", "--margin", 50)


def test_nothing_to_report_is_bad_input(home):
    assert "no job has run yet" in report(code=2)
    assert not home.exists()
    save([])
    assert "'nigth'" in report("nigth", code=2)
    for option in ("--html", "--csv"):
        assert "would be overwritten" in report(option, home / "ledger.sqlite", code=2)


@pytest.mark.parametrize(
    "records",
    [
        [],
        runs(3, ended=False),
        runs(3),
        runs(3, error=True),
        runs(3, True, steps=0),
        skips(3),
        skips(3) + sampled(3, None, q=0.1, error=True),
        stops(3, q=0, remaining=1),
        audits(3, None, ended=False),
        audits(3, True, q=1),
        stops(9, q=0.1) + audits(4, True, q=0.1),
    ],
)
def test_every_state_of_a_job_can_be_shown(tmp_path, records):
    save(on_same_tasks(records))
    save(full(50), id="2", name="other")
    files = "--html", tmp_path / "page.html", "--csv", tmp_path / "runs.csv"
    assert "None" not in report("night", "other", "--details", *files).replace("None was", "")
    assert "None" not in Page(tmp_path / "page.html").text.replace("None was", "")
    found = json.loads(report("night", "other", "--json"))
    assert found["sweeps"][0]["counts"]["runs"] == len(records)


def test_hostile_text_stays_text(tmp_path):
    name = HOSTILE.removesuffix("\udc80")  # SQLite takes none in a column
    save(runs(1, True), id="0", name=HOSTILE)
    records = audits(1, True, task=name, run=name) + stops(1, task=name, partial=True)
    save(records, name=HOSTILE, agent=HOSTILE)
    text = report("--details", "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.inert
    for shown in (text, page.text):
        assert SHOWN in shown
        assert shown.count(SHOWN.removesuffix(r"\udc80")) >= 6
        assert not {"\x1b", "\u202e"} & set(shown)


def test_it_loads_no_model_library(tmp_path):
    save(runs(9, True) + stops(9) + audits(2, False))
    code = (
        "import sys; from earlyeval_adapter.cli import main;"
        "main(['report', '--html', 'page.html'], standalone_mode=False);"
        "sys.exit(bool({'lightgbm', 'sklearn', 'scipy'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, capture_output=True)
    assert (tmp_path / "page.html").exists()
