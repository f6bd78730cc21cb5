"""A conversation on an agent server, which does not wait for our decisions."""

from __future__ import annotations

from collections.abc import Callable
from threading import Timer
from typing import Any

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.live.patch import around
from earlyeval_openhands.watcher import Watcher

#: How long `run()` may wait for the socket to confirm a stop.
CONFIRM_SECONDS = 10.0


class RemoteWatcher(Watcher):
    NEEDS = ("interrupt", "_ws_client", "_poll_status_once", "_terminal_status_queue")
    _read = 0
    _waiting = False

    def _listen(self) -> None:
        # The SDK takes callbacks only in its constructor.
        around(self._conversation._ws_client, "callback", self._callback)

    def _callback(self, others: Callable[[Any], None], event: Any) -> None:
        try:
            self._on_event(event)  # first, since the agent is running meanwhile
        finally:
            others(event)

    def _history(self) -> list[Any]:
        self._conversation.state.events.reconcile()  # the prompt may still be on its way
        return super()._history()

    def _arrived(self, event: Any) -> list[Any]:
        """With those that the SDK fetched after a break in the socket."""
        stored = self._conversation.state.events[self._read :]
        self._read += len(stored)
        return [*stored, event]

    def _halt(self) -> None:
        # Not `pause()`, which lets the next request and its tool go ahead.
        self._conversation.interrupt()
        timer = Timer(CONFIRM_SECONDS, self._confirm)
        timer.daemon = True
        timer.start()

    def _confirm(self) -> None:
        """Only the socket tells `run()` of a pause. If that is down, it would wait for an hour."""
        conversation = self._conversation
        with self._start().guard("stop"):
            if self._waiting and conversation._poll_status_once() == "paused":
                conversation._terminal_status_queue.put("paused")

    def _show_finished(self) -> None:
        from openhands.sdk.event import ConversationStateUpdateEvent

        update = ConversationStateUpdateEvent(key="execution_status", value="finished")
        self._conversation.state.update_state_from_event(update)

    def _may_run(self) -> bool:
        self._waiting = super()._may_run()
        return self._waiting

    def _returned(self, blocking: bool = True, *args: Any, **kwargs: Any) -> None:
        self._waiting = False
        if not blocking:
            return
        watch = self._start()
        with watch.guard("events"), self._lock:
            missed = [] if self._faulted else self._translate(super()._history())
            watch.catch_up(missed)
            # The last step may simply be overtaken by the news that the run has ended.
            if len(missed) > 1 and not watch.stopped:
                raise SetupError(f"events stopped arriving, so {len(missed)} steps were not judged")
        self._end(watch)
