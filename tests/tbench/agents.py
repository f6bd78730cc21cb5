"""Agents and sandboxes that the tests name on Harbor's command line."""

import os
import shlex
from pathlib import Path

from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.trajectories import Trajectory

from examples.harbor_sandbox import FolderEnvironment


class Shared(FolderEnvironment):
    """A sandbox with a service of the task's own, which a stop must leave alone."""

    async def start(self, force_build):
        await super().start(force_build)
        await self.exec("sleep 900 >/dev/null 2>&1 & echo $! > service.pid")

    async def stop(self, delete):
        await self.exec("kill $(cat service.pid)")
        await super().stop(delete)


class Tearing(Shared):
    """The kill always comes just as the agent is rewriting its log."""

    async def exec(self, command, **options):
        if "kill -KILL" in command:
            command += "; truncate -s 100 /logs/agent/*trajectory.json"
        return await super().exec(command, **options)


class Unwatchable(BaseInstalledAgent):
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


class Live(Unwatchable):
    live_trajectory = True


class Silent(Live):
    log = "/app/elsewhere.json"


class Streamed(Unwatchable):
    """Like Claude Code, it keeps a session of its own, which Harbor converts."""

    log = "/logs/agent/sessions/session.jsonl"

    @property
    def remote_session_logs_dir(self):
        return self.environment_logs_dir / "sessions"

    def convert_trajectory(self, logs_dir):
        path = logs_dir / "sessions/session.jsonl"
        return Trajectory.model_validate_json(path.read_text()) if path.exists() else None

    def populate_context_post_run(self, context):
        super().populate_context_post_run(context)
        converted = self.convert_trajectory(self.logs_dir).model_dump_json()
        (self.logs_dir / "trajectory.json").write_text(converted)
