import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from earlyeval_adapter.features.parse import word_hashes
from earlyeval_adapter.features.tfidf import DIMENSIONS, Projection, Projector, Terms

RANDOM = random.Random(0)
WORDS = ["Cat", "cat,", "a", "fails:", "x_1", "été", "pytest", "42", "ok"]
TEXTS = [" ".join(RANDOM.choices(WORDS, k=RANDOM.randrange(12))) for _ in range(200)] + ["rare"]


def fit(texts):
    terms = Terms.of(texts)
    return Projection.fit([terms.total(i, i + 1) for i in range(len(texts))])


def test_hashes_are_fixed():
    # Saved models depend on them.
    assert word_hashes("A Hello, \ud800world") == [0x3610A686, 0x3A771143]


def test_similarities_are_those_of_scikit_learns_tfidf():
    # With fewer terms than dimensions the SVD is a rotation, which keeps every inner product.
    tfidf = TfidfVectorizer(ngram_range=(1, 2), min_df=5, sublinear_tf=True).fit_transform(TEXTS)
    projection = fit(TEXTS)
    assert len(projection.hashes) - 1 == tfidf.shape[1] < DIMENSIONS
    rows = Projector(Projection.load(bytes(projection)), growing=False).rows(Terms.of(TEXTS))
    assert rows @ rows.T == pytest.approx((tfidf @ tfidf.T).toarray(), abs=2e-3)


def test_a_growing_text_is_projected_like_the_whole():
    projection, growing = fit(TEXTS), Projector(fit(TEXTS), growing=True)
    rows = np.concatenate([growing.rows(Terms.of(TEXTS[i : i + 7])) for i in range(0, 70, 7)])
    # Steps share no word pairs, so a word outside the vocabulary goes between them.
    wholes = [" unknown ".join(TEXTS[: i + 1]) for i in range(70)]
    assert rows == pytest.approx(
        Projector(projection, growing=False).rows(Terms.of(wholes)), abs=1e-5
    )


@pytest.mark.parametrize("texts", [[""] * 9, ["rare"], ["same"] * 9])
def test_little_text_still_gives_every_dimension(texts):
    rows = Projector(fit(texts), growing=True).rows(Terms.of(["", "other words"]))
    assert rows.tolist() == [[0] * DIMENSIONS] * 2
