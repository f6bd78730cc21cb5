"""Follows one SDK conversation, and holds it still once it is skipped or stopped."""

from __future__ import annotations

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock, Timer
from typing import TYPE_CHECKING, Any, Self

from earlyeval_adapter.hosts import SetupError, around
from earlyeval_adapter.runs.chat import text_of
from earlyeval_adapter.runs.files import replacing
from earlyeval_openhands.events import SdkSteps, total_usage, usage_by_response
from earlyeval_openhands.instance import Instance, within
from earlyeval_openhands.logs import STAMP_FILE
from earlyeval_openhands.output import STAMP, is_infrastructure

if TYPE_CHECKING:
    from earlyeval_adapter import Decision, Step, Watch

#: How long a remote `run()` may wait for the socket to confirm a stop. It takes about 0.1 s.
CONFIRM_SECONDS = 10.0
#: A script that calls `run()` this often after a stop is waiting for the status to be finished.
#: It is the number of replies after which the benchmarks' own loop gives up.
_MAX_REFUSALS = 10


class Watcher(ABC):
    """Made by `watch`. The run is drawn at its first `run()`, or when its decision is asked for."""

    #: The private names that it relies on.
    NEEDS: tuple[str, ...]
    instance: Instance
    _watch: Watch | None = None
    _iterations_left = _refusals = 0

    def __init__(self, conversation: Any, instance: Instance) -> None:
        self._conversation = conversation
        self._lock = RLock()
        self.assign(instance)
        self._listen()
        around(conversation, "run", self._run)
        around(conversation, "send_message", self._send_message)
        around(conversation, "close", self._close)
        conversation._earlyeval = self

    @property
    def decision(self) -> Decision:
        """The decision so far. It may be a stop before the first step."""
        return self._start().decision

    def grade(self, resolved: bool) -> None:
        """Give the run its verifier's result. On a stopped run, that is no outcome."""
        watch = self._start()
        self.close()
        watch.grade(resolved)

    def close(self) -> None:
        """The conversation is over for good, so a last plain message was its last step."""
        if self._steps.draft:
            self._judge(self._steps.close, late=True)
            self._end()

    def assign(self, instance: Instance) -> Self:
        """When a script calls `watch` under `earlyeval run`, its word outranks the hook's guess."""
        with self._lock:
            if self._watch:
                old = self.instance
                if (old.sweep.id, old.task) == (instance.sweep.id, instance.task):
                    return self
                old.sweep.discard(old.run)
            self.instance, instance.close = instance, self.close
            self._watch, self._steps, self._judged = None, SdkSteps(), instance.judges_next
        return self

    @abstractmethod
    def _listen(self) -> None:
        """Subscribe to events. The SDK itself takes callbacks only in its constructor."""

    @abstractmethod
    def _halt(self) -> None: ...

    @abstractmethod
    def _show_finished(self) -> None: ...

    @abstractmethod
    def _has_stamp(self) -> bool: ...

    @abstractmethod
    def _save_stamp(self, watch: Watch) -> None: ...

    def _history(self) -> list[Step]:
        return self._translate(self._conversation.state.events)

    def _translate(self, events: Iterable[Any]) -> list[Step]:
        new = (event for event in events if event.id not in self._steps.seen)
        return [step for event in new for step in self._steps.add(event.model_dump(mode="json"))]

    def _start(self, message: str = "") -> Watch:
        """A reloaded conversation's callbacks are not told of its past, so read that first."""
        if self._watch:
            return self._watch
        past, resume, steps = None, False, self._steps
        with self._lock:
            with self.instance.sweep.guard("start"):
                past, resume = self._history(), self._has_stamp() or bool(steps.draft)
            self._judged &= past is not None
            self._watch = self.instance.start(steps.prompt or message, past or (), resume=resume)
        if self._watch.stopped:
            self._end()
        return self._watch

    def _on_event(self, event: Any, arrived: Callable[[], list[Any]]) -> None:
        kind = type(event).__name__
        self._iterations_left -= kind == "Condensation"
        # An action after a stop means that the halt came too late, or was lost.
        self._judge(lambda: self._translate(arrived()), insist=kind == "ActionEvent")

    def _judge(
        self, completed: Callable[[], list[Step]], *, late: bool = False, insist: bool = False
    ) -> None:
        if not ((watch := self._watch) and self._judged) or watch.faulted:
            return
        with watch.guard("event"), self._lock:
            stopped, prompt = watch.stopped, self._steps.prompt
            steps = completed()
            if self._steps.prompt != prompt:  # it was drawn before its first message
                watch.begin(self._steps.prompt)
            for step in steps:
                self._iterations_left -= 1
                watch.feed(step, last=late or self._steps.finished or self._iterations_left == 0)
            if watch.stopped and (insist or not stopped):
                self._halt()

    def _may_run(self) -> bool:
        """The SDK takes another `run()` to mean resume. A stop has to outlast that."""
        self._iterations_left = self._conversation.max_iteration_per_run
        if (watch := self._start()).stopped:
            self._refusals += 1
            if self._refusals == _MAX_REFUSALS:
                with watch.guard("status"):
                    self._show_finished()
        return not watch.stopped

    def _run(self, run: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if self._may_run():
            with self._running():
                run(*args, **kwargs)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Ctrl-C leaves the run open, so that it can be resumed."""
        try:
            with within("unwatched"):
                yield
        except Exception as error:
            self._end(error=is_infrastructure(repr(error)) and not self.instance.in_benchmark)
            raise
        self._end()

    def _end(self, *, error: bool = False) -> None:
        instance, conversation = self.instance, self._conversation
        with instance.sweep.guard("totals"):
            metrics = conversation.conversation_stats.usage_to_metrics.values()
            snapshots = (each.get_snapshot().model_dump() for each in metrics)
            instance.spent[conversation.id.hex] = total_usage(*snapshots)
        instance.end(completed=self._steps.finished, error=error)
        if instance.sweep.id and not instance.in_benchmark:
            with instance.sweep.guard("stamp"):
                self._save_stamp(self._start())

    def _send_message(self, send: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """A reply shows that the agent's plain message was not its last step: judge it now."""
        if self._steps.draft and not self._steps.draft.calls:
            self._judge(self._steps.close)
        if self._watch and self._watch.stopped and self._steps.prompt:
            self._end()
        else:
            send(*args, **kwargs)

    def _close(self, close: Callable[[], None]) -> None:
        if not sys.is_finalizing():  # the SDK closes what is collected, when the ledger may be gone
            self.close()
        close()


class LocalWatcher(Watcher):
    """For a conversation that runs in this process."""

    NEEDS = ("_on_event", "_base_callback", "arun")

    def _listen(self) -> None:
        # The SDK calls the first, which it builds anew from the second when hooks are loaded.
        around(self._conversation, "_on_event", self._callback)
        around(self._conversation, "_base_callback", self._callback)
        around(self._conversation, "arun", self._arun)
        # On the class, because agents are frozen, and shared between conversations.
        around(type(self._conversation.agent), "step", _step)
        around(type(self._conversation.agent), "astep", _astep)

    def _callback(self, others: Callable[[Any], None], event: Any) -> None:
        others(event)
        self._on_event(event, lambda: self._with_usage(event))

    def _with_usage(self, event: Any) -> list[Any]:
        if getattr(event, "llm_response_id", None):
            metrics = self._conversation.agent.llm.metrics
            priced = len(metrics.costs) == len(metrics.token_usages)
            used = [usage.model_dump() for usage in metrics.token_usages[-1:]]
            costs = [cost.model_dump() for cost in metrics.costs[-1:] if priced]
            self._steps.usage |= usage_by_response({"token_usages": used, "costs": costs})
        return [event]

    def _halt(self) -> None:
        # Not `interrupt()`, which can hang concurrent `arun()` loops on SDK 1.34.
        self._conversation.pause()

    def _show_finished(self) -> None:
        with self._conversation.state as state:
            state.execution_status = type(state.execution_status).FINISHED

    def _has_stamp(self) -> bool:
        folder = self._conversation.state.persistence_dir
        return bool(folder) and Path(folder, STAMP_FILE).exists()

    def _save_stamp(self, watch: Watch) -> None:
        if (folder := self._conversation.state.persistence_dir) and Path(folder).is_dir():
            with replacing(Path(folder, STAMP_FILE)) as file:
                file.write(json.dumps(watch.stamp()).encode())

    async def _arun(self, arun: Callable[[], Awaitable[None]]) -> None:
        if self._may_run():
            with self._running():
                await arun()


def _step(step: Callable[..., None], agent: Any, conversation: Any, *args: Any, **kw: Any) -> None:
    step(agent, conversation, *args, **kw)
    _stepped(conversation)


async def _astep(step: Any, agent: Any, conversation: Any, *args: Any, **kwargs: Any) -> None:
    await step(agent, conversation, *args, **kwargs)
    _stepped(conversation)


def _stepped(conversation: Any) -> None:
    """No event says that a response whose calls were all invalid has no more to come."""
    watcher = getattr(conversation, "_earlyeval", None)
    if watcher and (draft := watcher._steps.draft) and draft.calls and not draft.waiting:
        watcher._judge(watcher._steps.close)


class RemoteWatcher(Watcher):
    """For a conversation on an agent server, which does not wait for our decisions."""

    NEEDS = ("interrupt", "_client", "_ws_client", "_poll_status_once", "_terminal_status_queue")
    _read = 0
    _waiting = False

    def _listen(self) -> None:
        around(self._conversation._ws_client, "callback", self._callback)

    def _callback(self, others: Callable[[Any], None], event: Any) -> None:
        try:  # ours comes first, since the agent is running meanwhile
            self._on_event(event, lambda: [*self._fetched(), event])
        finally:
            others(event)

    def _fetched(self) -> list[Any]:
        """The SDK fetches what a break in the socket has lost, but tells no callback."""
        stored: list[Any] = self._conversation.state.events[self._read :]
        self._read += len(stored)
        return stored

    def _history(self) -> list[Step]:
        self._conversation.state.events.reconcile()  # some may still be on their way
        return super()._history()

    def _send_message(self, send: Callable[..., None], message: Any, *args: Any, **kw: Any) -> None:
        """The server asks the model for a title at the first message, so a skip must come first."""
        if self.instance.task:
            with self.instance.sweep.guard("start"):
                self._start(message if isinstance(message, str) else text_of(message.model_dump()))
        super()._send_message(send, message, *args, **kw)

    def _run(self, run: Callable[..., None], blocking: bool = True, *args: Any, **kw: Any) -> None:
        if blocking:
            super()._run(lambda: self._wait(lambda: run(True, *args, **kw)))
        elif self._may_run():
            run(False, *args, **kw)

    def _wait(self, run: Callable[[], None]) -> None:
        self._waiting = True
        try:
            run()
        finally:
            self._waiting = False
            self._judge(self._missed, late=True)

    def _missed(self) -> list[Step]:
        # One step may simply have been overtaken by the news that the run has ended.
        if len(missed := super()._history()) > 1 and not self._start().stopped:
            self._start().catch_up(missed)
            raise SetupError(f"events stopped arriving: {len(missed)} steps were not judged")
        return missed

    def _halt(self) -> None:
        # Not `pause()`, which lets the next request and its tool go ahead.
        self._conversation.interrupt()
        timer = Timer(CONFIRM_SECONDS, self._confirm)
        timer.daemon = True
        timer.start()

    def _confirm(self) -> None:
        """Only the socket tells `run()` of a pause. If that is down, it would wait for an hour."""
        with self._start().guard("stop"):
            if self._waiting and self._conversation._poll_status_once() == "paused":
                self._conversation._terminal_status_queue.put("paused")

    def _show_finished(self) -> None:
        from openhands.sdk.event import ConversationStateUpdateEvent

        update = ConversationStateUpdateEvent(key="execution_status", value="finished")
        self._conversation.state.update_state_from_event(update)

    def _has_stamp(self) -> bool:
        return STAMP in remote_tags(self._conversation)

    def _save_stamp(self, watch: Watch) -> None:
        """As a tag, which holds 256 characters, and only if it bears on the score."""
        stamp, tags = watch.stamp(), remote_tags(self._conversation)
        text = json.dumps({k: stamp[k] for k in ("stopped", "step", "finish_chance", "chance")})
        if text != tags.get(STAMP) and (stamp["finish_chance"] < 1 or STAMP in tags):
            change: dict[str, object] = {"tags": {**tags, "task": watch.task, STAMP: text}}
            if watch.stopped and not watch.decision.step:
                change["title"] = "Skipped by earlyeval"
            url = f"/api/conversations/{self._conversation.id}"
            self._conversation._client.patch(url, json=change).raise_for_status()


def remote_tags(conversation: Any) -> dict[str, str]:
    """From the server, because the SDK's copy of the state may hold only the latest updates."""
    info = conversation._client.get(f"/api/conversations/{conversation.id}").raise_for_status()
    return info.json().get("tags") or {}
