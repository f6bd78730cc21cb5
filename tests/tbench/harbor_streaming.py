"""The real `harbor` command and its streaming, with a folder for Docker and a command for SSH.

Harbor streams only from its built-in environments, so this one stands in for all of them.
"""

from contextlib import asynccontextmanager
from types import SimpleNamespace

from harbor.cli.main import app
from harbor.environments import factory
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.environments.ssh import StreamHandle

from tests.tbench.agents import Shared

sandboxes = {}


class Streaming(Shared):
    @property
    def capabilities(self):
        return EnvironmentCapabilities(stream=True)

    @property
    def stream_handle(self):
        sandboxes[self.session_id] = self
        return StreamHandle(provider="docker", reference={"id": self.session_id})

    @classmethod
    @asynccontextmanager
    async def connect_ssh(cls, handle):
        sandbox = sandboxes[handle.reference["id"]]

        async def run(command):
            await sandbox.exec(f"({command}) > /app/stream")
            return (sandbox.root / "app/stream").read_bytes()

        yield SimpleNamespace(run=run)


factory._load_environment_class = lambda kind: Streaming
app()
