"""Attaching to SDK conversations: by a call to `watch`, or to each one under `earlyeval run`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.live.patch import around, require
from earlyeval_openhands.host import HOST, Slot, llm_settings, scope
from earlyeval_openhands.local import LocalWatcher
from earlyeval_openhands.remote import RemoteWatcher

if TYPE_CHECKING:
    from openhands.sdk import BaseConversation

    from earlyeval_adapter import Monitor
    from earlyeval_openhands.watcher import Watcher


def watch(
    conversation: BaseConversation,
    monitor: Monitor | None = None,
    *,
    task: str | None = None,
    graded: bool = False,
) -> Watcher:
    """Add early stopping to a local or remote `Conversation`. Call it before `run()`.

    `monitor` defaults to one set up by the `EARLYEVAL_*` variables, and `task` to the
    conversation's tag "task". Set `graded` if you will call `grade` on each watcher.
    """
    monitor = monitor or _launched()
    kind = _kind(conversation, monitor)
    return _attach(kind, conversation, _slot(conversation, monitor, task, graded))


def hook_local() -> None:
    from openhands.sdk.conversation.impl.local_conversation import LocalConversation

    around(LocalConversation, "__init__", _built_locally)


def hook_remote() -> None:
    from openhands.sdk.conversation.impl.remote_conversation import RemoteConversation

    # Later releases have more constructors, which meet in one method.
    shared = hasattr(RemoteConversation, "_initialize_connection")
    around(RemoteConversation, "_initialize_connection" if shared else "__init__", _built)


def _built_locally(build: Callable[..., None], conversation: Any, /, *args: Any, **kw: Any) -> None:
    """OpenHands builds some for itself: sub-agents, hooks, forks and the agent server's own."""
    frame: Any = sys._getframe()
    passed = (__package__, "openhands.sdk.conversation.conversation")
    while (builder := frame.f_globals.get("__name__", "")).startswith(passed):
        frame = frame.f_back
    if builder.startswith("openhands."):
        build(conversation, *args, **kw)
    else:
        _built(build, conversation, *args, **kw)


def _built(build: Callable[..., None], conversation: Any, /, *args: Any, **kwargs: Any) -> None:
    build(conversation, *args, **kwargs)
    slot = scope.get()
    if not slot or (isinstance(slot, Slot) and slot.close):
        return
    monitor = _launched()
    if not monitor.watching:
        return
    kind = _kind(conversation, monitor)
    with monitor.guard("attach"):
        slot = slot if isinstance(slot, Slot) else _slot(conversation, monitor, None, False)
        _attach(kind, conversation, slot)


def _launched() -> Monitor:
    from earlyeval_adapter.live.monitor import launched

    return launched()


def _kind(conversation: Any, monitor: Monitor) -> type[Watcher]:
    """Refuses what cannot be watched, while that still costs nothing."""
    from openhands.sdk import RemoteConversation

    kind = RemoteWatcher if isinstance(conversation, RemoteConversation) else LocalWatcher
    require(conversation, *kind.NEEDS, tested="openhands-sdk 1.27 to 1.58")
    if monitor.watching and type(conversation.agent).__name__ == "ACPAgent":
        raise SetupError("an ACP agent cannot be watched: OpenHands does not see its steps")
    return kind


def _slot(conversation: Any, monitor: Monitor, task: str | None, graded: bool) -> Slot:
    from openhands.sdk import RemoteConversation

    agent, state = conversation.agent, conversation.state
    if isinstance(conversation, RemoteConversation):
        folder, tags = None, state.model_dump().get("tags")
    else:
        folder, tags = state.persistence_dir and Path(state.persistence_dir).parent, state.tags
    context = agent.agent_context
    config = {
        "llm": llm_settings(agent.llm),
        "prompt": [agent.static_system_message, context and context.system_message_suffix],
        "tools": sorted(tool.name for tool in agent.tools),
        "condenser": type(agent.condenser).__name__,
        "max_iterations": conversation.max_iteration_per_run,
    }
    model = agent.llm.model
    sweep = monitor.sweep(host=HOST, folder=folder, config=config, agent=model, graded=graded)
    return Slot(sweep, task or (tags or {}).get("task") or "", conversation.id.hex)


def _attach(kind: type[Watcher], conversation: Any, slot: Slot) -> Watcher:
    """A script that calls `watch` under `earlyeval run` replaces the watcher that it was given."""
    if earlier := vars(conversation).get("_earlyeval"):
        earlier.active = False
    conversation._earlyeval = watcher = kind(conversation, slot)
    return watcher
