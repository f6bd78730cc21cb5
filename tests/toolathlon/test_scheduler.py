"""Sweeps of `run_parallel.py` under `earlyeval run`.

With EARLYEVAL_TEST_TOOLATHLON and bubblewrap, these run Toolathlon's own scheduler and shell
scripts. Otherwise they run a stand-in.
"""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.serve.support import served
from tests.support import earlyeval, load, records, saved, wait_until
from tests.toolathlon import support
from tests.toolathlon.support import STEPS, task_of

pytest.importorskip("agents")
pytestmark = pytest.mark.slow

REAL = bool(support.SOURCE and shutil.which("bwrap"))
TASKS = [f"{kind}-{number}" for number in range(4) for kind in ("right", "wrong")]


@pytest.fixture
def checkout(tmp_path, llm):
    return (support.real_checkout if REAL else support.standin_checkout)(tmp_path / "checkout")


@pytest.fixture
def sweep(checkout):
    def command(tasks, dumps="dumps", runner="containerized", model="scripted"):
        for task in tasks:
            support.add_task(checkout, task)
        (checkout / "tasks.txt").write_text("\n".join(tasks))
        options = f"""tasks_folder=finalpool task_list=tasks.txt provider=unified maxstep=100
            workers=1 eval_config=scripts/config.json model_short_name={model} runner={runner}
            dump_path={dumps}"""
        return ["--", sys.executable, "run_parallel.py", *(f"--{o}" for o in options.split())]

    return command


@pytest.fixture
def sampled(monkeypatch):
    """The shipped policy with no model. The stand-in has a salt, so that CI always sees a skip."""
    monkeypatch.delenv("EARLYEVAL_MODEL")
    monkeypatch.setenv("EARLYEVAL_POLICY", "sampled")
    monkeypatch.setenv("EARLYEVAL_SET", "" if REAL else "salt=1")


def starts(checkout):
    """Each container's task, and the process group of its script."""
    return [line.split() for line in (checkout / "starts.log").read_text().splitlines()]


def started(checkout):
    return sorted(task for task, _ in starts(checkout))


def launch_and_kill(checkout, command, llm, *, at, task_too):
    def script(request):
        if len(llm.requests) == at:
            os.killpg(launch.pid, signal.SIGKILL)
            if task_too:
                os.killpg(int(starts(checkout)[-1][1]), signal.SIGKILL)
        return support.take_notes(request)

    llm.script = script
    launcher = [sys.executable, "-m", "earlyeval_adapter", "run", *command]
    with subprocess.Popen(launcher, cwd=checkout, start_new_session=True) as launch:
        assert launch.wait(1800) == -signal.SIGKILL


def test_a_sampled_sweep_is_killed_resumed_and_reopened(checkout, sweep, sampled, llm):
    dumps, command = checkout / "dumps", sweep(TASKS)
    launch_and_kill(checkout, command, llm, at=2, task_too=True)
    before, killed = records(), task_of(llm.requests[-1])
    earlyeval("run", *command, cwd=checkout)
    ledger = records()
    assert all(ledger[task].draw == run.draw for task, run in before.items())

    skipped = {task for task, run in ledger.items() if run.skipped}
    finished = set(TASKS) - skipped
    assert skipped
    assert started(checkout) == sorted([*finished, killed])
    assert len(llm.requests) == len(finished) * STEPS + 2
    for task, run in saved(dumps).items():
        outcome = None if task in skipped else task.startswith("right")
        assert (run.stopped, run.resolved, run.error) == (task in skipped, outcome, False)
        assert (ledger[task].outcome, ledger[task].usage.steps) == (outcome, len(run.steps))
        assert run.finish_chance == ledger[task].draw.finish_chance
    assert load(dumps / "earlyeval-score.json")["counts"]["skipped"] == len(skipped)

    earlyeval("run", *command, cwd=checkout)
    assert len(starts(checkout)) == len(finished) + 1
    earlyeval("reopen", "dumps", cwd=checkout)
    earlyeval("run", *command, cwd=checkout)
    assert started(checkout) == sorted([*TASKS, killed])
    assert len({run.sweep for run in records().values()}) == 1
    [report] = json.loads(earlyeval("report", "dumps", "--json", cwd=checkout).stdout)["sweeps"]
    assert report["score"]["interval"] == [50, 50]


def test_shards_share_a_sampled_job(checkout, sweep, sampled, llm, tmp_path, monkeypatch):
    def run_shard(dumps, tasks):
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("EARLYEVAL_HOME", str(tmp_path / "shard-home"))
            for name in ("POLICY", "SET"):
                elsewhere.delenv(f"EARLYEVAL_{name}")
            earlyeval("run", "--server", url, "--sweep", "all", *sweep(tasks, dumps), cwd=checkout)

    def graded():
        return sorted(task for task, run in records().items() if run.outcome is not None)

    with served() as url:
        run_shard("first", TASKS[:4])
        run_shard("second", TASKS[4:])
        read = saved(checkout / "first") | saved(checkout / "second")
        assert all(read[task].stopped == records()[task].skipped for task in TASKS)
        assert started(checkout) == graded() != sorted(TASKS)

        earlyeval("reopen", "all", "--job", "first", cwd=checkout)
        run_shard("first", TASKS[:4])
    assert set(TASKS[:4]) <= set(graded())
    assert started(checkout) == graded()
    assert len({run.sweep for run in records().values()}) == 1


@pytest.mark.parametrize("runner", ["containerized", "decoupled"])
def test_a_task_is_stopped_in_mid_run(checkout, sweep, llm, runner):
    if runner == "containerized":
        support.place(checkout)
    earlyeval("run", *sweep(["hard", "even"], runner=runner), cwd=checkout)
    assert len(llm.requests) == 3 + STEPS
    ledger, read = records(), saved(checkout / "dumps")
    assert (ledger["hard"].flag.step, ledger["hard"].outcome, read["hard"].stopped) == (
        3,
        None,
        True,
    )
    assert (ledger["even"].usage.steps, ledger["even"].outcome) == (STEPS, True)
    assert not ledger["even"].usage.estimated
    assert ledger["hard"].sweep == ledger["even"].sweep
    assert list(checkout.glob("configs/earlyeval/server-*")) == []


def test_without_a_hook_for_steps_a_task_is_judged_before_it_starts(
    checkout, sweep, llm, monkeypatch
):
    done = earlyeval("run", *sweep(["hard"]), cwd=checkout)
    assert "python -m earlyeval_toolathlon" in done.stderr
    monkeypatch.setenv("TOOLATHLON_AGENT_FRAMEWORK", "claude_agent_sdk")
    done = earlyeval("run", *sweep(["harder"], "claude", "decoupled"), cwd=checkout)
    assert "judged once" in done.stderr
    assert [run.skipped for run in records().values()] == [True, True]
    assert not (checkout / "starts.log").exists()


def test_lost_tasks_are_errors_until_they_are_run_again(checkout, sweep, llm, monkeypatch):
    def outage(request):
        if task_of(request) == "outage":
            raise ConnectionError
        return support.take_notes(request)

    monkeypatch.setenv("EARLYEVAL_POLICY", "shadow")
    monkeypatch.delenv("EARLYEVAL_SET")
    llm.script, command = outage, sweep(["outage", "unprepared", "homeless"])
    causes = {"no-container-homeless": "", "tasks/finalpool/unprepared/preprocess/main.py": "1 / 0"}
    support.write(checkout, causes)
    earlyeval("run", *command, cwd=checkout)
    assert [(run.outcome, run.error) for run in records().values()] == [(False, True)] * 3
    assert [run.error for run in saved(checkout / "dumps").values()] == [True] * 3

    llm.script = support.take_notes
    for name in causes:
        (checkout / name).unlink()
    earlyeval("run", *command, cwd=checkout)
    assert [(run.outcome, run.attempt) for run in records().values()] == [(True, 1)] * 3


@pytest.mark.skipif(REAL, reason="the real script dies with the scheduler, at its next output")
def test_a_task_that_outlives_the_launch_finishes_and_is_recorded(checkout, sweep, llm):
    support.place(checkout)
    launch_and_kill(checkout, sweep(["hard"]), llm, at=2, task_too=False)
    wait_until((checkout / "dumps/finalpool/hard/eval_res.json").exists)
    earlyeval("run", *sweep(["hard"]), cwd=checkout)
    assert len(llm.requests) == STEPS
    assert (records()["hard"].usage.steps, records()["hard"].outcome) == (STEPS, True)
    assert list(checkout.glob("configs/earlyeval/server-*")) == []
