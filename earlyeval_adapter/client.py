"""The protocol's client. It needs only the standard library, so that it can be copied anywhere."""

from __future__ import annotations

import json
import os
import ssl
import sys
import time
from collections.abc import Mapping
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]

TIMEOUT_SECONDS = 2.0
#: How long to leave a server alone once it has kept a run waiting.
PAUSE_SECONDS = 30.0

# Loading the system's certificates takes 20 ms, which each new connection would spend again.
_tls = cache(ssl.create_default_context)


class Unreachable(Exception):
    """The server may or may not have got the request. It is safe to send again."""


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{message} (HTTP {status})")
        self.status = status
        self.message = message


class Client:
    def __init__(self, url: str, token: str, *, timeout: float = TIMEOUT_SECONDS) -> None:
        self.url = url
        self.paused_until = 0.0
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._timeout = timeout
        #: Open connections that no thread is using, by process: a fork must not share them.
        self._idle: dict[int, list[HTTPConnection]] = {}

    def post(self, name: str, body: Mapping[str, Any]) -> Json:
        if time.monotonic() < self.paused_until:
            raise Unreachable("timed out")
        try:
            status, reply = self._exchange(name, json.dumps(body).encode())
        except (OSError, HTTPException, ValueError) as error:
            if isinstance(error, TimeoutError):
                self.paused_until = time.monotonic() + PAUSE_SECONDS
            raise Unreachable(str(error)) from error
        if status >= 500 or not isinstance(reply, dict):
            raise Unreachable(f"HTTP {status}")
        if status != 200:
            raise Refused(status, reply.get("error", ""))
        return reply

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), ()):
            connection.close()

    __del__ = close

    def _exchange(self, name: str, data: bytes) -> tuple[int, Any]:
        # Not urllib, which would send the run and the token through the harness's proxy.
        url, idle = urlsplit(self.url), self._idle.setdefault(os.getpid(), [])
        try:
            connection, reused = idle.pop(), True
        except IndexError:
            connection, reused = self._connect(url.scheme, url.netloc), False
        try:
            connection.request("POST", f"{url.path.rstrip('/')}/v1/{name}", data, self._headers)
            response = connection.getresponse()
            reply = json.load(response)
        except BaseException as error:
            connection.close()
            if reused and isinstance(error, (ConnectionError, ssl.SSLError)):
                return self._exchange(name, data)  # the server had closed it
            raise
        idle.append(connection)
        return response.status, reply

    def _connect(self, scheme: str, address: str) -> HTTPConnection:
        if scheme == "https":
            return HTTPSConnection(address, timeout=self._timeout, context=_tls())
        return HTTPConnection(address, timeout=self._timeout)


class RemoteRun:
    """One run. It goes on while the server is away, and sends what was missed once it is back."""

    def __init__(
        self, client: Client, sweep: Json, run: str, *, details: bool = False, **start: Any
    ) -> None:
        """`start` holds the other keys of the protocol's `start` request."""
        self.stopped = False
        self.started = False
        #: The server will take no more of this run's steps.
        self.refused = False
        #: The server's record, once it has heard of the run's end.
        self.stamp: Json | None = None
        #: The latest reply that was asked for with `details`.
        self.details: Json = {}
        self.steps: list[Json] = []
        self._client = client
        self._name = {"sweep": sweep, "run": run} | ({"details": True} if details else {})
        self._start = start
        self._sent: int | None = None
        self._warned = False
        self._sync(judge=start.get("judge", True))
        # From now on the run is under way, so it is too late to skip it.
        self._start["judge"] = False

    def begin(self, prompt: str) -> None:
        """Give the prompt, if it was not known at the start."""
        self._start["prompt"] = prompt
        if not self.steps:
            self._sent = None

    def feed(self, step: Json, *, last: bool = False) -> bool:
        """Whether to stop."""
        self.steps.append(step)
        self.stamp = None  # that of an earlier end would hide a stop at this step
        self._sync(judge=not last)
        return self.stopped

    def end(self, *, completed: bool = False, **more: Any) -> Json:
        """The record for the host's log. `more` holds the other keys of the `end` request."""
        self._sync(judge=False, end={"completed": completed, **more})
        self.stopped = self.stopped and not completed
        return self.stamp or self.offline_stamp()

    def offline_stamp(self) -> Json:
        """Enough for a reader to tell a stop from a failure."""
        return {"stopped": self.stopped, "finish_chance": 1.0, "offline": True}

    def _sync(self, *, judge: bool, end: Json | None = None) -> None:
        try:
            try:
                self._send(judge, end)
            except Refused as refusal:
                if refusal.status != 409:
                    raise
                self._sent = None  # the server was restarted, and needs the run from its start
                self._send(judge, end)
        except (Unreachable, Refused) as error:
            self.refused |= isinstance(error, Refused)
            elsewhere = isinstance(error, Refused) and error.status == 403  # another server's run
            if not (self._warned or elsewhere):
                self._warned = True
                print(f"earlyeval: {self._client.url}: {error}; the run goes on", file=sys.stderr)

    def _send(self, judge: bool, end: Json | None) -> None:
        if self._sent is None and (self.started or not self.refused):
            # Only the first start may replace an earlier run of this name.
            again = {"fresh": False, "resume": True} if self.started else {}
            self._sent = self._post("start", **self._start | again)["steps"]
            self.started = True
        while self._sent is not None and self._sent < len(self.steps) and not self.refused:
            number = self._sent + 1
            # It is too late to stop at a step that the run has already left behind.
            newest = judge and number == len(self.steps)
            self._post("step", number=number, step=self.steps[self._sent], judge=newest)
            self._sent = number
        if end and self.started:
            self.stamp = self._post("end", **end)["stamp"]

    def _post(self, name: str, **body: Any) -> Json:
        reply = self._client.post(name, self._name | body)
        self.stopped |= reply.get("stop") is True
        if "decision" in reply:
            self.details = reply
        return reply
