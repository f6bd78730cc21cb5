import json
from math import isnan

import pytest

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.features.reference import NAMES, Overlap, read_references
from earlyeval_adapter.features.tfidf import Terms

TASK = {
    "instance_id": "shop__shop-1",
    "patch": "--- a/shop/cart.py\n+++ b/shop/cart.py\n@@ -1,1 +1,2 @@ def total(self):\n"
    "-    return 0\n+    prices = self.prices\n+    return fsum(prices)\n",
    "FAIL_TO_PASS": '["tests/test_cart.py::test_sum[2]", "test_empty (shop.tests.Cart)"]',
    "PASS_TO_PASS": ["test_other"],
}


def read(tmp_path, text):
    path = tmp_path / "tasks.jsonl"
    path.write_bytes(text.encode())
    return read_references(path)


def test_overlap_with_the_last_step_and_with_all(tmp_path):
    reference = read(tmp_path, f"\ufeff{json.dumps(TASK)}\r\n\r\n")["shop__shop-1"]
    actions = Terms.of(["cat /repo/shop/cart.py", "pytest -k test_sum", "fsum"])
    feedback = Terms.of(["def total(self)", "test_empty test_sum failed", ""])
    overlap = Overlap(reference)
    *_, last = (overlap.row(actions, feedback, step) for step in range(3))
    row = dict(zip(NAMES, last, strict=True))
    expected = {
        "gold_patch_files": 1,
        "gold_patch_hunks": 1,
        "gold_patch_added": 2,
        "gold_patch_deleted": 1,
        "gold_patch_names": 3,
        "gold_fail_to_pass": 2,
        "gold_pass_to_pass": 1,
        "gold_action_all_files_hits": 1,
        "gold_action_last_files_hits": 0,
        "gold_action_all_tests_hits": 1,
        "gold_action_last_names_jaccard": 1 / 3,
        "gold_feedback_all_names_hits": 1,
        "gold_feedback_all_tests_hits": 2,
    }
    assert {name: row[name] for name in expected} == expected


def test_a_task_without_a_reference_has_missing_values():
    row = Overlap(None).row(Terms.of(["a"]), Terms.of(["b"]), 0)
    assert [isnan(value) for value in row] == [True] * len(NAMES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "tasks.jsonl: holds no tasks"),
        (json.dumps(TASK) + '\n{"instance_id": "a"}', "tasks.jsonl:2: has no 'patch'"),
        (json.dumps(TASK)[:50], "tasks.jsonl:1: not valid JSON"),
        ("[1]", "tasks.jsonl:1: not laid out as expected"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_swe_bench_verified(corpus):
    references = read_references(corpus / "swe-bench-verified-tasks.jsonl")
    assert len(references) == 500
    assert all(reference.files for reference in references.values())
