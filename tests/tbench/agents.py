"""Agents and sandboxes that the tests name on Harbor's command line."""

import asyncio
import json
import os
import shlex
from pathlib import Path
from urllib.request import urlopen

from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.trajectories import Trajectory

from examples.harbor_sandbox import FolderEnvironment


class Counted(FolderEnvironment):
    """Notes each start in the file `starts`. A task named no-sandbox gets none."""

    async def start(self, force_build):
        with Path("starts").open("a") as starts:
            print(self.trial_paths.trial_dir.name, file=starts)
        await super().start(force_build)
        if self.environment_name == "no-sandbox":
            raise RuntimeError("the image could not be built")


class Shared(FolderEnvironment):
    """A sandbox with a service of the task's own, which a stop must leave alone."""

    async def start(self, force_build):
        await super().start(force_build)
        await self.exec("sleep 900 >/dev/null 2>&1 & echo $! > service.pid")

    async def stop(self, delete):
        await self.exec("kill $(cat service.pid)")
        await super().stop(delete)


class Tearing(Shared):
    """The first look at the log fails, and the kill comes just as the agent is rewriting it."""

    looked = False

    async def exec(self, command, **options):
        if "wc -c" in command and not self.looked:
            self.looked = True
            raise ConnectionError
        if "kill -KILL" in command:
            command += "; truncate -s 100 /logs/agent/*trajectory.json"
        return await super().exec(command, **options)


class ApiConnectionError(Exception):
    """Harbor knows an outage by the name of the exception."""


class Plain(BaseAgent):
    """Keeps no log. It asks the model once, and runs the answer as a command."""

    @staticmethod
    def name():
        return "plain"

    def version(self):
        return "1"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        command = await asyncio.to_thread(self._ask, instruction)
        if command == "outage":
            raise ApiConnectionError
        context.n_input_tokens, context.n_output_tokens, context.cost_usd = 100, 10, 0.25
        await environment.exec(command)

    def _ask(self, instruction):
        request = {"model": "scripted", "messages": [{"role": "user", "content": instruction}]}
        url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
        with urlopen(url, json.dumps(request).encode()) as response:
            return json.load(response)["choices"][0]["message"]["content"]


class Installed(BaseInstalledAgent):
    log = "/logs/agent/trajectory.json"

    @staticmethod
    def name():
        return "scripted"

    async def install(self, environment):
        pass

    async def run(self, instruction, environment, context):
        program = Path(__file__).with_name("atif_program.py")
        words = ["python", str(program), os.environ["OPENAI_BASE_URL"], instruction, self.log]
        await self.exec_as_agent(environment, shlex.join(words))

    def populate_context_post_run(self, context):
        context.n_input_tokens = 123


class Live(Installed):
    live_trajectory = True


class Silent(Live):
    log = "/app/elsewhere.json"


class Unconverted(Installed):
    """It keeps a session of its own, which Harbor would stream but cannot convert."""

    log = "/logs/agent/sessions/session.jsonl"

    @property
    def remote_session_logs_dir(self):
        return self.environment_logs_dir / "sessions"


class Streamed(Unconverted):
    """Like Claude Code."""

    def convert_trajectory(self, logs_dir):
        path = logs_dir / "sessions/session.jsonl"
        return Trajectory.model_validate_json(path.read_text()) if path.exists() else None

    def populate_context_post_run(self, context):
        super().populate_context_post_run(context)
        converted = self.convert_trajectory(self.logs_dir).model_dump_json()
        (self.logs_dir / "trajectory.json").write_text(converted)
