"""A scripted chat-completions server on loopback, to run real agents without a model."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, Self
from uuid import uuid4

Json = dict[str, Any]


def reply(text: str | None = None, *calls: tuple[str, Mapping[str, Any] | str]) -> Json:
    """An assistant message. A call is a tool's name and its arguments, as a mapping or raw text."""
    message: Json = {"role": "assistant", "content": text}
    for name, given in calls:
        arguments = given if isinstance(given, str) else json.dumps(dict(given))
        function = {"name": name, "arguments": arguments}
        call = {"id": f"call_{uuid4().hex}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    return message


def turn(request: Json) -> int:
    """How many responses the conversation in this request has had."""
    return sum(message["role"] == "assistant" for message in request["messages"])


class ScriptedLLM:
    """Answers each request with `script(request)`, a message such as `reply` makes.

    with ScriptedLLM(lambda request: reply("Hello")) as llm:
        run_agent(base_url=llm.url)
    """

    def __init__(self, script: Callable[[Json], Json], *, latency: float = 0) -> None:
        self.script = script
        self.latency = latency
        #: Every request body in order of arrival, also those that the client gave up on.
        self.requests: list[Json] = []

    def __enter__(self) -> Self:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                with suppress(ConnectionError):  # an interrupted agent hangs up
                    size = int(self.headers["Content-Length"])
                    if len(request := self.rfile.read(size)) < size:
                        return
                    kind, body = answer(json.loads(request))
                    self.send_response(200)
                    self.send_header("Content-Type", kind)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: Json) -> tuple[str, bytes]:
        self.requests.append(request)
        message = self.script(request)
        time.sleep(self.latency)
        calls = message.get("tool_calls") or []
        read, written = (len(json.dumps(part)) // 4 for part in (request["messages"], message))
        choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": written}
        response = {
            "id": f"chatcmpl-{uuid4().hex}",
            "created": int(time.time()),
            "model": request["model"],
            "usage": {**usage, "total_tokens": read + written},
        }
        if not request.get("stream"):
            response |= {"object": "chat.completion", "choices": [{**choice, "message": message}]}
            return "application/json", json.dumps(response).encode()
        delta = {**message, "tool_calls": [{**c, "index": i} for i, c in enumerate(calls)] or None}
        response |= {"object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}
        return "text/event-stream", f"data: {json.dumps(response)}\n\ndata: [DONE]\n\n".encode()
