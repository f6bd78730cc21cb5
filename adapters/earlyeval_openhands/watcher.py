"""Follows one SDK conversation, and holds it still once the decision is to stop."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable, Iterable
from threading import RLock
from typing import TYPE_CHECKING, Any

from earlyeval_adapter.live.patch import around
from earlyeval_openhands.events import SdkSteps
from earlyeval_openhands.host import Slot, within

if TYPE_CHECKING:
    from earlyeval_adapter import Decision, Step, Watch

#: A script that calls `run()` this often after a stop is waiting for the status to be finished.
_PATIENCE = 10


class Watcher:
    """Made by `watch`. The run's record starts at the conversation's first `run()`."""

    def __init__(self, conversation: Any, slot: Slot) -> None:
        self._conversation = conversation
        self._slot = slot
        self._steps = SdkSteps()
        self._lock = RLock()
        self._iterations_left = 0
        self._refusals = 0
        self._faulted = False
        #: False once another watcher has taken over.
        self.active = True
        slot.close = self.close
        self._listen()
        around(conversation, "run", self._run)
        around(conversation, "send_message", self._send_message)
        around(conversation, "close", self._close)

    @property
    def decision(self) -> Decision:
        """The decision so far."""
        from earlyeval_adapter import Watch

        return (self._slot.watch or Watch(self._slot.sweep, self._slot.run)).decision

    def grade(self, resolved: bool) -> None:
        """Give the run its verifier's result. On a stopped run, that is no outcome."""
        self.close()
        self._start().grade(resolved)

    def close(self) -> None:
        """The conversation is over for good, so a last plain message was its last step."""
        atexit.unregister(self.close)
        if watch := self._slot.watch:
            with watch.guard("end"), self._lock:
                watch.catch_up(self._steps.close())
            self._end(watch)

    def _listen(self) -> None:
        raise NotImplementedError

    def _halt(self) -> None:
        raise NotImplementedError

    def _show_finished(self) -> None:
        raise NotImplementedError

    def _history(self) -> list[Any]:
        return list(self._conversation.state.events)

    def _start(self) -> Watch:
        """A resumed conversation's callbacks are not told of its past, so read that first."""
        if watch := self._slot.watch:
            return watch
        past = None
        with self._slot.sweep.guard("start"):
            past = self._translate(self._history())
        watch = self._slot.start(self._steps.prompt)
        self._faulted = past is None
        watch.catch_up(past or [])
        return watch

    def _translate(self, events: Iterable[Any]) -> list[Step]:
        new = (event for event in events if event.id not in self._steps.seen)
        return [step for event in new for step in self._steps.add(event.model_dump(mode="json"))]

    def _on_event(self, event: Any) -> None:
        kind = type(event).__name__
        self._iterations_left -= kind == "Condensation"
        # An action after a stop means that the halt came too late, or was lost.
        self._judge(lambda: self._translate(self._arrived(event)), insist=kind == "ActionEvent")

    def _judge(self, completed: Callable[[], list[Step]], *, insist: bool = False) -> None:
        if not (self.active and (watch := self._slot.watch)) or self._faulted:
            return
        with watch.guard("event"), self._lock:
            self._faulted = True  # unless the steps all get through
            stopped = watch.stopped
            for step in completed():
                self._iterations_left -= 1
                watch.feed(step, last=self._steps.finished or self._iterations_left == 0)
            self._faulted = False
            if watch.stopped and (insist or not stopped):
                self._halt()

    def _arrived(self, event: Any) -> list[Any]:
        return [event]

    def _may_run(self) -> bool:
        """The SDK takes another `run()` to mean resume. A stop has to outlast that."""
        self._iterations_left = self._conversation.max_iteration_per_run
        if not (watch := self._start()).stopped:
            return True
        self._refusals += 1
        if self._refusals == _PATIENCE:
            with watch.guard("status"):
                self._show_finished()
        return False

    def _run(self, run: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if not self.active:
            run(*args, **kwargs)
        elif self._may_run():
            try:
                with within(False):
                    run(*args, **kwargs)
            finally:
                self._returned(*args, **kwargs)

    def _returned(self, *args: Any, **kwargs: Any) -> None:
        self._end(self._start())

    def _end(self, watch: Watch) -> None:
        watch.end(completed=self._steps.finished)
        if self._steps.draft:  # few scripts close their conversations
            atexit.register(self.close)

    def _send_message(self, send: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """A reply shows that the agent's plain message was not its last step: judge it now."""
        if self.active and (watch := self._slot.watch):
            with watch.guard("event"), self._lock:
                if self._steps.draft and not self._steps.draft.calls and not self._faulted:
                    watch.feed(*self._steps.close())
            if watch.stopped:
                self._end(watch)
                return
        send(*args, **kwargs)

    def _close(self, close: Callable[[], None]) -> None:
        # The SDK also closes what is collected, when the ledger may be gone.
        if self.active and not sys.is_finalizing():
            self.close()
            self.active = False
        close()
