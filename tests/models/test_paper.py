import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features.parse import word_hashes
from earlyeval_adapter.features.reference import SIZES, Reference
from earlyeval_adapter.models.base import Example, Training
from earlyeval_adapter.models.paper import RISKS, Paper, prefixes, split, wrong_stops
from earlyeval_adapter.schema import Call, Run, Step

SECRET = "hunter2hunter2"
COMMANDS = ["cat cart.py", "grep total .", "sed -i s/a/b/ cart.py", "pytest", f"login {SECRET}"]
REFERENCES = {"t0": Reference((1,) * len(SIZES), (), tuple(word_hashes("total cart")), ())}


def make_step(rng, passing):
    """The outcome shows only in the words of the feedback, and only now and then."""
    words = rng.choices(["green", "amber"] if passing == (rng.random() < 0.8) else ["coral"], k=3)
    call = Call("bash", {"command": rng.choice(COMMANDS)})
    return Step(calls=[call], observation=" ".join([*words, f"line{rng.randrange(99)}"]))


def make_run(seed, passing=None, steps=None):
    rng = random.Random(seed)
    passing = rng.random() < 0.5 if passing is None else passing
    return Run(
        sweep=f"s{seed // 30}",
        task=f"t{seed % 30}",
        run=str(seed),
        resolved=passing,
        prompt=f"Solve t{seed % 30} with {SECRET}",
        steps=tuple(make_step(rng, passing) for _ in range(steps or rng.randrange(8, 25))),
    )


def encoded(run):
    return Paper.encoder(run.prompt)(run.steps)


def example(run):
    return Example(evolve(run, prompt="", steps=()), len(run.steps), encoded(run))


def fit(runs, **more):
    return Paper.fit(Training(examples=[example(run) for run in runs], **more))


def read(model, run):
    return model.reader(run.task).read(encoded(run))


RUNS = [make_run(seed) for seed in range(150)]
SEEDS = st.integers(1000, 10**6).map(lambda seed: seed - seed % 30 + seed % 2)  # t0 or t1
seeded = settings(derandomize=True, deadline=None, max_examples=30)


@pytest.fixture(scope="module")
def model():
    return fit(RUNS, references=REFERENCES)


def test_each_head_learns_its_outcome_from_text_and_holds_back_until_step_10(model):
    for passing, head in ((True, 0), (False, 1)):
        runs = [make_run(seed, passing, steps=20) for seed in range(500, 520)]
        chances = np.mean([read(model, run) for run in runs], axis=0)
        assert chances[-1, head] > 0.85
        assert chances[-1, 1 - head] < 0.15
        assert chances[:8].max() < 0.1


@pytest.mark.slow
def test_target_step_lets_the_heads_speak_sooner():
    model = fit(RUNS, options={"target_step": 3.0})
    runs = [make_run(seed, True, steps=7) for seed in range(500, 520)]
    assert np.mean([read(model, run)[-1, 0] for run in runs]) > 0.7


def test_a_sample_of_prefixes_weighs_what_all_of_them_do(model):
    examples = [example(run) for run in RUNS]
    whole, sample = (prefixes(model, examples, most, 10) for most in (99, 4))
    assert len(sample[0]) <= 4 * len(RUNS) < len(whole[0]) / 3
    totals = [targets @ weights for _, weights, targets in (sample, whole)]
    assert totals[0] == pytest.approx(totals[1], rel=0.1)


@pytest.mark.slow
def test_an_agents_style_counts_only_when_asked_for():
    def talking(run, much):
        return evolve(run, steps=[evolve(step, thought="Hm. " * much) for step in run.steps])

    runs = [talking(run, run.resolved) for run in RUNS]
    for style in (0, 1):
        model = Paper.load(fit(runs, options={"style": style}).dump())
        silent, talkative = (read(model, talking(make_run(500, steps=12), n)) for n in (0, 1))
        assert (silent.tolist() != talkative.tolist()) == style


@seeded
@given(SEEDS, SEEDS, st.integers(1, 20))
def test_scores_do_not_depend_on_later_steps_or_the_label(model, seed, other, k):
    run = make_run(seed, steps=20)
    changed = evolve(run, resolved=not run.resolved, steps=run.steps[:k] + make_run(other).steps)
    assert read(model, run)[:k].tolist() == read(model, changed)[:k].tolist()


@seeded
@given(SEEDS, st.lists(st.integers(0, 20)))
def test_batches_of_any_size_give_the_same_scores(model, seed, cuts):
    run = make_run(seed, steps=20)
    encode, reader = Paper.encoder(run.prompt), model.reader(run.task)
    parts = [reader.read(encode(run.steps[a:b])) for a, b in pairwise([0, *sorted(cuts), 20])]
    assert np.concatenate(parts).tolist() == read(model, run).tolist()


def test_a_saved_model_scores_alike_and_holds_no_text(model):
    parts = model.dump()
    loaded = Paper.load(parts)
    assert read(loaded, RUNS[0]).tolist() == read(model, RUNS[0]).tolist()
    assert loaded.wrong == model.wrong
    assert loaded.references == REFERENCES
    assert not any(word.encode() in data for data in parts.values() for word in (SECRET, "coral"))


@pytest.mark.slow
def test_training_is_repeatable_in_any_order(model):
    assert fit(RUNS[::-1], references=REFERENCES).dump() == model.dump()


@pytest.mark.slow
def test_validation_runs_do_not_reach_the_vocabulary():
    held = {e.run.run for e in split([example(run) for run in RUNS], 10)[1]}
    model = fit([evolve(run, prompt="leak" if run.run in held else "fair") for run in RUNS])
    assert model.projections["prompt"].hashes[:-1].tolist() == word_hashes("fair")


def test_a_fifth_of_each_tasks_sweeps_validate_with_all_their_attempts():
    runs = RUNS + [evolve(run, run=f"{run.run}b") for run in RUNS]
    _, validation = split([example(run) for run in runs], 10)
    assert Counter(e.run.task for e in validation) == {f"t{n}": 2 for n in range(30)}
    assert len({(e.run.task, e.run.sweep) for e in validation}) == 30


def test_drivers_name_the_text_that_decided(model):
    reader = model.reader("t0")
    reader.read(example(make_run(600, False, steps=20)).block)
    assert "all_feedback_text" in list(reader.drivers(19, "failure"))[:2]


def test_wrong_stops_are_counted_at_each_risk(model):
    runs = [Example(Run(task="t", run="r", resolved=passed), 2, None) for passed in (True, False)]
    # A wrong failure at a risk of 0.1; then a right one, and a wrong success on the last step.
    chances = [np.array([[0, 0.9], [0, 0]]), np.array([[0, 0.99], [1, 0]])]
    errors = evolve(model, wrong=wrong_stops(runs, chances)).belief().population(1).errors
    assert {heads: wrong.tolist() for heads, (_, wrong) in errors.items()} == {
        ("success",): [0] * len(RISKS),
        ("failure",): (50 * (RISKS >= 0.1)).tolist(),
        ("success", "failure"): (50 * (RISKS >= 0.1)).tolist(),
    }


def test_runs_without_any_text_can_be_learned_from():
    model = fit([evolve(run, prompt="", steps=(Step(),) * 10) for run in RUNS[:30]])
    assert np.isfinite(read(model, RUNS[0])).all()


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([], {}, "at least 20 graded runs of 10 or more steps"),
        ([make_run(n, n < 4, 12) for n in range(9)], {}, "4 passed and 5 failed"),
        ([make_run(n, False, 12) for n in range(40)], {}, "0 passed and 40 failed"),
        ([make_run(n, n == 0, 12) for n in range(40)], {}, "spread over several tasks"),
        (RUNS, {"shortest_run": 99.0}, "runs of 99 or more steps"),
        (RUNS, {"target_step": float("nan")}, "target_step must be a whole number"),
    ],
)
def test_too_little_to_learn_from_says_what_is_needed(runs, options, message):
    with pytest.raises(InputError, match=message):
        fit(runs, options=options)
