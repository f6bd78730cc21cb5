import tracemalloc
from math import isnan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earlyeval_adapter.features.behaviour import NAMES, Behaviour
from earlyeval_adapter.features.parse import parse
from earlyeval_adapter.schema import Call, Step


def shell(command, observation="", **more):
    return Step(calls=[Call("bash", {"command": command})], observation=observation, **more)


def features(*steps):
    behaviour = Behaviour("Fix it.")
    rows = [behaviour.update(parse(step)) for step in steps]
    return dict(zip(NAMES, rows[-1], strict=True))


def test_names_are_distinct():
    assert len(set(NAMES)) == len(NAMES)


def test_a_run_that_fixes_its_tests():
    row = features(
        shell("cat a.py"),
        shell("pytest", "E  AssertionError\n=== 3 failed, 5 passed in 1s ===", exit_code=1),
        shell("sed -i s/a/b/ a.py"),
        shell("pytest", "=== 8 passed in 1s ==="),
        shell("git diff"),
    )
    expected = {
        "steps": 5,
        "test_steps": 2,
        "assertion_error_steps": 1,
        "first_test": 2,
        "steps_since_test": 1,
        "steps_since_error": 3,
        "errors_per_step": 0.2,
        "changes_per_test": 0.5,
        "failing_tests": 0,
        "fewest_failing_tests": 0,
        "failing_tests_change": -3,
        "passing_tests": 8,
        "tests_improved_steps": 1,
        "no_change_streak": 2,
        "last_is_git": 1,
        "last_is_test": 0,
    }
    assert {name: row[name] for name in expected} == expected
    assert isnan(row["first_submit"])


def test_repeating_is_looping_and_polling_is_not():
    looping = features(*[shell("cat log")] * 4)
    polling = features(*[shell("sleep 9; cat log")] * 4)
    for name in ("repeat_steps", "repeated_look_steps", "seen_before_steps", "repeat_streak"):
        assert (looping[name], polling[name]) == (3, 0)
    assert (looping["no_change_streak"], polling["no_change_streak"]) == (4, 0)


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("Ran 9 tests in 0.1s\n\nFAILED (failures=2, errors=1)", (3, 6)),
        ("Ran 9 tests in 0.1s\n\nFAILED (errors=1)", (1, 8)),
        ("Ran 1 test in 0.1s\n\nOK", (0, 1)),
        ("test result: FAILED. 4 passed; 12 failed; 0 ignored", (12, 4)),
        ("the build failed", (None, None)),
    ],
)
def test_test_summaries(output, counts):
    step = parse(shell("./check", output))
    assert (step.failing_tests, step.passing_tests) == counts


def test_reading_about_an_error_is_not_having_one():
    text = "x = 1\n" * 50 + "except ValueError:"
    assert not parse(shell("cat a.py", text)).failed
    assert parse(shell("python a.py", text)).errors == {"value_error"}
    assert parse(shell("cat b.py", "cat: b.py: No such file or directory")).failed


def test_huge_texts_are_not_copied():
    huge = "word " * 2_000_000
    calls = [Call("bash", {"command": huge}), Call("edit", {"edits": [{"new": huge}] * 10**5})]
    step = Step(thought=huge, calls=calls * 1000, observation=f"first {huge} 2 failed")
    tracemalloc.start()
    row = features(step)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(huge) / 5
    assert (row["last_feedback_chars"], row["failing_tests"]) == (len(step.observation), 2)


TEXT = st.text() | st.lists(st.sampled_from([*"'\"<>|&;() \n-\\#", "EOF", "python", "git"])).map(
    "".join
)
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["bash", "file_editor", "python"]), JSON | TEXT, TEXT)
@pytest.mark.slow
def test_any_arguments_give_a_row(tool, value, observation):
    call = Call(tool, {"command": value, "code": value})
    assert features(Step(calls=[call], observation=observation))["calls"] == 1
