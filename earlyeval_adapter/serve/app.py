"""The HTTP side of the server: the token, the limits and JSON."""

from __future__ import annotations

import asyncio
import json
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from earlyeval_adapter.client import Json, Refused
from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.runs.files import reason

try:
    import uvicorn
    from uvicorn.protocols.http.auto import AutoHTTPProtocol
except ImportError as error:
    raise SetupError("the server needs an extra: install 'earlyeval-adapter[serve]'") from error

MAX_BYTES = 8 * 2**20
#: A connection that has not shown the token within this time is closed.
ANONYMOUS_SECONDS = 10.0
#: Longer than most steps take, so that a run keeps its connection.
_KEEP_ALIVE_SECONDS = 120

Handlers = Mapping[str, Callable[[Json], Json]]


class Server:
    """Answers `POST /v1/<name>` with `handlers[name]`. The port is bound as soon as it is made.

    Handlers run on the event loop, one at a time: they take less time than a hop to a thread.
    """

    def __init__(
        self, handlers: Handlers, token: str, host: str = "127.0.0.1", port: int = 0
    ) -> None:
        if not token:
            raise SetupError("the server's token is empty")
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            raise SetupError(f"cannot listen on {shown}:{port}: {reason(error)}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"
        self._handlers = handlers
        self._authorization = f"Bearer {token}".encode()
        #: What will close each connection that has not shown the token, by its address.
        self._deadlines: dict[object, asyncio.TimerHandle] = {}
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            http=self._protocol(),
            ws="none",
            lifespan="off",
            proxy_headers=False,
            log_config=None,  # logging is left as the process has it
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        with self._socket:
            self._server.run([self._socket])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Serve from a thread for as long as the block lasts."""
        thread = threading.Thread(target=self.run, name="earlyeval-serve", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._server.should_exit = True
            thread.join()

    def _protocol(self) -> type[asyncio.Protocol]:
        deadlines = self._deadlines

        class WithDeadline(AutoHTTPProtocol):  # type: ignore[valid-type,misc]
            def connection_made(self, transport: asyncio.Transport) -> None:
                super().connection_made(transport)
                deadlines[self.client] = self.loop.call_later(ANONYMOUS_SECONDS, transport.abort)

            def connection_lost(self, error: Exception | None) -> None:
                deadlines.pop(self.client, None)
                super().connection_lost(error)

        return WithDeadline

    async def _answer(
        self, scope: Json, receive: Callable[[], Awaitable[Json]], send: Callable[[Json], Any]
    ) -> None:
        try:
            given = dict(scope["headers"]).get(b"authorization", b"")
            if not secrets.compare_digest(given, self._authorization):
                raise Refused(401, "wrong or missing token")
            if deadline := self._deadlines.pop(scope["client"], None):
                deadline.cancel()
            handler = self._handlers.get(scope["path"].removeprefix("/v1/"))
            if handler is None or scope["method"] != "POST":
                raise Refused(404, "no such request")
            status, reply = 200, handler(await _body(receive))
        except Refused as refusal:
            status, reply = refusal.status, {"error": refusal.message}
        body = json.dumps(reply).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


async def _body(receive: Callable[[], Awaitable[Json]]) -> Json:
    data = bytearray()
    message: Json = {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        data += message.get("body", b"")
        if len(data) > MAX_BYTES:
            raise Refused(413, f"larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        body = json.loads(data, parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        raise Refused(400, reason(error)) from error
    if not isinstance(body, dict):
        raise Refused(400, "not a JSON object")
    return body


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
