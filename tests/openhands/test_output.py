"""Choosing rows to grade, and reopening, on a benchmark's output folder."""

import json

from earlyeval_openhands.output import reopen, rows


def row(name, patch, *, final=None, error=None):
    result = {"git_patch": patch} | ({} if final is None else {"earlyeval": {"final": final}})
    history = [] if error else [{"kind": "MessageEvent"}]
    values = {"test_result": result, "history": history}
    return json.dumps({"instance_id": name, **values, "error": error}) + "\n"


def patches(folder, *names):
    found = rows(folder, names).items()
    return {name: json.loads(line)["test_result"]["git_patch"] for name, line in found}


def test_a_row_is_ready_once_no_retry_can_replace_it(tmp_path):
    names = ("passed", "retried", "crashed", "broken")
    (tmp_path / "metadata.json").write_text('{"n_critic_runs": 2}')
    first = row("passed", "a", final=True) + row("retried", "b", final=False)
    first += row("crashed", "c", final=False) + row("broken", "d", error="timed out")
    (tmp_path / "output.critic_attempt_1.jsonl").write_text(first)
    second = tmp_path / "output.critic_attempt_2.jsonl"
    second.write_text(row("retried", "B", final=True)[:-9])
    assert patches(tmp_path, *names) == {"passed": "a"}
    errors = row("crashed", "C", error="timed out") + row("broken", "D", error="timed out")
    second.write_text(row("retried", "B", final=True) + errors)
    assert patches(tmp_path, *names) == {
        "passed": "a",
        "retried": "B",
        "crashed": "c",
    }


def test_v0s_rows_are_ready_only_in_the_last_file(tmp_path):
    (tmp_path / "output.critic_attempt_1.jsonl").write_text(row("a", "1") + row("b", "2"))
    (tmp_path / "output.jsonl").write_text(row("a", "3"))
    assert patches(tmp_path, "a", "b") == {"a": "3"}


def test_reopen_moves_rows_and_marks_and_deletes_nothing(tmp_path):
    files = {
        "output.jsonl": row("a", "1") + row("ab", "2"),
        "output.critic_attempt_1.jsonl": row("a", "1") + row("ab", "2"),
        "output.report.json": json.dumps({"resolved_ids": ["ab"], "unresolved_ids": ["a"]}),
        "metadata.json": "{}",
        "logs/run_evaluation/id/OpenHands/a/report.json": "mark of a",
        "logs/run_evaluation/id/OpenHands/ab/report.json": "mark of ab",
        "apptainer_eval/a/report.json": "other mark of a",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def contents(folder):
        paths = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_text() for path in paths}

    reopen(tmp_path, ["a"])
    reopen(tmp_path, ["a"])
    (aside,) = (tmp_path / "earlyeval-reopened").iterdir()
    moved = contents(aside)
    kept = {name: text for name, text in contents(tmp_path).items() if "reopened" not in name}
    assert kept["output.jsonl"] == kept["output.critic_attempt_1.jsonl"] == row("ab", "2")
    assert {name: moved.get(name, "") + kept.get(name, "") for name in files} == files
    assert sorted(name for name in kept if "output" not in name or "report" in name) == [
        "logs/run_evaluation/id/OpenHands/ab/report.json",
        "metadata.json",
    ]
