"""Real harness commands against a scripted model."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing import EAGER, write_model
from earlyeval_adapter.testing.llm import reply, turn

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
#: Requests in a run that nothing stops, and in one that is stopped.
FULL, STOPPED = 6, 3
SANDBOX = ["-e", "examples.harbor_sandbox:FolderEnvironment"]
PLAIN = ["-a", "tests.tbench.agents:Plain", "-e", "tests.tbench.agents:Counted"]
TERMINUS = ["-a", "terminus-2", "--ak", "record_terminal_session=false"]


def task_in(request):
    return re.search(r"Solve <(.+?)>", json.dumps(request["messages"]))[1]


def terminus(keys=None, *, done=False):
    commands = [{"keystrokes": f"{keys}\n", "duration": 0.01}] if keys else []
    fields = {"analysis": "Hmm.", "plan": "Go on.", "commands": commands, "task_complete": done}
    return reply(json.dumps(fields))


def script(request):
    """Four commands and two claims to be done. The last command solves tasks named pass-*."""
    step = turn(request) + 1
    if step == 4 and task_in(request).startswith("pass"):
        return terminus("touch solved")
    return terminus(f"echo step {step}") if step <= 4 else terminus(done=True)


def one_command(request):
    """For the agent with no log. It solves tasks named pass-*."""
    return reply("touch solved" if task_in(request).startswith("pass") else "true")


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)


class Rig:
    """A folder with tasks, a model and a ledger of its own."""

    def __init__(self, folder, llm, boxes):
        self.folder, self.llm, self.boxes = folder, llm, boxes
        self.home = Home(folder / "state")
        self.ledger = Ledger(self.home)
        self.model = folder / "model"
        self.job = folder / "jobs/job"
        self.env = {
            "PATH": os.pathsep.join([str(BIN), os.defpath]),
            "PYTHONPATH": str(ROOT),
            "HOME": str(folder),
            "TMPDIR": str(boxes),
            "COLUMNS": "200",
            "TYPER_STANDARD_TRACEBACK": "1",
            "EARLYEVAL_HOME": str(self.home.path),
            "EARLYEVAL_STRICT": "1",
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OPENAI_API_KEY": "scripted",
            "OPENAI_BASE_URL": llm.url,
        }

    def tasks(self, *names, **options):
        from examples.harbor_sandbox import write_task

        for name in names:
            write_task(self.folder / "tasks" / name, **options)

    def split(self, task):
        """Make it a multi-step task of two stages."""
        folder = self.folder / "tasks" / task
        (folder / "task.toml").write_text('[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n')
        for stage in ("one", "two"):
            (folder / "steps" / stage).mkdir(parents=True)
            (folder / "steps" / stage / "instruction.md").write_text(f"Solve <{task}>.")

    def train(self, hard, easy=()):
        others = {kind: [f"other-{kind}-{n}" for n in range(5)] for kind in ("hard", "easy")}
        write_model(self.model, hard=[*hard, *others["hard"]], easy=[*easy, *others["easy"]])

    def plugin(self, policy="dual", settings=EAGER):
        options = [f"model={self.model}", f"policy={policy}", f"set={' '.join(settings)}"]
        return ["--plugin", "earlyeval", *(word for o in options for word in ("--pk", o))]

    def launcher(self, policy="dual", settings=EAGER):
        sets = (word for setting in settings for word in ("--set", setting))
        return ["earlyeval", "run", "--model", self.model, "--policy", policy, *sets, "--"]

    def harbor(self, *options):
        job = ["-o", "jobs", "--job-name", self.job.name, "-n", "8", "-q", "-y"]
        return ["harbor", "run", "-p", "tasks", *job, "-m", "openai/scripted", *options]

    def resume(self, *options):
        return ["harbor", "job", "resume", "-p", self.job, *options]

    def start(self, *command):
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *command, code=0):
        with self.start(*command) as process:
            try:
                output, _ = process.communicate(timeout=900)
            finally:
                process.kill()
        assert process.returncode == code, f"exit code {process.returncode}\n{output}"
        return output

    def sweeps(self):
        return self.ledger.sweeps()

    def records(self):
        return [record for sweep in self.sweeps() for record in self.ledger.runs(sweep.id)]

    def results(self):
        """Harbor's result for each trial, by its name."""
        paths = self.job.glob("*/result.json")
        return {path.parent.name: json.loads(path.read_text()) for path in paths}

    def stats(self):
        return json.loads((self.job / "result.json").read_text())["stats"]

    def saved(self):
        """The job's runs as training would read them, by name."""
        sweeps = read_sweeps([self.job], lambda run: run)
        return {run.run: run for sweep in sweeps for _, run in sweep.runs}

    def drop_empty_results(self):
        """Those that a kill caught as Harbor wrote them, which its resume cannot get past."""
        for path in self.job.rglob("result.json"):
            if not path.stat().st_size:
                path.unlink()

    def starts(self):
        """The sandboxes that were started."""
        path = self.folder / "starts"
        return path.read_text().split() if path.exists() else []

    def report(self, name="job"):
        (sweep, *_) = json.loads(self.run("earlyeval", "report", name, "--json"))["sweeps"]
        return sweep

    def requests(self):
        return Counter(map(task_in, self.llm.requests))
