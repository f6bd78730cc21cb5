"""Terminal-Bench, under Harbor and under the older `tb` harness."""

from earlyeval_adapter import Adapter
from earlyeval_terminal_bench.saved import find

adapter = Adapter(
    name="terminal-bench",
    find=find,
    hooks={
        "harbor.job": "earlyeval_terminal_bench.plugin:hook",
        "terminal_bench.harness.harness": "earlyeval_terminal_bench.tb:hook",
    },
    reopen="earlyeval_terminal_bench.saved:reopen",
)
