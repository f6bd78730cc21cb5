"""The corrected score, over many replays of real sweeps whose true scores are known."""

import numpy as np
import pytest

from earlyeval_adapter.models.train import Trainer, read_traces
from earlyeval_adapter.policy.load import load_policy
from earlyeval_adapter.replay.figures import graded
from earlyeval_adapter.replay.folds import with_model
from earlyeval_adapter.replay.frontier import play
from earlyeval_adapter.replay.simulate import Conditions
from earlyeval_adapter.report.score import score

SEEDS = 30


@pytest.fixture(scope="module")
def folds(corpus):
    table = corpus / "outcomes" / "terminal-bench-2.csv"
    model = Trainer.from_files(outcomes=[table]).fit([])
    return with_model(read_traces([corpus / "terminal-bench"], model.recipe), model)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dual", []),
        ("failure-only-canary", []),
        # Reckless, so that there is a large bias to correct, and the breaker often trips.
        ("failure-only", ["failure_threshold=0.6"]),
    ],
)
def test_the_corrected_score_is_unbiased_and_its_interval_covers(folds, name, settings):
    policy = load_policy(name, settings)
    rows = []
    for seed in range(SEEDS):
        for played in play(folds, policy, Conditions(seed=seed)):
            found = score(graded(played))
            known = [p.entry.run.resolved for p in played if p.entry.run.resolved is not None]
            truth = 100 * sum(known) / len(known)
            low, high = found.interval or found.range
            corrected = found.with_verdicts if found.corrected is None else found.corrected
            covered = low - 1e-9 <= truth <= high + 1e-9
            led = found.basis == "corrected"
            rows.append((found.with_verdicts - truth, corrected - truth, covered, led))
    # A seed draws the same audits in every sweep, so only seeds are independent.
    plain, corrected, covered, led = np.reshape(rows, (SEEDS, -1, 4)).mean(axis=1).T
    error = corrected.std(ddof=1) / SEEDS**0.5
    print(
        f"{name} {settings}: {len(rows)} sweeps, bias {plain.mean():+.2f} with verdicts and "
        f"{corrected.mean():+.2f} (SE {error:.2f}) corrected, coverage {covered.mean():.1%}, "
        f"corrected headline in {led.mean():.1%}"
    )
    assert abs(corrected.mean()) <= 3 * error
    assert covered.mean() >= 0.95
    if settings:
        assert plain.mean() < -3 * error
