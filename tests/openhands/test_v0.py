"""The real V0 controller, with CodeActAgent and the CLI runtime, against a scripted model."""

import asyncio
import json
import shutil
from itertools import count

import pytest

from earlyeval_adapter.launch.reopen import reopen
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing import SKIP_ALL, conformance
from earlyeval_adapter.testing.llm import ScriptedLLM, reply
from tests.openhands import support
from tests.openhands.support import HARD, LENGTH, TRIALS, ran, records

if not (1, 0) <= support.release("openhands-ai") <= (1, 6):
    pytest.skip("needs openhands-ai 1.6", allow_module_level=True)

from openhands.controller.agent_controller import AgentController

from earlyeval_openhands import v0
from tests.openhands.v0_host import command, run_agent, script

pytestmark = pytest.mark.slow


@pytest.fixture
def llm():
    with ScriptedLLM(script()) as llm:
        yield llm


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setattr(AgentController, "__init__", AgentController.__init__)
    return v0.hook


@pytest.fixture
def run(llm, tmp_path):
    numbers = count()

    def run(session, folder=None, **options):
        llm.requests.clear()
        folder = folder or tmp_path / f"work-{next(numbers)}"
        state = asyncio.run(run_agent(llm.url, session, folder, **options))
        return state.agent_state.value, len(llm.requests), ran(folder)

    return run


def test_no_request_and_no_tool_follows_the_decision(hook, launch, run):
    hook()
    monitor = launch()
    assert [run(task) for task in HARD[:TRIALS]] == [("stopped", 3, [1, 2, 3])] * TRIALS
    assert [(r.flag.step, r.usage.estimated) for r in records(monitor)] == [(3, False)] * TRIALS


def test_a_skip_outlasts_a_restart_until_it_is_reopened(hook, launch, run, tmp_path):
    hook()
    for _ in range(2):
        monitor = launch(settings=SKIP_ALL, sweep="nightly")
        assert run("hard-0", tmp_path) == ("stopped", 0, [])
    assert [(record.skipped, record.error) for record in records(monitor)] == [(True, False)]
    reopen(monitor.ledger, *monitor.ledger.sweeps())
    assert run("hard-0", tmp_path)[:2] == ("finished", LENGTH)
    (sweep,) = read_sweeps([tmp_path / "store/sessions"], lambda run: len(run.steps))
    assert [(saved.stopped, steps) for saved, steps in sweep.runs] == [(False, LENGTH)]


def test_an_outage_is_an_error(hook, launch, run, llm):
    hook()
    monitor, llm.script = launch(), support.outage
    assert run("hard-0")[0] == "error"
    assert [(record.error, record.outcome) for record in records(monitor)] == [(True, None)]


def test_parallel_calls_are_one_step(hook, launch, run, llm):
    hook()
    launch()
    llm.script = script({3: lambda: reply(None, command(3), command(33))})
    assert run("hard-0") == ("stopped", 3, [1, 2, 3, 33])


def test_the_fake_user_does_not_undo_a_stop(hook, launch, run, llm):
    hook()
    monitor = launch()
    llm.script = script({3: lambda: reply("What now?")})
    assert run("hard-0", fake_user_response_fn=lambda state: "Go on") == ("stopped", 3, [1, 2])
    assert run("hard-1", exit_on_message=True) == ("finished", 3, [1, 2])
    assert [record.stopped for record in records(monitor)] == [True, False]


def test_a_session_with_no_task_is_left_to_finish(hook, launch, run):
    hook()
    monitor = launch()
    assert run(None)[:2] == ("finished", LENGTH)
    assert [(r.hold, r.usage.steps) for r in records(monitor)] == [("unknown-task", LENGTH)]


@pytest.mark.parametrize("saved", ["trajectory.json", "store/sessions"])
def test_what_it_saves_reads_as_stopped(saved, hook, launch, run, tmp_path):
    hook()
    launch(task="hard-0")
    run(None, tmp_path)
    (sweep,) = read_sweeps([tmp_path / saved], lambda run: run)
    ((_, found),) = sweep.runs
    assert (found.task, found.stopped, found.prompt) == ("hard-0", True, "Fix the bug")
    assert [step.exit_code for step in found.steps] == [0, 0, 0]
    assert [step.calls[0].arguments for step in found.steps] == [
        support.command(number)[1] for number in (1, 2, 3)
    ]


def test_shadow_sends_the_same_requests(hook, launch, run, llm, tmp_path):
    def sent():
        run(None, tmp_path)
        return support.without_ids([request["messages"] for request in llm.requests])

    alone = sent()
    hook()
    monitor = launch("shadow", support.SHADOW, task="hard-0")
    assert [sent() == alone for _ in range(TRIALS)] == [True] * TRIALS
    assert [record.flag.action for record in records(monitor)] == ["audit"] * TRIALS
    assert "earlyeval" not in json.dumps(json.loads((tmp_path / "trajectory.json").read_text())[-1])


def test_a_fault_is_counted_and_the_run_finishes(hook, launch, run, monkeypatch):
    hook()
    monitor = launch(task="hard-0", strict=0)
    support.inject("reader", monitor, monkeypatch.setattr)
    for _ in range(TRIALS):
        before = len(monitor.home.faults())
        assert run(None)[:2] == ("finished", LENGTH)
        assert len(monitor.home.faults()) > before


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conforms(check, hook, run, tmp_path):
    def play(task, folder):
        sent = run(task, work := folder.with_name("work"))[1]
        shutil.copy(work / "trajectory.json", folder)
        return sent

    hook()
    check(play, tmp_path)
