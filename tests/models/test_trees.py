import pickle
from concurrent.futures import ThreadPoolExecutor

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
