"""Operating a canary: real Harbor jobs of 40 trials, 8 at a time."""

import time
from collections import Counter

import pytest

from earlyeval_adapter.usage import Usage
from tests.tbench.rig import FULL, SANDBOX, STOPPED, TERMINUS, script

pytest.importorskip("harbor")

HARD = [f"hard-{n}" for n in range(16)]
EASY = [f"pass-easy-{n}" for n in range(4)]
# A threshold, so that which runs are flagged does not depend on the order in which they end.
CANARY = ("failure-only-canary", ["failure_threshold=0.7", "warmup=4"])


def canary(new_rig):
    rig = new_rig(script)
    rig.tasks(*HARD, *EASY)
    rig.train(hard=HARD, easy=EASY)
    return rig, rig.harbor(*SANDBOX, *TERMINUS, "-k", "2")


def actions(rig):
    """What became of each flag after the warm-up."""
    return {(r.task, r.attempt): r.flag.action for r in rig.records() if r.flag and not r.hold}


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)


def all_40_count(rig):
    records, results = rig.records(), rig.results()
    assert sorted(record.run for record in records) == sorted(results)
    assert len({(record.task, record.attempt) for record in records}) == 40
    for record in records:
        result = results[record.run]
        assert result["agent_result"]["metadata"]["earlyeval"]["stopped"] == record.stopped
        reward = bool(result["verifier_result"]["rewards"]["reward"])
        assert record.outcome is (None if record.stopped else reward)
        assert record.usage.steps == (STOPPED if record.stopped else FULL)
    (evals,) = rig.stats()["evals"].values()
    assert (evals["n_trials"], evals["n_errors"]) == (40, 0)
    return evals["metrics"][0]["mean"]


@pytest.fixture(scope="module")
def unbroken(new_rig):
    rig, job = canary(new_rig)
    rig.run(*rig.launcher(*CANARY), *job)
    return rig


def test_about_a_fifth_of_the_flagged_trials_stop_and_all_stay_in_the_mean(unbroken):
    records = unbroken.records()
    assert all_40_count(unbroken) == 8 / 40
    assert {record.flag.verdict for record in records if record.flag} == {"failure"}
    assert not any(record.stopped for record in records[:8])  # warming up
    counts = Counter(actions(unbroken).values())
    assert counts.total() >= 16
    assert 0.05 <= counts["stop"] / counts.total() <= 0.4
    assert len(unbroken.llm.requests) == sum(record.usage.steps for record in records)


def test_a_resume_after_kill_9_loses_and_repeats_nothing(new_rig, unbroken):
    rig, job = canary(new_rig)
    with rig.start(*job, *rig.plugin(*CANARY)) as process:
        try:
            wait_for(process, lambda: len(list(rig.job.glob("*/result.json"))) >= 20)
            wait_for(process, lambda: any(not record.ended for record in rig.records()))
        finally:
            process.kill()
    for path in rig.job.rglob("result.json"):
        if not path.stat().st_size:  # killed as Harbor wrote it, which its resume cannot get past
            path.unlink()
    kept = [record for record in rig.records() if record.outcome is not None]
    assert len(rig.results()) < 40
    # As if the kill had also come between Harbor's writing of a result and ours.
    rig.ledger.change(kept[0].id, outcome=None, ended=False, usage=Usage())

    rig.run(*rig.resume(*rig.plugin(*CANARY)))

    assert len(rig.sweeps()) == 1
    assert all_40_count(rig) == 8 / 40
    first, *others = (rig.ledger.get(record.id) for record in kept)
    assert (first.outcome, first.usage, others) == (kept[0].outcome, kept[0].usage, kept[1:])
    ours, theirs = actions(rig), actions(unbroken)
    both = ours.keys() & theirs.keys()
    assert {ours[run] for run in both} == {"stop", "audit"}
    assert all(ours[run] == theirs[run] for run in both)


def test_the_breaker_trips_on_a_bad_model(new_rig):
    rig = new_rig(script)
    solved = [f"pass-{n}" for n in range(20)]
    rig.tasks(*solved)
    rig.train(hard=solved)
    # So low that the model's learning about this agent does not end the flags first.
    bad = rig.plugin("failure-only-canary", ["failure_threshold=0.000001", "warmup=0"])

    output = rig.run(*rig.harbor(*SANDBOX, *TERMINUS, "-k", "2", *bad))

    assert "the breaker has tripped" in output
    assert "audited failure flags were wrong" in rig.sweeps()[0].tripped
    assert all_40_count(rig) >= 0.8
    assert not any(record.stopped for record in rig.records()[24:])
    assert "breaker" in actions(rig).values()


def test_the_kill_switch_reaches_a_running_job(new_rig):
    rig, job = canary(new_rig)
    every_flag = rig.plugin("failure-only", ["failure_threshold=0.7", "warmup=0", "enforce=1"])
    with rig.start(*job, *every_flag) as process:
        try:
            wait_for(process, lambda: any(record.stopped for record in rig.records()))
            rig.run("earlyeval", "disable")
            stopped = {record.run for record in rig.records() if record.stopped}
            output, _ = process.communicate(timeout=900)
        finally:
            process.kill()

    assert process.returncode == 0, output
    all_40_count(rig)
    assert {record.run for record in rig.records() if record.stopped} == stopped
    assert "disabled" in actions(rig).values()
