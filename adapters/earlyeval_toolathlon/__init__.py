"""Toolathlon: its saved dumps, and its agent loop in each of the places where it runs."""

from earlyeval_adapter.adapter import Adapter
from earlyeval_toolathlon.read import find

adapter = Adapter(
    name="toolathlon",
    find=find,
    hooks={"utils.roles.task_agent": "earlyeval_toolathlon.live:hook"},
    around="earlyeval_toolathlon.launch:around",
    reopen="earlyeval_toolathlon.launch:reopen",
)
