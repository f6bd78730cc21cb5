"""Decisions before the start, in real Harbor jobs of a custom agent that keeps no log."""

import json
import re
import threading

import pytest

from earlyeval_adapter.testing.llm import reply
from tests.tbench.rig import PLAIN, one_command, task_in, wait_for

pytest.importorskip("harbor")
pytestmark = pytest.mark.slow

TASKS = [f"{kind}-{n}" for kind in ("pass", "fail") for n in range(10)]
PLUGIN = ["--plugin", "earlyeval", "--pk", "policy=sampled"]
LAUNCHER = ["earlyeval", "run", "--policy", "sampled", "--"]


def check_trials(rig):
    """Harbor's files, the reader and the ledger agree. Returns the skipped trials' names."""
    records, results, saved = rig.records(), rig.results(), rig.saved()
    assert sorted(record.run for record in records) == sorted(results) == sorted(saved)
    any_skipped = any(record.skipped for record in records)
    for record in records:
        result, run = results[record.run], saved[record.run]
        stamp = result["agent_result"]["metadata"]["earlyeval"]
        assert (stamp["stopped"], run.stopped) == (record.skipped, record.skipped)
        assert run.finish_chance == record.draw.finish_chance or not any_skipped
        assert (record.run in rig.starts()) is not record.skipped
        outcome = None if record.skipped else record.task.startswith("pass")
        assert (record.outcome, run.resolved) == (outcome, outcome)
        assert result["verifier_result"]["rewards"] == {"reward": outcome or 0}
        if not record.skipped:
            assert (record.usage.cost, record.usage.input_tokens) == (0.25, 100)
            assert record.usage.seconds == run.seconds > 0
    (evals,) = rig.stats()["evals"].values()
    assert (evals["n_trials"], evals["n_errors"], rig.stats()["n_retries"]) == (len(records), 0, 0)
    return {record.run for record in records if record.skipped}


def test_a_job_with_no_model_is_sampled_killed_resumed_and_reopened(new_rig):
    killed = threading.Event()

    def script(request):
        if len(rig.llm.requests) > 6:
            killed.wait(120)
        return one_command(request)

    rig = new_rig(script)
    rig.tasks(*TASKS)
    rig.env["EARLYEVAL_SET"] = "salt=1"  # the same random numbers in every test run
    retries, series = ["--max-retries", "2"], ["--pk", "sweep=job"]  # which no resume repeats
    with rig.start(*rig.harbor(*PLAIN, "-k", "3", *retries, *PLUGIN, *series)) as process:
        try:
            wait_for(process, lambda: len(rig.llm.requests) >= 6 + 4)
        finally:
            process.kill()
            killed.set()
    rig.drop_empty_results()
    before = [record for record in rig.records() if record.draw]  # else killed as it was drawn
    kept = set(rig.results())
    assert any(record.skipped and record.run in kept for record in before)
    assert any(record.run not in kept for record in before)
    lost_starts = set(rig.starts()) - kept

    output = rig.run(*rig.resume(*PLUGIN))

    skipped = check_trials(rig)
    assert (len(rig.sweeps()), len(rig.records())) == (1, 60)
    assert 15 <= len(skipped) <= 45
    assert len(rig.starts()) - len(lost_starts) == 60 - len(skipped)
    assert 4 <= len(rig.llm.requests) - (60 - len(skipped)) <= len(lost_starts)
    draws = {(record.task, record.attempt): record.draw for record in rig.records()}
    assert all(draws[record.task, record.attempt] == record.draw for record in before)

    score = rig.report()["score"]
    (evals,) = rig.stats()["evals"].values()
    harbor_s, ours = evals["metrics"]
    assert harbor_s["mean"] == sum(bool(record.outcome) for record in rig.records()) / 60
    assert ours == {"earlyeval_score": pytest.approx(score["headline"] / 100)}
    assert f"{score['headline']:.1f}%" in output
    assert json.loads((rig.job / "earlyeval-score.json").read_text())["score"] == score

    rig.run("earlyeval", "reopen", "job")
    rig.run(*LAUNCHER, *rig.resume())

    assert not check_trials(rig)
    assert rig.report()["score"]["headline"] == pytest.approx(50)
    (evals,) = rig.stats()["evals"].values()
    assert evals["metrics"] == [{"mean": 0.5}]
    assert len(list(rig.job.parent.glob(".job.stopped/*/*/result.json"))) == len(skipped)


def test_shards_skip_through_a_server_and_share_a_score_until_the_prompt_is_edited(new_rig):
    rig = new_rig(one_command)
    rig.tasks(*TASKS)
    rig.env["EARLYEVAL_TOKEN"] = "made-up-for-this-test-only"
    with rig.start("earlyeval", "serve", "--policy=sampled", "--set=salt=1", "--port=0") as server:
        try:
            url = next(filter(None, (re.search(r"http://[\d.]+:\d+", x) for x in server.stdout)))[0]
            rig.env["EARLYEVAL_HOME"] = str(rig.folder / "elsewhere")
            launcher = ["earlyeval", "run", "--server", url, "--sweep", "both", "--"]
            agent = [*PLAIN, "-k", "2", "--extra-instruction-path", "prompt.md"]
            (rig.folder / "prompt.md").write_text("Be careful.")
            for kind in ("pass", "fail"):
                rig.run(*launcher, *rig.harbor(*agent, "-i", f"{kind}-*", "--job-name", kind))
            starts, requests = sorted(rig.starts()), len(rig.llm.requests)
            # A task that no shard had, so that only the edit tells this job from theirs.
            rig.tasks("late")
            (rig.folder / "prompt.md").write_text("Be quick.")
            rig.run(*launcher, *rig.harbor(*agent, "-i", "late", "-o", "edited"))
        finally:
            server.terminate()

    sweep, edited = rig.sweeps()
    records = rig.ledger.runs(sweep.id)
    assert [record.task for record in rig.ledger.runs(edited.id)] == ["late"] * 2
    finished = sorted(record.run for record in records if not record.skipped)
    assert (sweep.name, len(records)) == ("both", 40)
    assert 8 <= len(finished) <= 32
    assert (starts, requests) == (finished, len(finished))
    rig.job = rig.job.parent
    assert sorted(name for name, run in rig.saved().items() if not run.stopped) == finished


def test_a_policy_that_wants_steps_judges_once_and_errors_count_as_in_harbor(new_rig):
    commands = {"outage": "outage", "slow": "sleep 3"}
    rig = new_rig(lambda request: reply(commands.get(task_in(request), "touch solved")))
    rig.tasks("hard", "staged", "pass", "outage", "no-sandbox", "no-reward")
    rig.split("staged")
    rig.tasks("slow", settings="[agent]\ntimeout_sec = 1\n")
    (rig.folder / "tasks/no-reward/tests/test.sh").write_text("#!/bin/sh\n")
    rig.train(hard=["hard", "staged"])

    output = rig.run(*rig.launcher("failure-only"), *rig.harbor(*PLAIN))

    assert output.count("before it starts") == 1
    expected = {
        "hard": (True, None, False),
        "staged": (True, None, False),
        "pass": (False, True, False),
        "slow": (False, False, False),
        "outage": (False, None, True),
        "no-sandbox": (False, None, True),
        "no-reward": (False, None, True),
    }
    assert {r.task: (r.skipped, r.outcome, r.error) for r in rig.records()} == expected
    assert {r.task: (r.stopped, r.resolved, r.error) for r in rig.saved().values()} == expected
    assert set(rig.requests()) == {"pass", "slow", "outage", "no-reward"}
    assert len(rig.starts()) == 5


def test_trials_that_ran_unwatched_join_the_job_undrawn(new_rig):
    rig = new_rig(one_command)
    rig.tasks(*TASKS[8:12])
    rig.run(*rig.harbor(*PLAIN, "--plugin", "earlyeval", "--pk", "policy=off"))
    assert not any(result["agent_result"]["metadata"] for result in rig.results().values())
    (rig.job / "result.json").unlink()  # the manual's remedy for one that a kill left empty

    rig.run(*rig.resume(*PLUGIN))

    assert sorted(record.outcome for record in rig.records()) == [False, False, True, True]
    assert rig.report()["score"]["interval"] == pytest.approx([50, 50])
