"""The readers and the default recipe on real runs. docs/results.md has the figures."""

import json

import pytest
from click.testing import CliRunner

from benchmarks.corpus import agents, measure
from earlyeval_adapter.cli import main

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize(("name", "unit"), [("terminal-bench-2", "seconds"), ("gaia", "cost")])
def test_sampled_beats_a_random_half_on_agents_that_it_has_not_seen(corpus, name, unit):
    found = measure(agents(corpus, name), 100, unit=unit)
    assert found.mean("saved") >= 47
    assert found.error < 0.85 * found.mean("random_subset")
    assert found.mean("covered") >= 0.9


def test_dual_saves_steps_of_agents_that_were_held_out(corpus):
    history = corpus / "outcomes/swe-bench-verified.csv"
    words = ["replay", corpus / "swe-bench", "--outcomes", history, "--policy", "dual", "--seed", 0]
    result = CliRunner().invoke(main, [*map(str, words), "--json", "--jobs", "1"])
    summary = json.loads(result.stdout)["summary"]
    assert summary["steps_saved"] >= 15
    assert summary["wrong_per_100"] <= 1.5
