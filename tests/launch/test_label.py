import json
import os
import shutil
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from earlyeval_adapter import Adapter, Monitor, Step
from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.cli import main
from earlyeval_adapter.testing import EAGER
from tests.launch.host.toy_grader import write_report
from tests.launch.host.toy_host import rows


@pytest.fixture
def play(toy, model):
    """Watch runs named `task` or `task/attempt`. Those of hard-* tasks are stopped."""

    def play(*names, folder="out", **identity):
        sweep = Monitor(model, "failure-only", settings=EAGER).sweep(folder=folder, **identity)
        for name in names:
            with sweep.watch(name.partition("/")[0], run=name) as watch:
                any(watch.feed(Step(thought="hm")).stop for _ in range(5))

    return play


@pytest.fixture
def outcomes(runs):
    return lambda: {name: run.outcome for name, run in runs().items()}


def cli(*words):
    result = CliRunner().invoke(main, [*words, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)["sweeps"] if result.exit_code == 0 else result.output


def test_a_pilot_labels_only_what_was_graded(play, outcomes, ledger):
    play(*(f"even-{n}" for n in range(60)))
    marks = {f"even-{n}": n % 2 == 0 for n in reversed(range(50))}
    write_report("out/output.report.json", marks)
    [sweep] = cli("label", "out")
    assert (sweep["labelled"], sweep["unlabelled"]) == (50, 10)
    assert outcomes() == marks | {f"even-{n}": None for n in range(50, 60)}
    changes = ledger.changes(sweep["id"])
    assert [run.run for _, run in changes[10:]] == [f"even-{n}" for n in range(50)]

    assert cli("label", "out/output.report.json")[0]["unchanged"] == 50


def test_submitted_is_not_graded(play, outcomes):
    play("a", "b", "c")
    write_report("out/r.json", {"a": True}, errors=["b"])
    report = json.loads(Path("out/r.json").read_text())
    report["submitted_ids"].append("c")  # as under the harness's --instance_ids
    Path("out/r.json").write_text(json.dumps(report))
    cli("label", "out")
    assert outcomes() == {"a": True, "b": False, "c": None}


def test_a_later_grading_corrects_an_earlier_one(play, outcomes):
    play("a", folder="all/dataset/out")
    write_report("all/dataset/out/z.json", {"a": False})
    cli("label", "all")
    os.utime("all/dataset/out/z.json", (time.time() - 1,) * 2)
    write_report("all/dataset/out/a.json", {"a": True})
    assert cli("label", "all")[0]["changed"] == 1
    assert outcomes() == {"a": True}


def test_the_sweep_is_never_guessed(play, outcomes):
    play("a")
    play("b", folder="other")
    write_report("elsewhere.json", {"a": True, "b": True})
    shutil.copy("elsewhere.json", "out")
    assert "Name its sweep with --sweep" in cli("label", "elsewhere.json")
    assert "another sweep" in cli("label", "out", "--sweep", "other")
    assert "no such file" in cli("label", "out", "missing")
    assert outcomes() == {"a": None, "b": None}
    cli("label", "elsewhere.json", "--sweep", "other")
    assert outcomes() == {"a": None, "b": True}


def test_a_table_grades_a_home_made_script(play, outcomes):
    play("a", "b/1", "b/2", folder=None, name="mine")
    Path("results.csv").write_text("task,run,resolved\nA,,yes\nb,b/1,0\nb,b/2,1\n")
    assert cli("label", "results.csv", "--sweep", "mine")[0]["labelled"] == 3
    assert outcomes() == {"a": True, "b/1": False, "b/2": True}


def test_report_takes_in_a_grading_only_if_it_is_the_latest(play, outcomes):
    play("a")
    write_report("out/r.json", {"a": False})
    assert cli("report")[0]["score"]["headline"] == 0
    write_report("elsewhere.json", {"a": True})
    cli("label", "elsewhere.json", "--sweep", "out")
    assert cli("report")[0]["score"]["headline"] == 100
    os.utime("out/r.json", (time.time() + 1,) * 2)
    assert cli("report")[0]["score"]["headline"] == 0


def test_a_reopened_sample_gives_the_plain_score(toy):
    def play(tasks):
        sweep = Monitor(None, "sampled").sweep(folder="out")
        for task in tasks:
            sweep.watch(task, run=task).grade(int(task) % 4 == 0)

    play(map(str, range(40)))
    play(cli("reopen", "out")[0]["reopened"])
    score = cli("report")[0]["score"]
    assert (score["headline"], score["interval"]) == (pytest.approx(25), pytest.approx([25, 25]))


def test_a_report_of_other_tasks_is_an_error(play):
    play("a")
    write_report("out/r.json", {"b": True})
    assert "grades none" in cli("label", "out")


def test_logs_tell_attempts_apart_and_a_report_cannot(play, outcomes):
    play("a/1", "a/2", "b/1")
    write_report("out/r.json", {"a": True, "b": True})
    assert cli("label", "out/r.json")[0]["ambiguous"] == 2
    assert outcomes() == {"a/1": None, "a/2": None, "b/1": True}
    logs = ({"format": 1, "task": "a", "run": f"a/{n}", "resolved": n == 2} for n in (1, 2))
    Path("out/runs.jsonl").write_text("".join(json.dumps(r | {"steps": []}) + "\n" for r in logs))
    cli("label", "out")
    assert outcomes() == {"a/1": False, "a/2": True, "b/1": True}


def test_a_mark_on_half_done_work_never_becomes_an_outcome(play, runs):
    play("hard-0", "even-0")
    write_report("out/r.json", {"hard-0": False, "even-0": True})
    assert cli("label", "out")[0]["stopped"] == 1
    assert (runs()["hard-0"].outcome, runs()["hard-0"].partial) == (None, False)

    assert cli("reopen", "out")[0]["reopened"] == ["hard-0"]
    play("hard-0")
    write_report("out/r.json", {"hard-0": False})
    os.utime("out/r.json", (1, 1))
    assert cli("label", "out")[0]["stale"] == 1
    assert (runs()["hard-0"].outcome, runs()["hard-0"].stopped) == (None, False)

    write_report("out/r.json", {"hard-0": True})
    os.utime("out/r.json", (runs()["hard-0"].started + 1,) * 2)
    cli("label", "out")
    assert runs()["hard-0"].outcome is True


def test_an_old_report_in_the_folder_does_not_grade_the_next_agent(play, outcomes):
    write_report("r.json", {"a": True})
    os.utime("r.json", (time.time() - 60,) * 2)
    play("a", config={"model": "new"})
    shutil.move("r.json", "out")
    assert cli("label", "out")[0]["stale"] == 1
    assert outcomes() == {"a": None}


def test_there_is_no_score_until_the_reopened_runs_have_ended(model, play):
    sweep = Monitor(model, "failure-only", settings=EAGER).sweep(folder="out")
    sweep.watch("even-0").grade(True)
    play("hard-0")
    assert cli("report")[0]["score"]["headline"] == 50

    def waiting():
        [found] = cli("report")
        score = found["score"]
        return found["counts"]["reopened"], score["headline"], score["range"]

    cli("reopen", "out")
    assert waiting() == (1, None, [50, 100])
    text = CliRunner().invoke(main, ["report"]).output
    assert "finish 1 reopened run" in text
    again = sweep.watch("hard-0")
    assert waiting() == (1, None, [50, 100])
    again.grade(False)
    assert waiting() == (0, 50, [50, 50])


def test_one_job_of_a_sweep_is_reopened_and_no_other_takes_its_turn(play, runs):
    play("hard-0/old", folder="old", name="nightly")
    play("hard-0/new", folder="new", name="nightly")
    shutil.rmtree("old")
    shutil.move("new", "moved")
    assert "--job" in cli("reopen", "nightly")
    assert "not the folder of a job" in cli("reopen", "nightly", "--job", "old")
    assert cli("reopen", "nightly", "--job", "moved")[0]["reopened"] == ["hard-0/new"]

    play("hard-0/next", folder="next", name="nightly")
    play("hard-0/new", folder="moved", name="nightly")
    found = {name: (run.attempt, run.stopped) for name, run in runs().items()}
    assert found == {"hard-0/old": (1, True), "hard-0/new": (1, False), "hard-0/next": (1, True)}


@pytest.mark.slow
def test_reopened_runs_are_resumed_in_full(launch, earlyeval, ledger):
    script = "import toy_host; toy_host.sweep('out', ['hard-0', 'even-0'])"
    launch(script)
    assert "1 stopped run set aside" in earlyeval("reopen", "out").stdout
    launch(script)
    assert [(row["instance_id"], row["steps"]) for row in rows("out")] == [
        ("even-0", 6),
        ("hard-0", 6),
    ]
    assert "0 stopped runs" in earlyeval("reopen", "out").stdout
    kept = [run.set_aside for _, run in ledger.changes(ledger.find_sweep("out").id) if run.stopped]
    assert kept == ["reopened"]


def full_disk(folder, runs):
    if folder.name == "b" and not (folder / "freed").exists():
        raise OSError(28, "No space left on device", str(folder))


def test_an_interrupted_reopen_can_be_repeated(play, runs, monkeypatch):
    adapter = Adapter(name="flaky", reopen=f"{__name__}:full_disk")
    monkeypatch.setitem(adapters(), "flaky", adapter)
    monkeypatch.setenv("EARLYEVAL_JOB", "shards")
    play("hard-0", folder="a", name="both", host="flaky")
    play("hard-1", folder="b", name="both", host="flaky")
    assert "No space left" in cli("reopen", "both")
    assert runs()["hard-1"].stopped
    Path("b/freed").touch()
    assert cli("reopen", "both")[0]["reopened"] == ["hard-0", "hard-1"]


def test_reopen_takes_both_agents_of_one_job(play, runs):
    play("hard-0/a", config={"model": "a"})
    play("hard-0/b", config={"model": "b"})
    assert len(cli("reopen", "out")) == 2
    assert not runs()


def test_reopen_leaves_a_folder_that_another_job_has_taken(play, runs):
    play("hard-0", name="first")
    shutil.rmtree("out")
    play("even-0", name="second")
    assert "moved or emptied" in cli("reopen", "first")
    assert runs()["hard-0"].stopped
