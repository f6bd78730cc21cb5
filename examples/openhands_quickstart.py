"""One small OpenHands sweep, three times: in full, under `sampled` and under `failure-only`.

The conversations, their tools and the policies are real. The LLM is a script, so no key is
needed. It plays a weak agent, which passes mostly the SWE-bench Verified tasks that others did.
"""

import json
import os
import random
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
from openhands.tools.file_editor import FileEditorTool

from earlyeval_adapter import Monitor, hosts
from earlyeval_adapter.models.file import load_model
from earlyeval_adapter.testing.llm import ScriptedLLM, reply, turn
from earlyeval_openhands import watch

HISTORY = load_model("swe-bench-verified")
TASKS = sorted(HISTORY.tasks)[::6]
PAST, DICE = HISTORY.predictor.belief(), random.Random(0)
SOLVES = {task for task in TASKS if DICE.random() < PAST.forecast(task).chance ** 3}


def scripted_model(request):
    """Writes a fix in its fourth step, or else looks around for twelve steps and gives up."""
    job, step = json.loads(request["messages"][1]["content"][0]["text"]), turn(request) + 1
    solves = job["task"] in SOLVES
    if step == (5 if solves else 12):
        return reply(None, ("finish", {"message": "Fixed." if solves else "I could not fix it."}))
    edit = {"command": "view", "path": f"{job['folder']}/missing_{step}.py"}
    if solves and step == 4:
        edit = {"command": "create", "path": f"{job['folder']}/fix.py", "file_text": "pass"}
    return reply("Let me try this.", ("file_editor", edit))


def sweep(policy, scratch):
    """Returns the monitor, each task's decision and outcome, and the number of model requests."""
    # `home` keeps the demo out of your own ledger, and each sweep from learning from the last.
    monitor, results = Monitor(None, policy, sweep="demo", home=scratch / policy), {}
    with ScriptedLLM(scripted_model) as llm:
        settings = {"model": "openai/gpt-4o", "base_url": llm.url, "api_key": "unused"}
        for task in TASKS:
            folder = scratch / policy / task
            agent = Agent(llm=LLM(**settings), tools=[Tool(name=FileEditorTool.name)])
            conversation = Conversation(agent, workspace=folder, visualizer=None)
            watcher = watch(conversation, monitor, task=task, tasks=TASKS, graded=True)
            conversation.send_message(json.dumps({"task": task, "folder": str(folder)}))
            conversation.run()
            watcher.grade(passed := (folder / "fix.py").exists())
            results[task] = watcher.decision, passed
            conversation.close()
    return monitor, results, len(llm.requests)


def main(scratch):
    print(f"{len(TASKS)} real OpenHands conversations a sweep, with a scripted LLM.\n", flush=True)
    _, results, in_full = sweep("off", scratch)
    true = sum(passed for _, passed in results.values()) / len(TASKS)
    print(f"In full: the true score is {true:.1%}, for {in_full} requests.", flush=True)
    for policy in ("sampled", "failure-only"):
        monitor, results, requests = sweep(policy, scratch)
        print(f"\nUnder `{policy}`: {requests} requests. The true score is {true:.1%}.")
        print(*hosts.summary(monitor)[1:], sep="\n")
        stops = [(task, decision) for task, (decision, _) in results.items() if decision.stop]
        for task, surest in sorted(stops, key=lambda stop: stop[1].failure)[-1:]:
            print(f"  For example, {task}: {surest.reason}.", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
