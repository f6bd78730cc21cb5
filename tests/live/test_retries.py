"""A script's retries, which name their runs anew, keep their job and their draw."""

import subprocess
import sys

from earlyeval_adapter import Monitor

KILLED = """
import os
from earlyeval_adapter import Monitor

sweep = Monitor(None, "sampled").sweep("nightly")
for number in range(100):
    if not sweep.watch(f"task-{number}").stopped:
        os._exit(0)
"""


def only_job(monitor):
    (job,) = monitor.ledger.sweeps()
    return monitor.ledger.runs(job.id)


def test_a_killed_run_is_replaced_by_the_next_launch():
    subprocess.run([sys.executable, "-c", KILLED], check=True)
    monitor = Monitor(None, "sampled")
    *skipped, killed = only_job(monitor)
    monitor.sweep("nightly").watch(killed.task).grade(True)
    *before, retry = only_job(monitor)
    assert (before, retry.draw, retry.attempt, retry.outcome) == (skipped, killed.draw, 1, True)


def test_a_run_that_recovers_from_an_outage_is_no_error():
    monitor = Monitor(None, "shadow")
    sweep = monitor.sweep("nightly")
    sweep.watch("renamed", run="first").end(error=True)
    sweep.watch("renamed", run="second").grade(False)
    sweep.watch("resumed", run="same").end(error=True)
    sweep.watch("resumed", run="same", resume=True).grade(False)
    assert [(run.run, run.error) for run in only_job(monitor)] == [
        ("second", False),
        ("same", False),
    ]


def test_runs_that_name_no_task_may_differ_in_their_prompts():
    monitor = Monitor(None, "shadow")
    for prompt in ("Fix this", "Fix that"):
        monitor.sweep().watch(prompt=prompt).end()
    assert len(only_job(monitor)) == 2


def test_a_folder_for_each_task_is_one_job_with_one_warning(tmp_path, caplog):
    monitor = Monitor(None, "failure-only")
    for task in ("first", "second", "third"):
        monitor.sweep(folder=tmp_path / task, part=True).watch(task).end()
    assert len(only_job(monitor)) == 3
    assert caplog.text.count("has no history") == 1
