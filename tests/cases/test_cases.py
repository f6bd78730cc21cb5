"""Made-up logs of kinds that are easy to misread. Each case's why.txt says what can go wrong.

expected.json holds totals of the runs. `listed` counts runs read and runs listed as unreadable.
With `or_a_message`, the format need not be parsed if the user is told what was not understood.
"""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from earlyeval_adapter.cli import main

CASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


def observed(sweeps, runs):
    steps = [step for run in runs for step in run["steps"]]

    def total(key):
        return sum(sweep[key] or 0 for sweep in sweeps)

    return {
        "sweeps": len(sweeps),
        "listed": total("runs") + sum(len(sweep["skipped"]) for sweep in sweeps),
        "passes": total("resolved"),
        **{key: total(key) for key in ("steps", "input_tokens", "output_tokens", "cost")},
        "exit_codes": [step.get("exit_code") for step in steps],
        "steps_with_calls": sum("calls" in step for step in steps),
        "steps_with_observations": sum("observation" in step for step in steps),
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_gives_its_values_or_the_message_that_it_allows(case, tmp_path):
    expected = json.loads((case / "expected.json").read_text())
    path, out = str(case / expected.pop("path", "logs")), tmp_path / "runs.jsonl"
    prompt, may_say = expected.pop("prompt_contains", ""), expected.pop("or_a_message", False)

    inspected = CliRunner().invoke(main, ["inspect", path, "--json"])
    if may_say and inspected.exit_code == 2:
        assert "looks like" in inspected.output
        assert "not valid" not in inspected.output
        return
    assert inspected.exit_code == 0, inspected.output
    assert CliRunner().invoke(main, ["convert", path, "-o", str(out)]).exit_code == 0
    sweeps = json.loads(inspected.stdout)["sweeps"]
    runs = [json.loads(line) for line in out.read_text().splitlines()]

    if may_say and any(sweep["skipped"] or sweep["notes"] for sweep in sweeps):
        expected = {"listed": expected["listed"]}
    assert {key: observed(sweeps, runs)[key] for key in expected} == expected
    assert all(prompt in run["prompt"] for run in runs)
