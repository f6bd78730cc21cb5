"""The client side of the server, for an agent loop of your own."""

from __future__ import annotations

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.settings import variable


class RemoteMonitor(Monitor):
    """Arguments left out come from `EARLYEVAL_SERVER`, `EARLYEVAL_TOKEN` and `EARLYEVAL_SWEEP`."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, sweep: str | None = None
    ) -> None:
        if not (url := url or variable("server")):
            raise InputError("set EARLYEVAL_SERVER to the server's address")
        super().__init__(server=url, token=token, sweep=sweep)
