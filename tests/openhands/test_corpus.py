"""Real runs, played through a real conversation, are judged as replay judges them."""

from collections.abc import Iterator
from typing import Any

import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.replay.simulate import Conditions, ScoredRun, simulate
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing.llm import ScriptedLLM, reply
from earlyeval_openhands import watch
from tests.openhands import support

support.need_sdk()
pytestmark = pytest.mark.slow

from openhands.sdk import LLM, Agent, Conversation, Tool  # noqa: E402
from openhands.sdk.tool import Action, Observation, ToolDefinition, ToolExecutor, register_tool  # noqa: E402
from pydantic import ConfigDict  # noqa: E402

MODEL = "swe-bench-verified"
SETTINGS = ["warmup=0", "enforce=1", "success_threshold=0.75", "failure_threshold=0.75"]
TOOLS = ("execute_bash", "str_replace_editor", "execute_ipython_cell", "browser", "web_read")


class AnyAction(Action):
    model_config = ConfigDict(extra="allow")


class RecordedObservation(Observation):
    exit_code: int | None = None


class Tape:
    """Stands in for the model and for the tools, by playing back what they did."""

    steps: Iterator[Any]

    def respond(self, request):
        self.step = step = next(self.steps)
        return reply(step.thought, *((call.tool, call.arguments) for call in step.calls))

    def __call__(self, action, conversation=None):
        return RecordedObservation.from_text(self.step.observation, exit_code=self.step.exit_code)


TAPE = Tape()


class RecordedTool(ToolDefinition):
    @classmethod
    def create(cls, conv_state=None):
        kinds = {"action_type": AnyAction, "observation_type": RecordedObservation}
        executor = type("Executor", (ToolExecutor,), {"__call__": staticmethod(TAPE)})()
        return [
            type(f"Recorded_{name}", (cls,), {"name": name, "__module__": __name__})(
                description=name, executor=executor, **kinds
            )
            for name in TOOLS
        ]


register_tool("recorded", RecordedTool)


def replayed(run, monitor):
    predictor = monitor.model.predictor
    readings = predictor.reader(run.task).read(predictor.encoder(run.prompt)(run.steps))
    (played,) = simulate(
        [ScoredRun(run, readings=readings)], predictor, monitor.policy, Conditions()
    )
    return played


def live(run, monitor, folder):
    """The decision before each request, then the last one, and the number of requests."""
    decisions = []

    def respond(request):
        decisions.append(watcher.decision)
        return TAPE.respond(request)

    TAPE.steps = iter(run.steps)
    with ScriptedLLM(respond) as llm:
        settings = LLM(model="openai/gpt-4o", base_url=llm.url, api_key="x", num_retries=0)
        agent = Agent(llm=settings, tools=[Tool(name="recorded")])
        conversation = Conversation(agent, workspace=folder, visualizer=None, stuck_detection=False)
        watcher = watch(conversation, monitor, task=run.task)
        while (left := len(run.steps) - len(llm.requests)) and not watcher.decision.stop:
            conversation.max_iteration_per_run = left
            conversation.send_message("Go on" if llm.requests else run.prompt)
            conversation.run()
        conversation.close()
    return [*decisions[1:], watcher.decision], len(llm.requests)


def test_live_and_replay_stop_at_the_same_step_with_the_same_scores(corpus, tmp_path):
    logs = sorted((corpus / "swe-bench/openhands_claude-3.5-sonnet/llm_completions").iterdir())
    (sweep,) = read_sweeps(logs[:: len(logs) // (10 * support.TRIALS)], lambda run: run)
    stops = []
    for number, (_, run) in enumerate(sweep.runs):
        settings = [*SETTINGS, f"min_step={3 + number % 15}"]  # so that stops fall at many steps
        monitor = Monitor(MODEL, "dual", settings=settings, home=tmp_path / run.task)
        played = replayed(run, monitor)
        decisions, sent = live(run, monitor, tmp_path)
        steps, last = played.record.usage.steps, decisions[-1]
        assert (last.stop, last.step, sent) == (played.record.stopped, steps, steps), run.task
        # A finished run's last step is never judged, and the SDK's finish tool is not V0's.
        judged = steps if last.stop else steps - 1
        for column, head in enumerate(("success", "failure")):
            expected = [scores[column] for scores in played.judge.scores[:judged]]
            scores = [getattr(decision, head) for decision in decisions[:judged]]
            assert scores == pytest.approx(expected), run.task
        stops.append(steps if last.stop else None)
    print("stopped at", stops)
    assert None in stops and any(stops), "the sample must have runs of both kinds"
