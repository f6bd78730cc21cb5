"""Which runs share a score, and which earlier jobs a job learns from."""

import shutil
import subprocess
import sys

import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.ledger.changes import open_ledger
from tests.serve.support import remote

TASKS = [f"private-{number}" for number in range(30)]


def launch(tasks="ab", name="nightly", *, prompt="", policy="shadow", job=None, **identity):
    """Each monitor is a launch. Tasks that end in an even character pass."""
    sweep = Monitor(None, policy, job=job).sweep(name, **identity)
    for task in tasks:
        sweep.watch(task, run=task, prompt=prompt and f"{prompt} {task}").grade(
            ord(task[-1]) % 2 == 0
        )
    return sweep


def jobs():
    with open_ledger() as ledger:
        return ["".join(run.task for run in ledger.runs(sweep.id)) for sweep in ledger.sweeps()]


def test_a_folder_is_a_job_whatever_its_name(tmp_path):
    launch(folder=tmp_path / "monday")
    launch("c", folder=tmp_path / "monday")
    launch("d", folder=tmp_path / "tuesday")
    launch("e", folder=tmp_path / "tuesday", config={"model": "other"})
    shutil.rmtree(tmp_path / "monday")
    launch("f", folder=tmp_path / "monday")
    assert jobs() == ["abc", "d", "e", "f"]


def test_a_launch_resumes_the_job_of_its_name_unless_it_repeats_it():
    launch("ab"), launch("cd"), launch("abcd"), launch("ab", name=None), launch("cd", name=None)
    assert jobs() == ["abcd", "abcd", "ab", "cd"]


def test_the_same_task_with_another_prompt_is_another_job(tmp_path):
    sweep = Monitor().sweep(folder=tmp_path)
    for prompt in ("Fix /tmp/one", "Fix /tmp/two", "Carefully fix /tmp/two"):
        sweep.watch("a", prompt=prompt).grade(True)
        sweep.watch("b", prompt=prompt).grade(True)
    assert jobs() == ["abab", "ab"]


def test_a_folder_for_each_task_is_not_a_job_for_each(tmp_path):
    monitor = Monitor()
    for task in "abc":
        monitor.sweep(folder=tmp_path / "out" / task, part=True).watch(task).grade(True)
    assert jobs() == ["abc"]


def test_shards_that_name_their_job_share_it(tmp_path):
    for shard, job in (("one", "42"), ("two", "42"), ("three", "43")):
        launch(folder=tmp_path / shard, job=job)
    assert jobs() == ["abab", "ab"]


def test_each_night_through_a_server_is_a_job(tmp_path):
    with remote(Monitor()) as monitor:
        for night in ("monday", "tuesday"):
            sweep = monitor.sweep("nightly", folder=tmp_path / night)
            for task in "ab":
                sweep.watch(task, run=task).grade(True)
    assert jobs() == ["ab", "ab"]


def test_each_job_has_its_own_draws():
    skips = [[run.skipped for run in launch(TASKS, policy="sampled").records()] for _ in range(2)]
    assert skips[0] != skips[1]


def test_a_job_learns_from_earlier_ones_and_says_which():
    first = launch(TASKS)
    second = launch(TASKS)
    chances = [run.chance for run in second.records()]
    assert min(chances[0::2]) > max(chances[1::2])
    with open_ledger() as ledger:
        assert ledger.sweep(second.id).learned_from == (first.id,)


@pytest.mark.parametrize(
    ("one", "other", "learns"),
    [
        ({"benchmark": "math"}, {"benchmark": "math"}, True),
        ({"benchmark": "math"}, {"benchmark": "code"}, False),
        ({"prompt": "Solve"}, {"prompt": "Solve"}, True),
        ({"prompt": "Solve"}, {"prompt": "Debug"}, False),
    ],
)
def test_benchmarks_whose_ids_collide_are_kept_apart(one, other, learns):
    launch("123", name="one", **one)
    later = launch("123", name="other", **other)
    with open_ledger() as ledger:
        assert bool(ledger.sweep(later.id).learned_from) == learns


def test_a_bundled_history_is_found_by_the_task_and_a_pinned_model_learns_nothing():
    first = launch(["django__django-11099"])
    pinned = Monitor("toolathlon").sweep("nightly")
    pinned.watch("django__django-11099", run="django__django-11099")
    with open_ledger() as ledger:
        found = [ledger.sweep(sweep.id) for sweep in (first, pinned)]
    assert [(job.model_source, job.learned_from) for job in found] == [
        ("swe-bench-verified", ()),
        ("toolathlon", ()),
    ]


WORKER = """
import sys
from earlyeval_adapter import Monitor
from earlyeval_adapter.live import local

local.WAIT_SECONDS = 120
tasks = [f"private-{number}" for number in range(60)]
sweep = Monitor(None, "sampled", job="one", settings=["salt=1"]).sweep("shared", tasks=tasks * 4)
for task in tasks:
    if not (watch := sweep.watch(task)).stopped:
        watch.grade(int(task[-1]) % 2 == 0)
"""


@pytest.mark.slow
def test_processes_share_a_spend_and_balance_each_tasks_attempts():
    workers = [subprocess.Popen([sys.executable, "-c", WORKER]) for _ in range(4)]
    assert [worker.wait(300) for worker in workers] == [0] * 4
    with open_ledger() as ledger:
        [job] = ledger.sweeps()
        runs = ledger.runs(job.id)
    assert len(runs) == 240
    assert 90 < sum(run.skipped for run in runs) < 150
    for task in {run.task for run in runs}:
        draws = [run.draw for run in runs if run.task == task]
        assert abs(sum(draw.finished - draw.finish_chance for draw in draws)) < 1
