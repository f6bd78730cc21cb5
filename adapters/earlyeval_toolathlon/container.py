"""Watches a task from inside its container, by asking the launcher's server on the host.

`place` copies this into Toolathlon's `configs/`. It is imported by every process there, one of
whose stdout picks docker or podman, so it needs only the standard library and prints nothing.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from earlyeval_adapter.client import Client, RemoteRun
from earlyeval_toolathlon.hook import Json, describe, install

MODULE = "utils.roles.task_agent"
#: One for each `earlyeval run` that is under way in this checkout.
SERVERS = "server-*.json"


def activate(folder: Path) -> None:
    servers = [json.loads(path.read_bytes()) for path in sorted(folder.glob(SERVERS))]
    if servers and MODULE not in sys.modules:
        sys.meta_path.insert(0, _AfterImport(servers))


class _AfterImport:
    """We are loaded in the middle of Toolathlon's imports, too early to import its agent."""

    def __init__(self, servers: list[Json]) -> None:
        self._servers = servers

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != MODULE:
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_hook(module: Any) -> None:
            execute(module)
            # Where the package itself is installed, it watches in process and needs no server.
            if not hasattr(module.TaskAgent, "_earlyeval"):
                install(module.TaskAgent, self._connect)

        spec.loader.exec_module = execute_and_hook
        return spec  # type: ignore[no-any-return]

    def _connect(self, agent: Any) -> _Link | None:
        with suppress(Exception):
            about = describe(agent)
            task, prompt = about["task_dir"].rpartition("/")[2], agent.task_config.task_str
            runs = []
            # A server takes only the runs whose output folder belongs to its own launch.
            for server in self._servers:
                client = Client(server["url"], server["token"])
                run = RemoteRun(client, about, about["run"], task=task, prompt=prompt, fresh=True)
                if run.started:
                    return _Link(run)
                runs.append(run)
            return next((_Link(run) for run in runs if not run.refused), None)
        print("earlyeval: this run could not be watched, and goes on", file=sys.stderr)
        return None


class _Link:
    def __init__(self, run: RemoteRun) -> None:
        self._run = run
        self._broken = False

    def feed(self, step: Json, *, last: bool) -> bool:
        return not self._broken and self._run.feed(step, last=last)

    def end(self, *, completed: bool) -> Json:
        return self._run.end(completed=completed)

    @contextmanager
    def guard(self, where: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._broken = True  # a step may be missing
            name = type(error).__name__
            print(f"earlyeval: fault in {where} ({name}); the run goes on", file=sys.stderr)
