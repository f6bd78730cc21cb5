"""Toolathlon: its saved dumps, its scheduler, and its agent in each place where that runs."""

from earlyeval_adapter import Adapter
from earlyeval_toolathlon.read import find

adapter = Adapter(
    name="toolathlon",
    find=find,
    hooks={
        # `run_parallel.py` is a script, so it is reached through a module that it imports.
        "utils.api_model.model_provider": "earlyeval_toolathlon.live:hook_scheduler",
        "utils.roles.task_agent": "earlyeval_toolathlon.live:hook",
    },
    around="earlyeval_toolathlon.launch:around",
    reopen="earlyeval_toolathlon.launch:reopen",
)
