"""A Monitor whose model, policy and ledger are a server's, for the shards of one sweep."""

from __future__ import annotations

import atexit
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.records import SweepRecord
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.live.sweep import Sweep
from earlyeval_adapter.live.watch import Decision, Watch
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.schema import Step
from earlyeval_adapter.serve.client import Client, Json, Refused, RemoteRun, Unreachable


class RemoteMonitor(Monitor):
    """Arguments left out come from `EARLYEVAL_SERVER`, `EARLYEVAL_TOKEN` and `EARLYEVAL_SWEEP`."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, sweep: str | None = None
    ) -> None:
        # Nothing is judged or recorded on this machine.
        super().__init__(policy="off", settings=(), sweep=sweep)
        url = url or os.environ.get("EARLYEVAL_SERVER", "")
        token = token or os.environ.get("EARLYEVAL_TOKEN", "").strip()
        if not url.startswith(("http://", "https://")):
            raise InputError(f"the server's address must start with http:// or https://: {url!r}")
        if not (token and token.isprintable()):  # else the HTTP library's error would quote it
            raise InputError(f"{url}: set EARLYEVAL_TOKEN to the server's token")
        if not self.name:
            raise InputError(f"{url}: shards are joined by name, so give each the same --sweep")
        self.client = Client(url, token)
        self._outbox: deque[Callable[[], object]] = deque()
        self._sending = threading.Lock()
        atexit.register(self._last_try)

    @property
    def watching(self) -> bool:
        return True

    def check(self) -> Json:
        """The ids of the server's policy and model. Raises if it cannot be used."""
        try:
            return self.client.post("about", {})
        except (Unreachable, Refused) as error:
            raise SetupError(f"{self.client.url}: {error}") from error

    def _new_sweep(self, about: SweepRecord, job: str, folder: Path | None) -> Sweep:
        return _Sweep(self, about, job, folder)

    def deliver(self, *sends: Callable[[], object]) -> None:
        """Send these in order, after all that the server has missed."""
        with self._sending:
            self._outbox += sends
            while self._outbox:
                try:
                    self._outbox[0]()
                except Unreachable:
                    return
                except Refused as refusal:
                    log.warning("the server refused a record", cause=str(refusal))
                self._outbox.popleft()

    def _last_try(self) -> None:
        self.client.paused_until = 0
        self.deliver()
        if self._outbox:
            log.warning("the server never got some records", count=len(self._outbox))


class _Sweep(Sweep):
    monitor: RemoteMonitor

    def __init__(
        self, monitor: RemoteMonitor, about: SweepRecord, job: str, folder: Path | None
    ) -> None:
        super().__init__(monitor, about, job, folder)
        # The id stands for the configuration, which can hold keys and so stays on this machine.
        self._named: Json = {"name": about.name, "config": {"digest": about.id}}
        self._named |= {"host": about.host, "agent": about.agent}

    def open(self, *, graded: bool) -> None:
        self._named["graded"] = graded

    def watch(
        self,
        task: str | None = None,
        *,
        run: str | None = None,
        prompt: str = "",
        checksum: str | None = None,
    ) -> Watch:
        self.monitor.deliver()
        run = run or uuid.uuid4().hex
        start = self._naming(run)
        task = str(task or self.monitor.task or "")
        start |= {"task": task, "prompt": prompt, "checksum": checksum}
        return _Watch(self, run, RemoteRun(self.monitor.client, **start))

    def _grade(self, run: str, resolved: bool) -> None:
        body = self._naming(run) | {"resolved": resolved}
        self.monitor.deliver(lambda: self.monitor.client.post("grade", body))

    def discard(self, run: str) -> None:
        self.monitor.deliver(lambda: self.monitor.client.post("discard", self._naming(run)))

    def _naming(self, run: str) -> Json:
        # Two shards may give a run the same name.
        return {"sweep": self._named, "run": f"{self.job[:8]}/{run}" if self.job else run}


class _Watch(Watch):
    sweep: _Sweep

    def __init__(self, sweep: _Sweep, run: str, remote: RemoteRun) -> None:
        super().__init__(sweep, run)
        self._remote = remote
        self._scoring = True
        self._ended = False

    @property
    def stopped(self) -> bool:
        return self._remote.stopped

    @property
    def decision(self) -> Decision:
        return evolve(super().decision, policy="", reason="decided by the server")

    def end(self, *, completed: bool = False) -> None:
        def send() -> None:
            self._remote.end(completed=completed)
            if not (self._remote.stamp or self._remote.refused):
                raise Unreachable

        if not self._ended or (completed and self.stopped):
            self._ended = True
            self._remote.stopped &= not completed
            self._remote.stamp = None
            self.sweep.monitor.deliver(send)

    def stamp(self) -> dict[str, Any]:
        return self._remote.stamp or self._remote.offline_stamp()

    def _advance(self, steps: Sequence[Step], *, judge: bool) -> None:
        with self.guard("step"):
            self.sweep.monitor.deliver()  # a late discard must not hit the run that replaced it
            for step in steps if self._scoring else ():
                self._meter.add(step)
                self._ended = False  # a conversation can go on after it has ended a turn
                self._remote.feed(to_json(step), last=not judge)
