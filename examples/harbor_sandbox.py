"""A Harbor environment that needs no Docker, and tasks that run in it.

The "container" is a temporary folder, so it isolates nothing. Use it with scripted models only.
"""

import asyncio
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

_CONTAINER_PATH = re.compile(r"(?<![\w./-])/(?=(?:app|installed-agent|logs|tests)\b)")

#: Keeps Harbor and LiteLLM off the network.
OFFLINE = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_API_KEY": "scripted",
}


def write_task(folder: Path, *, check: str = "[ -f solved ]", settings: str = "") -> None:
    """A task that is named after its folder, and passed by making a file called `solved`."""
    (folder / "environment").mkdir(parents=True)
    (folder / "tests").mkdir()
    (folder / "environment/Dockerfile").write_text("FROM scratch\n")
    (folder / "task.toml").write_text(settings)
    (folder / "instruction.md").write_text(f"Solve <{folder.name}>.\n")
    test = f"#!/bin/sh\n({check} && echo 1 || echo 0) > ../logs/verifier/reward.txt\n"
    (folder / "tests/test.sh").write_text(test)


class FolderEnvironment(BaseEnvironment):
    """With `--ek auto_mounting=true`, the logs are shared with the trial's folder as they grow."""

    @staticmethod
    def type():
        return "folder"

    @property
    def capabilities(self):
        return EnvironmentCapabilities(mounted=True)

    def _validate_definition(self):
        pass

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp(prefix="box"))
        for name in ("app", "tests", "logs/artifacts"):
            (self.root / name).mkdir(parents=True)
        for logs in (self.trial_paths.agent_dir, self.trial_paths.verifier_dir):
            if self.auto_mounting:
                (self.root / "logs" / logs.name).symlink_to(logs.absolute())
            else:
                (self.root / "logs" / logs.name).mkdir()

    async def stop(self, delete):
        await self.exec("tmux kill-server")  # this sandbox's own: see TMUX_TMPDIR
        shutil.rmtree(self.root, ignore_errors=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        """As with `docker exec`, cancelling this leaves the command running."""
        own = {"HOME": str(self.root), "TMUX_TMPDIR": str(self.root)}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        process = await asyncio.create_subprocess_exec(
            *("bash", "-c", self._outside(command)),
            cwd=self._outside(cwd or "/app"),
            env={"PATH": path, **OFFLINE, **(self._merge_env(env) or {}), **own},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        out, err = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=out.decode(), stderr=err.decode(), return_code=process.returncode)

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._outside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._outside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._outside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._outside(source_dir), target_dir, dirs_exist_ok=True)

    def _outside(self, text):
        return _CONTAINER_PATH.sub(f"{self.root}/", str(text))
