"""mini-swe-agent: its trajectories, and its agent alone or in the SWE-bench batch runner."""

from earlyeval_adapter import Adapter
from earlyeval_mini_swe_agent.read import find

adapter = Adapter(
    name="mini-swe-agent",
    find=find,
    hooks={
        "minisweagent.agents.default": "earlyeval_mini_swe_agent.live:hook",
        "minisweagent.run.benchmarks.swebench": "earlyeval_mini_swe_agent.live:hook_batch",
    },
    reopen="earlyeval_mini_swe_agent.read:reopen",
    rows="earlyeval_mini_swe_agent.read:rows",
)
