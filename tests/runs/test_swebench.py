import json

import pytest

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.swebench import Mark, outcome, read_report, reports

PASS, FAIL, ERROR = Mark(True), Mark(False), Mark(False, error=True)


@pytest.mark.parametrize(
    ("report", "marks"),
    [
        (
            {
                "schema_version": 2,
                "submitted_ids": ["a", "b", "c", "d", "e", "not asked for"],
                "resolved_ids": ["a"],
                "unresolved_ids": ["b", "c"],
                "infra_failure_ids": ["c"],
                "error_ids": ["d", "e"],
                "empty_patch_ids": ["e"],
                "incomplete_ids": ["not submitted"],
            },
            {"a": PASS, "b": FAIL, "c": ERROR, "d": ERROR, "e": FAIL},
        ),
        ({"resolved_ids": [], "completed_ids": [], "error_ids": ["a"]}, {"a": ERROR}),
        ({"submitted": 2, "success_ids": ["a"], "failure_ids": ["b"]}, {"a": PASS, "b": FAIL}),
        ({"a": {"resolved": False, "patch_exists": True}}, {"a": FAIL}),
        ({"a": {"resolved": False, "infra_failure": True}}, {"a": ERROR}),
        ({"instance_id": "a", "resolved": True}, {"a": PASS}),
        ({"o__a-1": True, "o__b-2": False}, {"o__a-1": PASS, "o__b-2": FAIL}),
    ],
)
def test_each_graders_report_is_understood(tmp_path, report, marks):
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert read_report(tmp_path / "report.json") == marks
    assert {task: outcome(task, tmp_path) for task in marks} == marks
    assert outcome("ungraded", tmp_path) == Mark()


@pytest.mark.parametrize("stray", ["", "{", "[1]", '{"verbose": true}'])
def test_other_json_beside_a_report_does_not_matter(tmp_path, stray):
    (tmp_path / "report.json").write_text('{"resolved": ["a"]}')
    (tmp_path / "notes.json").write_text(stray)
    assert reports(tmp_path) == [tmp_path / "report.json"]
    assert (outcome("a", tmp_path), outcome("b", tmp_path)) == (PASS, FAIL)


def test_an_empty_report_and_the_spelling_of_ids_do_not_matter(tmp_path):
    (tmp_path / "output.report.json").write_text('{"resolved_ids": ["SWE-bench/O__a-1"]}')
    (tmp_path / "report.json").write_text("")
    assert outcome("o__a-1", tmp_path) == PASS


def test_a_report_that_was_cut_off_is_not_passed_over(tmp_path):
    (tmp_path / "report.json").write_text('{"resolved_ids": ["a", ')
    with pytest.raises(InputError, match=r"report\.json: not valid JSON"):
        outcome("a", tmp_path)
