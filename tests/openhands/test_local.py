"""Real local conversations of the SDK, against a scripted model."""

import asyncio
import json
import uuid
from functools import partial
from itertools import count

import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.launch.reopen import reopen
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing import EAGER, SKIP_ALL, conformance
from earlyeval_adapter.testing.llm import ScriptedLLM, reply, turn
from earlyeval_openhands import sdk, watch
from tests.openhands import support
from tests.openhands.support import (
    HARD,
    LENGTH,
    TRIALS,
    agent,
    command,
    ran,
    records,
    requests,
    script,
    thinker,
)

support.need_sdk()
pytestmark = pytest.mark.slow

from openhands.sdk import AgentContext, Conversation, LocalConversation, Tool  # noqa: E402
from openhands.sdk.conversation.exceptions import ConversationRunError  # noqa: E402
from openhands.sdk.hooks import HookConfig  # noqa: E402


@pytest.fixture
def llm():
    with ScriptedLLM(script()) as llm:
        yield llm


@pytest.fixture
def converse(llm, tmp_path):
    numbers, made = count(), []

    def converse(*tools, agent=agent, prompt="Fix the bug", **options):
        options.setdefault("workspace", tmp_path / f"work-{next(numbers)}")
        conversation = Conversation(agent(llm, *tools), visualizer=None, **options)
        conversation.folder = options["workspace"]
        made.append(conversation)
        if prompt:
            conversation.send_message(prompt)
        return conversation

    yield converse
    support.close_all(made)


@pytest.fixture
def hooked(monkeypatch):
    monkeypatch.setattr(LocalConversation, "__init__", LocalConversation.__init__)
    sdk.hook_local()


@pytest.mark.parametrize("awaited", [False, True], ids=["run", "arun"])
def test_no_request_and_no_tool_follows_the_decision(awaited, converse, llm, monitor):
    for task in HARD[:TRIALS]:
        llm.requests.clear()
        conversation = converse()
        watcher = watch(conversation, monitor, task=task)
        for _ in range(2):  # the SDK alone would resume
            asyncio.run(conversation.arun()) if awaited else conversation.run()
        assert (watcher.decision.stop, watcher.decision.verdict) == (True, "failure")
        assert (len(llm.requests), ran(conversation.folder)) == (3, [1, 2, 3])
        assert conversation.state.execution_status == "paused"


def test_concurrent_loops_all_stop(converse, llm, monitor):
    conversations = [converse() for _ in range(4)]
    watchers = [watch(c, monitor, task=t) for c, t in zip(conversations, HARD, strict=False)]

    async def run_all():
        await asyncio.wait_for(asyncio.gather(*(c.arun() for c in conversations)), 120)

    asyncio.run(run_all())
    assert [watcher.decision.step for watcher in watchers] == [3] * 4
    assert len(llm.requests) == 12


def test_parallel_calls_are_one_step(converse, llm, monitor):
    llm.script = script({3: lambda: reply(None, command(3), command(33))})
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    conversation.run()
    assert (watcher.decision.step, len(llm.requests)) == (3, 3)
    assert ran(conversation.folder) == [1, 2, 3, 33]


@pytest.mark.parametrize("awaited", [False, True], ids=["run", "arun"])
def test_invalid_calls_are_steps(awaited, converse, llm, monitor):
    invalid = ("no_such_tool", {})
    responses = iter([[command(1)], [invalid, command(2)], [invalid], [command(4)]])
    llm.script = lambda request: reply(None, *next(responses))
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    asyncio.run(conversation.arun()) if awaited else conversation.run()
    assert (watcher.decision.step, len(llm.requests), ran(conversation.folder)) == (3, 3, [1, 2])


def test_a_script_that_runs_until_finished_gets_out(converse, llm, monitor):
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    for _ in range(20):
        conversation.run()
    assert (conversation.state.execution_status, watcher.decision.stop) == ("finished", True)
    assert ran(conversation.folder) == [1, 2, 3]


def test_a_stop_on_a_plain_message_outlasts_the_users_reply(converse, llm, monitor):
    llm.script = script({3: lambda: reply("What now?")})
    conversation = converse()
    watcher = watch(conversation, monitor, task="hard-0")
    conversation.run()
    assert not watcher.decision.stop
    conversation.send_message("Go on")
    conversation.run()
    assert (watcher.decision.stop, len(llm.requests)) == (True, 3)


@pytest.mark.parametrize(
    ("last", "options"),
    [
        (lambda: reply("All done"), {}),
        (lambda: reply(None, ("finish", {"message": "Done"})), {}),
        (lambda: reply(None, command(3)), {"max_iteration_per_run": 3}),
    ],
    ids=["message", "finish", "limit"],
)
def test_a_runs_last_step_is_no_stop(last, options, converse, llm, monitor):
    llm.script = script({3: last})
    conversation = converse(**options)
    watcher = watch(conversation, monitor, task="hard-0")
    conversation.run()
    watcher.grade(True)
    (record,) = records(monitor)
    assert (record.flag, record.outcome, record.usage.steps) == (None, True, 3)


def test_the_sdks_hooks_do_not_unseat_us(converse, llm, monitor):
    hooks = HookConfig.from_dict({"PreToolUse": [{"matcher": "*", "hooks": [{"command": "true"}]}]})
    conversation = converse(hook_config=hooks, prompt=None)
    watch(conversation, monitor, task="hard-0")
    conversation.send_message("Fix the bug")
    conversation.run()
    assert len(llm.requests) == 3


def test_a_resumed_conversation_keeps_its_steps_and_its_stop(converse, llm, model, tmp_path):
    same = {"persistence_dir": tmp_path / "saved", "conversation_id": uuid.uuid4()}

    def pause_early(event):
        if type(event).__name__ == "ObservationEvent" and len(llm.requests) == 2:
            conversation.pause()

    for prompt, sent in [("Fix the bug", 2), (None, 3), (None, 3)]:
        monitor = Monitor(model, "dual", settings=EAGER)
        conversation = converse(**same, workspace=tmp_path, prompt=prompt, callbacks=[pause_early])
        watch(conversation, monitor, task="hard-0")
        conversation.run()
        assert len(llm.requests) == sent
    (record,) = records(monitor)
    assert record.flag.step == 3


def test_a_saved_conversation_reads_as_it_was_watched(converse, monitor, tmp_path):
    conversation = converse(persistence_dir=tmp_path / "saved")
    watch(conversation, monitor, task="hard-0")
    conversation.run()
    conversation.close()
    (tmp_path / "saved/report.json").write_text(json.dumps({"resolved_ids": ["hard-0"]}))
    (sweep,) = read_sweeps([tmp_path / "saved"], lambda run: run.steps)
    ((run, steps),) = sweep.runs
    assert (run.task, run.stopped, run.resolved, len(steps)) == ("hard-0", True, None, 3)
    (record,) = records(monitor)
    assert not record.usage.estimated
    assert record.usage.input_tokens == sum(step.input_tokens for step in steps)
    assert record.usage.cost == pytest.approx(sum(step.cost for step in steps))


def test_a_skip_outlasts_a_restart_until_it_is_reopened(converse, llm, model, tmp_path):
    same = {"persistence_dir": tmp_path / "saved", "conversation_id": uuid.uuid4()}

    def play():
        monitor = Monitor(model, "dual", settings=SKIP_ALL)
        conversation = converse(**same, workspace=tmp_path, prompt=None)
        watcher = watch(conversation, monitor, task="hard-0")
        conversation.send_message("Fix the bug")
        conversation.run()
        watcher.grade(True)
        conversation.close()
        ((saved, _),) = read_sweeps([tmp_path / "saved"], lambda run: None)[0].runs
        (record,) = records(monitor)
        return monitor, (len(llm.requests), record.skipped, record.outcome, saved.stopped)

    assert play()[1] == (0, True, None, True)
    monitor, again = play()
    assert again == (0, True, None, True)
    reopen(monitor.ledger, *monitor.ledger.sweeps())
    assert play()[1] == (LENGTH, False, True, False)


def test_a_conversation_that_is_under_way_is_not_skipped(converse, llm, skipping):
    llm.script = script({2: lambda: reply("What now?")})
    conversation = converse()
    conversation.run()
    assert not watch(conversation, skipping, task="hard-0").decision.stop


def test_an_outage_is_an_error_and_the_scripts_retry_keeps_the_draw(converse, llm, model):
    monitor = Monitor(model, "sampled", settings=["salt=1"])
    llm.script = support.outage
    for task in support.EVEN:
        conversation = converse(agent=thinker)
        if not watch(conversation, monitor, task=task).decision.stop:
            break
    with pytest.raises(ConversationRunError):
        conversation.run()
    lost = records(monitor)[-1]
    assert (lost.error, lost.outcome) == (True, None)

    llm.script = lambda request: reply("Done")
    conversation = converse(agent=thinker)
    watcher = watch(conversation, monitor, task=task)
    conversation.run()
    watcher.grade(False)
    (retry,) = (record for record in records(monitor) if record.task == task)
    assert (retry.draw, retry.error, retry.outcome) == (lost.draw, False, False)


def test_what_makes_a_new_job(converse, skipping, tmp_path):
    def jobs_after(*tasks, build=thinker, prompt="Fix {task} in {folder}"):
        for task in tasks:
            folder = tmp_path / uuid.uuid4().hex / task
            text = prompt.format(task=task, folder=folder)
            conversation = converse(agent=build, prompt=text, persistence_dir=folder)
            watch(conversation, skipping, task=task)
            conversation.run()
        return [len(skipping.ledger.runs(job.id)) for job in skipping.ledger.sweeps()]

    assert jobs_after("hard-0", "hard-1", "hard-0") == [3]
    assert jobs_after("hard-0", "hard-1", prompt="Fix {task} carefully") == [3, 2]
    context = AgentContext(system_message_suffix="Be brief.")
    assert jobs_after("hard-2", build=partial(thinker, agent_context=context)) == [3, 2, 1]
    assert jobs_after("hard-2", build=partial(thinker, model="openai/gpt-4.1")) == [3, 2, 1, 1]


def test_an_acp_agent_can_be_skipped(converse, skipping):
    from openhands.sdk.agent import ACPAgent

    conversation = converse(agent=lambda llm: ACPAgent(acp_command=["false"]), prompt=None)
    watch(conversation, skipping, task="hard-0")
    conversation.run()  # it would raise, since the command is no agent
    assert [record.skipped for record in records(skipping)] == [True]


def test_conversations_with_no_task_are_one_job_and_finish(hooked, launch, converse, llm):
    monitor = launch()
    for prompt in ("Fix this", "Fix that"):
        converse(prompt=prompt).run()
    assert (len(llm.requests), len(monitor.ledger.sweeps())) == (2 * LENGTH, 1)
    assert [record.hold for record in records(monitor)] == ["unknown-task"] * 2


def test_calling_watch_under_the_hook_makes_one_run(hooked, launch, converse, llm):
    monitor = launch()
    conversation = converse()
    watch(conversation, task="hard-0", tasks=HARD)
    conversation.run()
    assert [job.planned for job in monitor.ledger.sweeps()] == [len(HARD)]
    assert [(record.task, record.flag.step) for record in records(monitor)] == [("hard-0", 3)]


def test_a_sub_agent_is_not_a_run(hooked, launch, converse, llm):
    from openhands.tools.preset.default import register_builtins_agents
    from openhands.tools.task import TaskToolSet

    register_builtins_agents(enable_browser=False)
    monitor = launch(task="hard-0")
    delegate = ("task", {"prompt": "Be the child", "subagent_type": "general-purpose"})
    parent = script({1: lambda: reply(None, delegate)})

    def respond(request):
        if "Be the child" not in json.dumps(request["messages"][1]):
            return parent(request)
        done = turn(request) == 4
        return reply("Done") if done else reply(None, ("think", {"thought": str(turn(request))}))

    llm.script = respond
    converse(Tool(name=TaskToolSet.name)).run()
    assert len(llm.requests) == 3 + 5
    assert [record.flag.step for record in records(monitor)] == [3]


def test_shadow_sends_the_same_requests(launch, converse, llm, tmp_path, monkeypatch):
    def sent():
        llm.requests.clear()
        converse(workspace=tmp_path, tags={"task": "hard-0"}).run()
        return support.without_ids(llm.requests)

    alone = sent()
    monkeypatch.setattr(LocalConversation, "__init__", LocalConversation.__init__)
    sdk.hook_local()
    monitor = launch("shadow", support.SHADOW)
    assert [sent() == alone for _ in range(TRIALS)] == [True] * TRIALS
    assert [record.flag.action for record in records(monitor)] == ["audit"] * TRIALS


@pytest.mark.parametrize("part", support.PARTS)
def test_a_fault_is_counted_and_the_run_finishes(part, hooked, launch, converse, llm, monkeypatch):
    monitor = launch(task="hard-0", strict=0)
    support.inject(part, monitor, monkeypatch.setattr)
    for trial in range(1, TRIALS + 1):
        before = len(monitor.home.faults())
        conversation = converse()
        conversation.run()
        assert conversation.state.execution_status == "finished"
        assert len(requests(llm)) == LENGTH * trial
        assert len(monitor.home.faults()) > before


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conforms(check, hooked, converse, llm, tmp_path):
    def play(task, folder):
        llm.requests.clear()
        converse(persistence_dir=folder, tags={"task": task}).run()
        return len(llm.requests)

    check(play, tmp_path)
