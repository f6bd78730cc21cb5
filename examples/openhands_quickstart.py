"""Run one OpenHands conversation twice: alone, then with early stopping.

The conversation and its terminal are real. The model is scripted, so no key is needed.
"""

import os
import tempfile
from pathlib import Path

# Before OpenHands is imported: no telemetry, no downloads, no chatter.
os.environ.update(
    DO_NOT_TRACK="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LMNR_PROJECT_API_KEY="",
    LOG_LEVEL="ERROR",
    OPENHANDS_SUPPRESS_BANNER="1",
)

from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.terminal import TerminalTool

from earlyeval_adapter import Monitor
from earlyeval_adapter.testing.llm import ScriptedLLM, reply, turn
from earlyeval_openhands import watch

MODEL = "swe-bench-verified"
TASK = "sympy__sympy-13798"
STEPS = 20
# A sweep of one run has no outcomes to warm up on, and no budget of errors to spend.
DEMO = ["warmup=0", "failure_threshold=0.8", "enforce=1"]


def flounder(request):
    """An agent that searches and tests in vain, and then gives up."""
    step = turn(request) + 1
    if step == STEPS:
        return reply(None, ("finish", {"message": "I could not fix it."}))
    command = f"grep -rn unused_{step} ." if step % 2 else f"bash tests/run_{step}.sh"
    return reply("Let me try something else.", ("terminal", {"command": command}))


def start(llm, folder):
    model = LLM(model="openai/gpt-4o", base_url=llm.url, api_key="unused", usage_id="agent")
    terminal = Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})
    conversation = Conversation(
        Agent(llm=model, tools=[terminal]), workspace=folder, visualizer=None
    )
    conversation.send_message("Let latex() take any mul_symbol.")
    return conversation


def main(folder):
    print(f"A real OpenHands conversation on {TASK}, with a scripted model in place of an LLM.")
    print(f"Warm-up and audits are turned off for this demo: {' '.join(DEMO)}.")
    print("A real sweep stops nothing until 20 of its runs have been graded.\n")

    with ScriptedLLM(flounder) as alone:
        conversation = start(alone, folder / "alone")
        conversation.run()
        conversation.close()
    print(f"Without early stopping: {len(alone.requests)} model requests")

    with ScriptedLLM(flounder) as watched:
        conversation = start(watched, folder / "watched")
        # Early stopping is these two lines. `home` keeps the demo out of your own ledger.
        monitor = Monitor(MODEL, "failure-only", settings=DEMO, home=folder)
        watcher = watch(conversation, monitor, task=TASK)
        conversation.run()
        conversation.close()
    print(f"With early stopping:    {len(watched.requests)} model requests\n")

    decision = watcher.decision
    print(f"Decision: {decision.reason}")
    print(f"Policy {decision.policy}, model {decision.model}")
    print(f"Requests saved: {len(alone.requests) - len(watched.requests)} of {len(alone.requests)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
