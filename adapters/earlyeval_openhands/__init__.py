"""Skips and early stops for OpenHands: the SDK, the V0 controller and the benchmarks' runners.

watcher = watch(conversation, Monitor(None, "sampled"), task=instance_id)
conversation.run()
print(watcher.decision)
"""

from earlyeval_adapter.adapter import Adapter
from earlyeval_openhands.instance import HOST
from earlyeval_openhands.logs import find
from earlyeval_openhands.sdk import watch
from earlyeval_openhands.watcher import Watcher

__all__ = ["Watcher", "adapter", "watch"]

adapter = Adapter(
    name=HOST,
    find=find,
    hooks={
        "openhands.sdk.conversation.impl.local_conversation": "earlyeval_openhands.sdk:hook_local",
        "openhands.sdk.conversation.impl.remote_conversation": (
            "earlyeval_openhands.sdk:hook_remote"
        ),
        "benchmarks.utils.evaluation": "earlyeval_openhands.benchmarks:hook",
        "openhands.controller.agent_controller": "earlyeval_openhands.v0:hook",
        "evaluation.utils.shared": "earlyeval_openhands.benchmarks:hook_v0",
    },
    rows="earlyeval_openhands.output:rows",
    reopen="earlyeval_openhands.output:reopen",
)
