"""Jobs that a server judges and records, for shards on several machines."""

from __future__ import annotations

import atexit
import threading
from collections import deque
from collections.abc import Callable

from attrs import asdict, evolve

from earlyeval_adapter.client import Client, Json, Refused, RemoteRun, Unreachable
from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.ledger.store import converter
from earlyeval_adapter.live.guard import log
from earlyeval_adapter.records import Decision, End, RunRecord, Stamp, Start, stamp_of
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.schema import Step


class Connection:
    """A client with an outbox, for what must reach the server once it is back."""

    def __init__(self, url: str, token: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise InputError(f"the server's address must start with http:// or https://: {url!r}")
        if not (token and token.isprintable()):  # else the HTTP library's error would quote it
            raise InputError(f"{url}: set EARLYEVAL_TOKEN to the server's token")
        self.client = Client(url, token)
        self._outbox: deque[Callable[[], object]] = deque()
        self._sending = threading.Lock()
        atexit.register(self._last_try)

    def ask(self, name: str, body: Json) -> Json:
        self.deliver()
        try:
            return self.client.post(name, body)
        except (Unreachable, Refused) as error:
            raise SetupError(f"{self.client.url}: {error}") from error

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


class ServedSweep:
    def __init__(self, connection: Connection, named: Json, tasks: list[str]) -> None:
        """`named` is the protocol's `sweep`."""
        self.id = ""
        self.connection = connection
        self.named = named
        self._tasks = tasks

    def start(self, start: Start) -> ServedRun:
        self.connection.deliver()
        # The server needs the planned tasks only once.
        named = self.named if self.id else self.named | {"tasks": self._tasks}
        run = ServedRun(self, start, named)
        self.id = run.stamp["sweep"] or self.id
        return run

    def grade(self, run: str, resolved: bool, *, error: bool) -> None:
        self._send("grade", run=run, resolved=resolved, error=error)

    def discard(self, run: str) -> None:
        self._send("discard", run=run)

    def records(self, run: str | None = None) -> list[RunRecord]:
        reply = self.connection.ask("records", {"sweep": self.named, "run": run})
        return converter.structure(reply["records"], list[RunRecord])

    def _send(self, name: str, **body: object) -> None:
        body["sweep"] = self.named
        self.connection.deliver(lambda: self.connection.client.post(name, body))


class ServedRun:
    def __init__(self, sweep: ServedSweep, start: Start, named: Json) -> None:
        self._sweep = sweep
        self._start = start
        self._scoring = True
        self._told: End | None = None
        self._remote = RemoteRun(sweep.connection.client, named, details=True, **asdict(start))

    @property
    def decision(self) -> Decision:
        remote = self._remote
        decision = Decision(**remote.details.get("decision", {}))
        # While the server is away, the run is further than the server knows.
        step = decision.step if remote.stopped else len(remote.steps)
        return evolve(decision, stop=remote.stopped, step=step)

    @property
    def stamp(self) -> Stamp:
        told: Stamp | None = self._remote.details.get("stamp")
        stamp = told or stamp_of(self._start.unrecorded(), self.decision)
        return {**stamp, "stopped": self._remote.stopped}

    def begin(self, prompt: str) -> None:
        self._remote.begin(prompt)

    def advance(self, step: Step, *, judge: bool) -> None:
        step.check()
        self._sweep.connection.deliver()  # a late discard must not hit the run that replaced it
        self._told = None
        self._remote.feed(to_json(step), last=not (judge and self._scoring))

    def stop_scoring(self) -> None:
        self._scoring = False

    def end(self, end: End) -> None:
        def send() -> None:
            self._remote.stamp = None
            self._remote.end(**asdict(end))
            if not (self._remote.stamp or self._remote.refused):
                raise Unreachable

        if end != self._told:
            self._told = end
            self._remote.stopped &= not end.completed
            self._sweep.connection.deliver(send)

    def grade(self, resolved: bool, *, error: bool) -> None:
        self._sweep.grade(self._start.run, resolved, error=error)
