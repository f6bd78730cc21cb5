"""The readers and the default recipe on real runs. benchmarks/savings.py has the full figures."""

import json

import pytest
from click.testing import CliRunner

from benchmarks import checks
from benchmarks.corpus import CASES, ORDERS, pass_rate, pooled, replays
from earlyeval_adapter.cli import main
from earlyeval_adapter.replay.folds import leave_out

#: Sweeps, runs, passes and steps, as a separate reader counted them.
COUNTS = {
    "terminal-bench": (11, 4401, 1701, 148858),
    "swe-bench": (10, 1398, 788, 45094),
    "toolathlon": (5, 517, 107, 10062),
    "formats/harbor-older-atif": (3, 12, 0, 180),
    "formats/harbor-terminus-2": (2, 18, 13, 198),
    "formats/mini-swe-agent-2": (1, 23, 8, 1843),
    "formats/openhands-v0": (1, 1, 0, 34),
}


@pytest.mark.parametrize("folder", COUNTS)
def test_inspect_reads_every_run(corpus, folder):
    result = CliRunner().invoke(main, ["inspect", str(corpus / folder), "--json", "--jobs", "1"])
    sweeps = json.loads(result.stdout)["sweeps"]
    totals = (sum(sweep[key] for sweep in sweeps) for key in ("runs", "resolved", "steps"))
    assert (len(sweeps), *totals) == COUNTS[folder]
    assert not any(sweep["skipped"] for sweep in sweeps)


@pytest.mark.parametrize(("name", "saved"), [("swe-bench", 22), ("toolathlon", 10)])
def test_dual_saves_steps_and_shows_worse_and_better_agents(corpus, name, saved):
    [case] = [case for case in CASES if case.name == name]
    folds = leave_out(case.sweeps(corpus), case.trainer(corpus))
    for order in ORDERS:
        point = pooled(replays(folds, "dual", case.labels, order))
        assert point.steps_saved >= saved
        assert point.wrong_per_100 <= 1.2
    strongest = max(checks.large(folds), key=pass_rate)
    assert checks.broken(strongest, "live", start=50) < 3
    assert checks.gain_shown(strongest) >= 70
