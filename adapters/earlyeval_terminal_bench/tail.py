"""Reading a log that an agent is still writing, on this machine or inside the sandbox."""

from __future__ import annotations

import asyncio
import json
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.runs.files import MAX_BYTES
from earlyeval_terminal_bench.steps import Log, log_of


class Tail:
    def __init__(self, trial: Any, name: str, *, streamed: bool) -> None:
        self._environment = trial.agent_environment
        self._remote = trial.agent.environment_logs_dir / name
        self._local: Path | None = None
        self._streamed = streamed
        if streamed and trial.result.step_results:
            self._local = trial.paths.step_agent_dir(trial.result.step_results[-1].step_name) / name
        elif streamed or self._environment.is_path_mounted(
            self._remote.parent, trial.paths.agent_dir
        ):
            self._local = trial.paths.agent_dir / name
        #: Seconds between looks. A look into the sandbox costs a command there.
        self.interval = 0.1 if self._local else 1.0
        self._size = 0
        self._whole = b""
        self._torn = False

    async def read(self) -> Log | None:
        """The log, if it has changed and is not in the middle of being written."""
        size, data = await (self._read_local(self._local) if self._local else self._read_remote())
        if size == self._size:
            return None
        if size > MAX_BYTES:
            raise SetupError(f"{self._remote}: too large to follow")
        self._size = size
        try:
            # In a thread, since all of a job's trials share one event loop.
            document = await asyncio.to_thread(json.loads, data)
        except ValueError:
            self._torn = True
            return None
        self._whole, self._torn = data, False
        return await asyncio.to_thread(log_of, document)

    async def mend(self) -> None:
        """An agent that was killed as it rewrote its log gets the last whole version back."""
        await self.read()
        if self._torn and not self._streamed:
            with TemporaryDirectory() as folder:
                (copy := Path(folder, self._remote.name)).write_bytes(self._whole)
                await self._environment.upload_file(copy, str(self._remote))

    async def _read_local(self, path: Path) -> tuple[int, bytes]:
        # The sandbox can write here, so a link could lead to any file of this machine.
        size = path.stat().st_size if path.is_file() and not path.is_symlink() else 0
        if size in (0, self._size) or size > MAX_BYTES:
            return size, b""
        data = await asyncio.to_thread(path.read_bytes)
        return len(data), data

    async def _read_remote(self) -> tuple[int, bytes]:
        path = shlex.quote(str(self._remote))
        command = (
            f"size=$([ -f {path} ] && wc -c < {path} || echo 0); echo $size; "
            f"[ $size -eq {self._size} -o $size -gt {MAX_BYTES} ] || cat {path}"
        )
        size, _, text = ((await self._environment.exec(command)).stdout or "").partition("\n")
        return int(size), text.encode()
