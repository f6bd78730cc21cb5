"""Conversations on the real agent server, against a scripted model."""

import time
from itertools import count

import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.launch.reopen import reopen
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing import EAGER, SKIP_ALL
from earlyeval_adapter.testing.llm import ScriptedLLM, reply
from earlyeval_openhands import sdk, watch
from tests.openhands import support
from tests.openhands.support import HARD, LENGTH, TRIALS, ran, records, requests, script

support.need_sdk()
if not support.release("openhands-agent-server"):
    pytest.skip("needs openhands-agent-server", allow_module_level=True)

from openhands.sdk import Conversation, RemoteConversation, Workspace  # noqa: E402
from openhands.sdk.conversation.exceptions import ConversationRunError  # noqa: E402

pytestmark = pytest.mark.slow
LATENCY = 0.4


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def server(store):
    with support.agent_server(store) as address:
        yield address


@pytest.fixture
def llm():
    with ScriptedLLM(script(), latency=LATENCY) as llm:
        yield llm


@pytest.fixture(scope="module")
def made(server):
    yield (made := [])
    support.close_all(made)


@pytest.fixture
def converse(server, made, llm, tmp_path):
    numbers = count()

    def converse(prompt="Fix the bug", folder=None, **options):
        folder = folder or tmp_path / f"work-{next(numbers)}"
        folder.mkdir(exist_ok=True)
        workspace = Workspace(host=server, working_dir=str(folder))
        agent = support.agent(llm)
        options["delete_on_close"] = False  # server 1.34 can hang on many deletions at once
        conversation = Conversation(agent, workspace=workspace, visualizer=None, **options)
        conversation.folder = folder
        made.append(conversation)
        if prompt:
            conversation.send_message(prompt)
        return conversation

    return converse


@pytest.fixture
def hook(monkeypatch):
    for name in ("__init__", "_initialize_connection"):
        if hasattr(RemoteConversation, name):
            monkeypatch.setattr(RemoteConversation, name, getattr(RemoteConversation, name))
    return sdk.hook_remote


def drop(conversation, when):
    """Lose events on their way from the socket."""
    deliver = conversation._ws_client.callback
    conversation._ws_client.callback = lambda event: None if when(event) else deliver(event)


def test_one_aborted_request_at_most_and_no_tool(hook, launch, converse, llm):
    hook()
    monitor = launch()
    for task in HARD[:TRIALS]:
        llm.requests.clear()
        arrived = []
        conversation = converse(tags={"task": task}, callbacks=[arrived.append])
        for _ in range(2):  # the SDK alone would resume
            conversation.run(timeout=120)
        # The server's own word ended `run()`, not the timer that stands in for a dead socket.
        states = [event.value for event in arrived if getattr(event, "key", "") == "full_state"]
        time.sleep(2 * LATENCY)
        assert conversation.state.execution_status == "paused"
        assert states[-1]["execution_status"] == "paused"
        assert len(requests(llm)) in (3, 4)
        assert ran(conversation.folder) == [1, 2, 3]
    assert [(r.stopped, r.flag.step) for r in records(monitor)] == [(True, 3)] * TRIALS


def test_a_skip_makes_no_request_not_even_for_a_title(hook, launch, converse, llm, store):
    def saved(conversation):
        (sweep,) = read_sweeps([*store.rglob(conversation.id.hex)], lambda run: len(run.steps))
        return [(run.task, run.stopped, steps) for run, steps in sweep.runs]

    hook()
    launch(settings=SKIP_ALL, sweep="nightly")
    first = converse(tags={"task": "hard-0"})
    first.run(timeout=120)
    monitor = launch(settings=SKIP_ALL, sweep="nightly")
    second = converse(None, first.folder, conversation_id=first.id)
    second.run(timeout=120)
    time.sleep(2 * LATENCY)
    assert llm.requests == []
    assert [(record.skipped, record.error) for record in records(monitor)] == [(True, False)]
    assert saved(first) == [("hard-0", True, 0)]

    reopen(monitor.ledger, *monitor.ledger.sweeps())
    llm.latency = 0
    for client in (first, second):  # as if their processes had ended
        drop(client, lambda event: True)
    converse(None, first.folder, conversation_id=first.id).run(timeout=120)
    assert saved(first) == [("hard-0", False, LENGTH)]


def test_an_outage_is_an_error_and_the_iteration_limit_is_not(converse, llm, monitor):
    for task, llm.script in [("even-0", support.outage), ("even-1", script())]:
        conversation = converse(max_iteration_per_run=1)
        watch(conversation, monitor, task=task)
        with pytest.raises(ConversationRunError):
            conversation.run(timeout=120)
    assert [(r.ended, r.error) for r in records(monitor)] == [(True, True), (True, False)]


def test_a_script_that_runs_until_finished_gets_out(converse, llm, monitor):
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    conversation.run(timeout=120)
    time.sleep(2 * LATENCY)  # for the last word from the socket
    for _ in range(20):
        conversation.run()
    assert (conversation.state.execution_status, watcher.decision.stop) == ("finished", True)
    assert ran(conversation.folder) == [1, 2, 3]


def test_a_stop_on_a_plain_message_outlasts_the_users_reply(converse, llm, monitor):
    llm.script, llm.latency = script({3: lambda: reply("What now?")}), 0
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    conversation.run(timeout=120)
    conversation.send_message("Go on")
    conversation.run(timeout=120)
    assert (watcher.decision.stop, len(requests(llm))) == (True, 3)


def test_an_agent_that_finishes_before_the_stop_reaches_it_keeps_its_outcome(
    converse, llm, monitor
):
    llm.latency = 0
    conversation = converse()
    conversation.interrupt = lambda: None
    watcher = watch(conversation, monitor, task="hard-0")
    conversation.run(timeout=120)
    watcher.grade(True)
    assert [(r.stopped, r.outcome, r.usage.steps) for r in records(monitor)] == [
        (False, True, LENGTH)
    ]


def test_repeated_events_count_once(converse, llm, monitor):
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    deliver = conversation._ws_client.callback
    conversation._ws_client.callback = lambda event: (deliver(event), deliver(event))
    conversation.run(timeout=120)
    assert (watcher.decision.step, ran(conversation.folder)) == (3, [1, 2, 3])


def test_a_second_client_rebuilds_the_run(converse, llm, model):
    monitor = Monitor(model, "dual", settings=EAGER)
    llm.script = script({2: lambda: reply("What now?")})
    first = converse()
    first.run(timeout=120)
    second = converse("Go on", first.folder, conversation_id=first.id)
    watcher = watch(second, monitor, task="hard-0")
    second.run(timeout=120)
    assert (watcher.decision.step, ran(first.folder)) == (3, [1, 3])


def test_events_that_stop_arriving_are_reported(launch, converse, llm):
    llm.latency = 0
    monitor = launch(strict=0)
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    drop(conversation, lambda event: hasattr(event, "tool_call_id"))
    # The state still gets through, or the SDK would wait half a minute for it.
    conversation.run(timeout=120)
    assert not watcher.decision.stop
    assert [fault.where for fault in monitor.home.faults()] == ["event"]
    assert [record.usage.steps for record in records(monitor)] == [LENGTH]


def test_run_returns_when_the_socket_dies_after_a_stop(converse, monitor, monkeypatch):
    monkeypatch.setattr("earlyeval_openhands.watcher.CONFIRM_SECONDS", 1)
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    drop(conversation, lambda event: watcher.decision.stop)
    conversation.run(timeout=60)
    assert ran(conversation.folder) == [1, 2, 3]


def test_shadow_sends_the_same_requests(hook, launch, converse, llm, tmp_path):
    def sent():
        llm.requests.clear()
        converse(folder=tmp_path, tags={"task": "hard-0"}).run(timeout=120)
        return support.without_ids(requests(llm))

    llm.latency = 0
    alone = sent()
    hook()
    monitor = launch("shadow", support.SHADOW)
    assert [sent() == alone for _ in range(TRIALS)] == [True] * TRIALS
    assert [record.flag.action for record in records(monitor)] == ["audit"] * TRIALS


def test_a_fault_is_counted_and_the_run_finishes(hook, launch, converse, llm, monkeypatch):
    llm.latency = 0
    hook()
    monitor = launch(task="hard-0", strict=0)
    support.inject("reader", monitor, monkeypatch.setattr)
    for trial in range(1, TRIALS + 1):
        before = len(monitor.home.faults())
        conversation = converse()
        conversation.run(timeout=120)
        assert conversation.state.execution_status == "finished"
        assert len(requests(llm)) == LENGTH * trial
        assert len(monitor.home.faults()) > before
