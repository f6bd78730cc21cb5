"""Terminal-Bench, under Harbor and under the older `tb` harness."""

from pathlib import Path

from earlyeval_adapter.adapter import Adapter, Source
from earlyeval_terminal_bench import episodes, trials
from earlyeval_terminal_bench.host import HOST


def _find(path: Path) -> Source | None:
    return trials.find(path) or episodes.find(path)


adapter = Adapter(
    name=HOST,
    find=_find,
    hooks={
        "harbor.job": "earlyeval_terminal_bench.plugin:hook",
        "terminal_bench.harness.harness": "earlyeval_terminal_bench.legacy:hook",
    },
    reopen="earlyeval_terminal_bench.reopen:reopen",
)
