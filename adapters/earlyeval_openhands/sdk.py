"""Attaching to SDK conversations: by a call to `watch`, or to each one under `earlyeval run`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earlyeval_adapter.hosts import around, launched, require
from earlyeval_openhands.instance import HOST, Instance, llm_settings, scope
from earlyeval_openhands.watcher import LocalWatcher, RemoteWatcher, Watcher, remote_tags

if TYPE_CHECKING:
    from openhands.sdk import BaseConversation

    from earlyeval_adapter import Monitor


def watch(
    conversation: BaseConversation,
    monitor: Monitor | None = None,
    *,
    task: str | None = None,
    graded: bool = False,
    benchmark: str = "",
    tasks: Sequence[str] = (),
) -> Watcher:
    """Let a local or remote `Conversation` be skipped or stopped. Call it before `run()`.

    `monitor` defaults to that of `earlyeval run`, or else to the project's settings. `task` and
    `benchmark` default to the conversation's tags of those names. Set `graded` if you will call
    `grade` on each watcher. `tasks` has the task of each run that the job plans.
    """
    kind = _kind(conversation)
    # Under `earlyeval run`, the conversation has had a watcher since it was built.
    watcher: Watcher | None = vars(conversation).get("_earlyeval")
    if watcher and watcher.instance.in_benchmark:
        return watcher
    instance = _instance(conversation, monitor or launched(), task, benchmark, tasks, graded=graded)
    return watcher.assign(instance) if watcher else kind(conversation, instance)


def hook_local() -> None:
    from openhands.sdk.conversation.impl.local_conversation import LocalConversation

    around(LocalConversation, "__init__", _built)


def hook_remote() -> None:
    from openhands.sdk.conversation.impl.remote_conversation import RemoteConversation

    # Later releases have more constructors, which meet in one method.
    shared = hasattr(RemoteConversation, "_initialize_connection")
    around(RemoteConversation, "_initialize_connection" if shared else "__init__", _built)


def _built(build: Callable[..., None], conversation: Any, /, *args: Any, **kwargs: Any) -> None:
    build(conversation, *args, **kwargs)
    if (owner := scope.get()) == "unwatched" or _built_by_openhands() or not launched().watching:
        return
    kind = _kind(conversation)
    with launched().guard("attach"):
        own = owner if isinstance(owner, Instance) else _instance(conversation, launched())
        kind(conversation, own)


def _built_by_openhands() -> bool:
    """It builds some for itself: sub-agents, hooks, forks and the agent server's own."""
    frame: Any = sys._getframe()
    inner = "openhands.sdk.conversation"
    passed = ("earlyeval_", f"{inner}.conversation", f"{inner}.impl.remote_conversation")
    while (builder := str(frame.f_globals.get("__name__"))).startswith(passed):
        frame = frame.f_back
    return builder.startswith("openhands.")


def _kind(conversation: Any) -> type[Watcher]:
    """Refuses a release that cannot be watched, while that still costs nothing."""
    from openhands.sdk import RemoteConversation

    kind = RemoteWatcher if isinstance(conversation, RemoteConversation) else LocalWatcher
    require(conversation, *kind.NEEDS, tested="openhands-sdk 1.27 to 1.73")
    return kind


def _instance(
    conversation: Any,
    monitor: Monitor,
    task: str | None = None,
    benchmark: str = "",
    tasks: Sequence[str] = (),
    *,
    graded: bool = True,  # the script may yet call `watch` and `grade`
) -> Instance:
    agent, state = conversation.agent, conversation.state
    if _kind(conversation) is RemoteWatcher:
        folder, tags = None, remote_tags(conversation)
    else:
        folder, tags = state.persistence_dir and Path(state.persistence_dir).parent, state.tags
    context, acp = agent.agent_context, getattr(agent, "acp_command", None)
    model = getattr(agent, "acp_model", None) or agent.llm.model
    benchmark = benchmark or tags.get("benchmark", "")
    config = {
        "llm": [acp, model] if acp else llm_settings(agent.llm),
        "prompt": [agent.static_system_message, context and context.system_message_suffix],
        "tools": sorted(tool.name for tool in agent.tools),
        "condenser": type(agent.condenser).__name__,
        "max_iterations": conversation.max_iteration_per_run,
        "benchmark": benchmark,
    }
    sweep = monitor.sweep(
        host=HOST,
        folder=folder,
        part=True,
        config=config,
        agent=model,
        graded=graded,
        benchmark=benchmark,
        tasks=tasks,
    )
    task = task or tags.get("task") or monitor.task
    return Instance(sweep, task, conversation.id.hex, steps=not acp)
