"""Terminus-2 in real `harbor run` jobs. One job has a task for each way a stop can go wrong."""

import json
import shutil
from types import SimpleNamespace

import pytest
from attrs import evolve

from earlyeval_adapter.report.sweep import read_report
from earlyeval_adapter.report.text import closing_lines
from earlyeval_adapter.testing.llm import reply, turn
from earlyeval_adapter.usage import Meter
from tests.tbench.rig import FULL, SANDBOX, STOPPED, TERMINUS, script, task_in, terminus

pytest.importorskip("harbor")
pytestmark = pytest.mark.slow

HARD = ["plain", "garbled", "finishing", "delayed", "stages", "retried"]


def tricky(request):
    step = turn(request) + 1
    match task_in(request):
        case "garbled" if step < FULL - 1:
            return reply("No JSON here.")
        case "finishing" if step >= STOPPED:
            return terminus(done=True)
        case "delayed" if step == STOPPED:
            return terminus("until [ -f graded ]; do sleep 0.1; done; touch solved")
    return script(request)


@pytest.fixture(scope="module")
def job(new_rig):
    rig = new_rig(tricky)
    rig.tasks("plain", "garbled", "finishing", "pass-easy", "pass-unknown")
    rig.tasks("delayed", check="touch graded; until [ -f solved ]; do sleep 0.1; done")
    # Its verifier leaves no reward the first time, so Harbor deletes the trial and tries again.
    rig.tasks("retried")
    test = rig.folder / "tasks/retried/tests/test.sh"
    test.write_text(test.read_text().replace("\n", f"\nmkdir {rig.folder}/once && exit\n", 1))
    rig.tasks("stages")
    rig.split("stages")
    rig.train(hard=HARD, easy=["pass-easy"])

    retries = ["--max-retries", "2", "--retry-exclude", "AgentTimeoutError"]
    output = rig.run(*rig.harbor(*SANDBOX, *TERMINUS, *retries, *rig.plugin()))

    records = {record.task: record for record in rig.records()}
    results, saved = rig.results(), rig.saved()
    return SimpleNamespace(
        rig=rig,
        output=output,
        records=records,
        results={task: results[record.run] for task, record in records.items()},
        saved={task: saved[record.run] for task, record in records.items()},
        requests=rig.requests(),
        stats=rig.stats(),
    )


def test_a_stopped_trial_ends_normally_with_no_further_request(job):
    result = job.results["plain"]
    assert job.requests["plain"] == STOPPED
    assert result["exception_info"] is None
    assert result["agent_info"]["name"] == "terminus-2"
    metadata = result["agent_result"]["metadata"]
    assert metadata["n_episodes"] == STOPPED
    stamp = metadata["earlyeval"]
    assert (stamp["stopped"], stamp["verdict"], stamp["step"]) == (True, "failure", STOPPED)


def test_every_trial_stays_in_harbor_s_mean(job):
    (evals,) = job.stats["evals"].values()
    assert (evals["n_trials"], evals["n_errors"]) == (8, 0)
    assert evals["metrics"][0] == {"mean": 2 / 8}  # "delayed" and "pass-unknown"


def test_the_plugin_has_the_last_word_on_the_score(job):
    (sweep,) = job.rig.sweeps()
    lines = closing_lines(read_report(job.rig.ledger, sweep))
    assert lines
    assert all(line in job.output for line in lines)


def test_the_trajectory_and_token_totals_are_whole(job):
    from harbor.models.trajectories import Trajectory

    record = job.records["plain"]
    text = (job.rig.job / record.run / "agent/trajectory.json").read_text()
    trajectory = Trajectory.model_validate_json(text)
    assert len(trajectory.steps) == 1 + STOPPED
    tokens = job.results["plain"]["agent_result"]["n_input_tokens"]
    assert tokens == trajectory.final_metrics.total_prompt_tokens == record.usage.input_tokens > 0


def test_live_and_saved_runs_agree(job):
    for task, run in job.saved.items():
        meter = Meter(run.prompt)
        for step in run.steps:
            meter.add(step)
        record = job.records[task]
        assert evolve(meter.usage, seconds=run.seconds) == record.usage
        assert run.stopped == record.stopped
        assert run.resolved is record.outcome


def test_replies_that_cannot_be_parsed_count_as_steps(job):
    assert job.requests["garbled"] == STOPPED
    assert all(step.error for step in job.saved["garbled"].steps)


def test_an_agent_that_says_it_is_done_is_left_to_confirm(job):
    record = job.records["finishing"]
    assert (record.flag, record.outcome, record.usage.steps) == (None, False, STOPPED + 1)


def test_a_reward_after_a_stop_is_a_partial_mark_and_no_outcome(job):
    marks = {task: (job.records[task].partial, job.records[task].outcome) for task in job.records}
    assert marks["delayed"] == (True, None)  # its last command ended during verification
    assert marks["pass-easy"] == (False, None)
    assert marks["pass-unknown"] == (None, True)


def test_a_stop_ends_the_later_stages_of_a_task_too(job):
    assert job.requests["stages"] == STOPPED
    stages = job.results["stages"]["step_results"]
    assert [s["agent_result"]["metadata"]["earlyeval"]["stopped"] for s in stages] == [True, True]


def test_a_retry_replaces_the_attempt_that_harbor_deleted(job):
    assert job.stats["n_retries"] == 1
    assert job.requests["retried"] == 2 * STOPPED
    assert (job.records["retried"].attempt, job.records["retried"].partial) == (1, False)


def test_resume_keeps_stopped_trials_until_they_are_reopened(job):
    rig = job.rig
    before = rig.records()
    rig.run(*rig.resume(*rig.plugin()))
    assert (rig.requests(), rig.records()) == (job.requests, before)

    rig.run("earlyeval", "reopen", "job")
    rig.run(*rig.launcher(), *rig.resume())

    records = {record.task: record for record in rig.records()}
    assert len(rig.sweeps()) == 1
    assert len(rig.records()) == len(rig.results()) == 8
    assert not any(record.stopped or record.outcome is None for record in records.values())
    assert records["pass-easy"].outcome is True
    assert records["stages"].usage.steps == 2 * FULL
    assert records["finishing"] == job.records["finishing"]
    assert len(list(rig.job.parent.glob(".job.stopped/*/*/result.json"))) == 6


def test_launcher_and_plugin_together_watch_once_and_each_model_is_a_sweep(new_rig):
    rig = new_rig(script)
    rig.tasks("plain")
    rig.train(hard=["plain"])
    options = ["--ak", "enable_summarize=false", "-m", "openai/other", *rig.plugin()]

    command = rig.harbor(*SANDBOX, *TERMINUS, *options)
    assert "options differ" in rig.run(*rig.launcher("shadow", settings=()), *command, code=2)

    output = rig.run(*rig.launcher(), *command)

    assert output.count("1 stopped in mid-run") == 2
    assert sorted(sweep.agent for sweep in rig.sweeps()) == [
        "terminus-2, openai/other",
        "terminus-2, openai/scripted",
    ]
    assert [(r.stopped, r.usage.steps) for r in rig.records()] == [(True, STOPPED)] * 2
    assert len(rig.llm.requests) == 2 * STOPPED


def test_summaries_are_not_steps_and_none_follows_a_stop(new_rig):
    rig = new_rig(lambda request: terminus("echo again"))
    rig.tasks("plain")
    rig.train(hard=["plain"])
    always = ["--ak", "proactive_summarization_threshold=999999999"]
    linear = ["--ak", f"trajectory_config={json.dumps({'linear_history': True})}"]

    rig.run(*rig.harbor(*SANDBOX, *TERMINUS, *always, *linear, *rig.plugin()))

    (record,), (run,) = rig.records(), rig.saved().values()
    assert record.stopped
    assert record.usage.steps == len(run.steps) == STOPPED
    assert len(rig.llm.requests) == STOPPED + 3 * (STOPPED - 1)  # a summary takes three
    assert list(rig.job.glob("*/agent/trajectory.cont-*.json"))


def test_a_resume_with_an_edited_template_is_another_job(new_rig):
    rig = new_rig(lambda request: terminus(done=True))
    rig.tasks("one", "two")
    (template := rig.folder / "template.txt").write_text("Be careful. {instruction}")
    agent = ["-a", "tests.tbench.templated:Templated", *TERMINUS[2:]]
    rig.run("earlyeval", "run", "--", *rig.harbor(*SANDBOX, *agent))
    shutil.rmtree(next(rig.job.glob("two__*")))
    template.write_text("Be quick. {instruction}")

    rig.run("earlyeval", "run", "--", *rig.resume())

    tasks = [sorted(run.task for run in rig.ledger.runs(job.id)) for job in rig.sweeps()]
    assert tasks == [["one", "two"], ["two"]]
