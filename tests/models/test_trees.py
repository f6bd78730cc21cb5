import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightgbm
import numpy as np
import pytest

from earlyeval_adapter.models.base import strongest
from earlyeval_adapter.models.trees import Trees

ROWS = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)
ROWS[::7, 2] = np.nan
LABELS = ROWS[:, 0] + ROWS[:, 1] > 0


def fit():
    training = lightgbm.Dataset(ROWS[:400], LABELS[:400])
    return Trees.fit({}, training, training.create_valid(ROWS[400:], LABELS[400:]), rounds=30)


@pytest.fixture(scope="module")
def trees():
    return fit()


def test_scores_are_lightgbms_own(trees):
    booster = lightgbm.Booster(model_str=bytes(trees).decode())
    assert trees.raw(ROWS).tolist() == booster.predict(ROWS, raw_score=True).tolist()
    assert trees.raw(ROWS[:0]).shape == (0,)


def test_copies_and_threads_score_alike(trees):
    copies = [Trees(bytes(trees)), pickle.loads(pickle.dumps(trees)), trees, trees, trees]
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda copy: copy.raw(ROWS).tolist(), copies))
    assert results == [trees.raw(ROWS).tolist()] * 5


def test_drivers_follow_the_sign_and_sum_shared_names(trees):
    row = np.array([2.0, -1.0, 0, 0])
    shares = trees.contributions(row)
    up, down = strongest("abcd", shares), strongest("abcd", -shares)
    assert (next(iter(up)), next(iter(down))) == ("a", "b")
    assert strongest("aacd", shares)["a"] == pytest.approx(up["a"] - down["b"])


def test_nothing_is_printed(capfd):
    trees = Trees(bytes(fit()))
    trees.raw(ROWS)
    trees.contributions(ROWS[0])
    assert capfd.readouterr() == ("", "")


def test_a_setting_from_a_later_lightgbm_is_not_complained_of(trees, capfd):
    later = bytes(trees).replace(b"parameters:\n", b"parameters:\n[unheard_of: 1]\n", 1)
    # LightGBM's verbosity belongs to the thread, and training has silenced this one.
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(Trees(later).raw, ROWS).result().tolist() == trees.raw(ROWS).tolist()
    assert capfd.readouterr() == ("", "")


def test_opening_a_model_does_not_import_lightgbm():
    code = (
        "import sys; from earlyeval_adapter.models.file import load_model; "
        "load_model(sys.argv[1]); sys.exit('lightgbm' in sys.modules)"
    )
    stored = Path(__file__).parents[1] / "stored/1/default.model"
    assert subprocess.run([sys.executable, "-c", code, stored]).returncode == 0
