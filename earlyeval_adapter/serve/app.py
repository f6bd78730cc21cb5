"""The HTTP side of the server: the token, the size limit and JSON."""

from __future__ import annotations

import json
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.runs.files import reason
from earlyeval_adapter.serve.client import Json, Refused

try:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import Response
    from starlette.routing import Route
except ImportError as error:
    raise SetupError("the server needs an extra: install 'earlyeval-adapter[serve]'") from error

MAX_BYTES = 8 * 2**20

Handlers = Mapping[str, Callable[[Json], Json]]


class Server:
    """Answers `POST /v1/<name>` with `handlers[name]`. The port is bound as soon as it is made."""

    def __init__(
        self, handlers: Handlers, token: str, host: str = "127.0.0.1", port: int = 0
    ) -> None:
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            raise SetupError(f"cannot listen on {shown}:{port}: {reason(error)}") from error
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"
        # Logging is left as the process has it, and a request's path is not worth a line.
        config = uvicorn.Config(
            _app(handlers, token), log_config=None, access_log=False, timeout_graceful_shutdown=5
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


def _app(handlers: Handlers, token: str) -> Starlette:
    if not token:
        raise SetupError("the server's token is empty")
    expected = f"Bearer {token}".encode()

    async def answer(request: Request) -> Response:
        try:
            given = request.headers.get("authorization", "").encode("latin-1")
            if not secrets.compare_digest(given, expected):
                raise Refused(401, "wrong or missing token")
            if not (handler := handlers.get(request.path_params["name"])):
                raise Refused(404, "no such request")
            status, reply = 200, await run_in_threadpool(handler, await _body(request))
        except Refused as refusal:
            status, reply = refusal.status, {"error": refusal.message}
        return Response(json.dumps(reply), status, media_type="application/json")

    return Starlette(routes=[Route("/v1/{name}", answer, methods=["POST"])])


async def _body(request: Request) -> Json:
    data = bytearray()
    try:
        async for chunk in request.stream():
            data += chunk
            if len(data) > MAX_BYTES:
                raise Refused(413, f"larger than the limit of {MAX_BYTES // 2**20} MiB")
        body = json.loads(data, parse_constant=_not_json)
    except ClientDisconnect as error:
        raise Refused(400, "cut off") from error
    except (ValueError, RecursionError) as error:
        raise Refused(400, reason(error)) from error
    if not isinstance(body, dict):
        raise Refused(400, "not a JSON object")
    return body


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
