"""Tasks, scripts and the agent server, shared by the tests of each generation of OpenHands."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.testing import EAGER
from earlyeval_adapter.testing.llm import reply, turn
from earlyeval_openhands.events import Steps

#: How often a test of a race repeats it.
TRIALS = int(os.environ.get("EARLYEVAL_TEST_TRIALS", "1"))
EASY, HARD, EVEN = ([f"{kind}-{n}" for n in range(60)] for kind in ("easy", "hard", "even"))
#: A scripted run has this many steps, and `EAGER` stops it after the third.
LENGTH = 7
SHADOW = [setting for setting in EAGER if "enforce" not in setting]

OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LMNR_PROJECT_API_KEY": "",
    "OH_ENABLE_VSCODE": "false",
    "OH_PRELOAD_TOOLS": "false",
    "OPENHANDS_SUPPRESS_BANNER": "1",
}


def release(package):
    try:
        return tuple(int(part) for part in version(package).split(".")[:2])
    except PackageNotFoundError:
        return ()


def need_sdk():
    if release("openhands-sdk") < (1, 27):
        pytest.skip("needs openhands-sdk 1.27 or later", allow_module_level=True)


def command(number):
    return "terminal", {"command": f"echo {number} >> ran.txt"}


def script(changes=None, command=command):
    """A command a step, then finish. `changes` maps a step's number to another response."""

    def respond(request):
        if not request.get("tools"):
            return reply("A title")
        number = turn(request) + 1
        if number in (changes or {}):
            return changes[number]()
        if number >= LENGTH:
            return reply(None, ("finish", {"message": "Done"}))
        return reply(f"Step {number}", command(number))

    return respond


def outage(request):
    raise ConnectionError  # the scripted server hangs up


def requests(llm):
    """The agent's own, without those for a title."""
    return [request for request in llm.requests if request.get("tools")]


def without_ids(sent):
    """Without what differs between any two runs: ids and times."""
    return re.sub(r"call_\w+|[\da-f-]{36}|\d{4}-\d\d-\d\d[T ][\d:.]+", "", json.dumps(sent))


def close_all(conversations):
    with ThreadPoolExecutor(32) as pool:  # a remote one takes five seconds
        list(pool.map(lambda conversation: conversation.close(), conversations))


def records(monitor):
    return [run for sweep in monitor.ledger.sweeps() for run in monitor.ledger.runs(sweep.id)]


def ran(workspace):
    path = workspace / "ran.txt"
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def agent(llm, *tools, **options):
    from openhands.sdk import Tool
    from openhands.tools.terminal import TerminalTool

    terminal = Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})
    return thinker(llm, terminal, *tools, **options)


def thinker(llm, *tools, model="openai/gpt-4o", **options):
    """With no terminal, which takes a second to start."""
    from openhands.sdk import LLM, Agent

    settings = LLM(model=model, base_url=llm.url, api_key="x", usage_id="agent", num_retries=0)
    return Agent(llm=settings, tools=[*tools], **options)


@contextmanager
def agent_server(folder):
    """The real agent server on loopback. Gives its address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    start = [sys.executable, "-m", "openhands.agent_server", "--host", "127.0.0.1", "--port", port]
    env = {**os.environ, "HOME": str(folder)}
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(start, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 300
        while not _healthy(address := f"http://127.0.0.1:{port}"):
            assert server.poll() is None, (folder / "server.log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.3)
        yield address
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


@contextmanager
def earlyeval_server(model, settings):
    """Gives its address and token."""
    options = ["--model", model, "--policy", "dual", *(f"--set={each}" for each in settings)]
    start = [sys.executable, "-m", "earlyeval_adapter", "serve", "--port", "0", *options]
    env = {**os.environ, "EARLYEVAL_TOKEN": (token := "a-token-for-this-test-only")}
    with subprocess.Popen(start, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://[\d.]+:\d+", server.stdout.readline())[0], token
        finally:
            server.kill()


def _healthy(address):
    try:
        with urlopen(f"{address}/health", timeout=5):
            return True
    except OSError:
        return False


PARTS = ("reader", "features", "model", "ledger")


def inject(part, monitor, setattr):
    """Make one part of our code fail."""
    predictor = type(monitor.model.predictor)
    if part == "features":
        setattr(predictor, "encoder", staticmethod(lambda prompt: fail))
    elif part == "model":
        setattr(predictor, "reader", lambda self, task: SimpleNamespace(read=fail))
    else:
        owner, name = {"reader": (Steps, "close"), "ledger": (Ledger, "save")}[part]
        setattr(owner, name, fail)


def fail(*args, **kwargs):
    raise RuntimeError("injected")
