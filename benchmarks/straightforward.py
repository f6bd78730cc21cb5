"""The paper's recipe built the obvious way, as the baseline for speed.

Every decision rebuilds its prefix: behaviour is counted again from the first step, and the joined
texts go through scikit-learn's vectorisers. The behavioural features, the split and the boosting
settings are the package's own, so only the method differs. Nothing is slowed on purpose: training
even parses each step once, and a decision scores both heads from one row.

    model = fit(runs)
    success, failure = decide(model, run.prompt, run.steps[:100])
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import lightgbm
import numpy as np
from attrs import frozen
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from earlyeval_adapter.features.behaviour import NAMES, Behaviour
from earlyeval_adapter.features.parse import Parsed, parse
from earlyeval_adapter.features.tfidf import DIMENSIONS, MAX_TERMS, MIN_DOCUMENTS
from earlyeval_adapter.models.base import Example
from earlyeval_adapter.models.paper import BEHAVIOUR, BOOSTING, ROUNDS, TEXTS, Paper, split
from earlyeval_adapter.models.trees import PATIENCE
from earlyeval_adapter.schema import Run, Step

Prefix = tuple[str, Sequence[Parsed]]

_SHORTEST_RUN = int(Paper.OPTIONS["shortest_run"])
_TARGET_STEP = Paper.OPTIONS["target_step"]


@frozen
class Model:
    #: One for each of `TEXTS`.
    vectorisers: list[Pipeline]
    #: Success, then failure, each with its Platt scaling.
    heads: list[tuple[lightgbm.Booster, LogisticRegression]]


def fit(runs: Iterable[Run]) -> Model:
    examples = [
        Example(run, len(run.steps), [parse(step) for step in run.steps])
        for run in runs
        if run.resolved is not None and len(run.steps) >= _SHORTEST_RUN
    ]
    training, validation = split(examples, _SHORTEST_RUN)
    prefixes = _prefixes(training)
    vectorisers = [_vectoriser() for _ in TEXTS]
    texts = [v.fit_transform(_texts(prefixes, n)) for n, v in zip(TEXTS, vectorisers, strict=True)]
    rows = np.hstack([_behaviour(prefixes), *texts], dtype=np.float32)
    held = _rows(vectorisers, _prefixes(validation))

    heads = []
    for outcome in (True, False):
        targets, weights = _targets(validation, outcome)
        taught_targets, taught_weights = _targets(training, outcome)
        taught = lightgbm.Dataset(rows, taught_targets, weight=taught_weights)
        booster = lightgbm.train(
            {**BOOSTING, "objective": "binary", "num_threads": 1, "verbosity": -1},
            taught,
            ROUNDS,
            valid_sets=[taught.create_valid(held, targets, weight=weights)],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )
        heads.append((booster, LogisticRegression().fit(_logits(booster, held), targets, weights)))
    return Model(vectorisers, heads)


def decide(model: Model, prompt: str, steps: Sequence[Step]) -> tuple[float, float]:
    """The success and failure scores after `steps`, of which there is at least one."""
    row = _rows(model.vectorisers, [(prompt, [parse(step) for step in steps])])
    success, failure = (
        float(platt.predict_proba(_logits(booster, row))[0, 1]) for booster, platt in model.heads
    )
    return success, failure


def _vectoriser() -> Pipeline:
    tfidf = TfidfVectorizer(
        ngram_range=(1, 2),
        sublinear_tf=True,
        min_df=MIN_DOCUMENTS,
        max_features=MAX_TERMS,
        dtype=np.float32,
    )
    return make_pipeline(tfidf, TruncatedSVD(DIMENSIONS, random_state=0))


def _prefixes(examples: Sequence[Example]) -> list[Prefix]:
    return [(e.run.prompt, e.block[: k + 1]) for e in examples for k in range(e.steps)]


def _rows(vectorisers: Sequence[Pipeline], prefixes: Sequence[Prefix]) -> Any:
    texts = [v.transform(_texts(prefixes, n)) for n, v in zip(TEXTS, vectorisers, strict=True)]
    return np.hstack([_behaviour(prefixes), *texts], dtype=np.float32)


def _behaviour(prefixes: Sequence[Prefix]) -> Any:
    rows = []
    for prompt, steps in prefixes:
        behaviour = Behaviour(prompt)
        rows.append([behaviour.update(step) for step in steps][-1])
    return np.array(rows, np.float32)[:, [NAMES.index(name) for name in BEHAVIOUR]]


def _texts(prefixes: Sequence[Prefix], name: str) -> Iterator[str]:
    for prompt, steps in prefixes:
        if name == "prompt":
            yield prompt
        else:
            span = steps if name.startswith("all") else steps[-1:]
            yield "\n".join(step.action if "action" in name else step.feedback for step in span)


def _targets(examples: Sequence[Example], outcome: bool) -> tuple[list[int], list[float]]:
    """The target and the weight of each prefix."""
    steps = [(e, k + 1) for e in examples for k in range(e.steps)]
    return (
        [int(e.run.resolved == outcome and step >= _TARGET_STEP) for e, step in steps],
        [1 / (e.steps + 1) for e, _ in steps],
    )


def _logits(booster: lightgbm.Booster, rows: Any) -> Any:
    return np.asarray(booster.predict(rows, raw_score=True, num_threads=1))[:, None]
