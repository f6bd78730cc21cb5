"""Stands in for swebench-eval: the same call, report and cache. Tasks named pass-* pass."""

import json
import os
import sys
from pathlib import Path


def write_report(path, marks, errors=()):
    passed = [task for task, mark in marks.items() if mark]
    report = {
        "total_instances": 500,
        "completed_ids": list(marks),
        "incomplete_ids": [f"even-{n}" for n in range(60) if f"even-{n}" not in marks],
        "empty_patch_ids": [],
        "submitted_ids": [*marks, *errors],
        "resolved_ids": passed,
        "unresolved_ids": [task for task in marks if task not in passed],
        "error_ids": list(errors),
        "schema_version": 2,
    }
    Path(path).write_text(json.dumps(report))


if __name__ == "__main__":
    batch = Path(sys.argv[1])
    tasks = [json.loads(line)["instance_id"] for line in batch.read_text().splitlines()]
    (batch.parent / "logs/run_evaluation/one").mkdir(parents=True)  # fails on a used folder
    with Path("batches.jsonl").open("a") as file:
        file.write(json.dumps({"tasks": tasks, "hooked": "EARLYEVAL_BOOT" in os.environ}) + "\n")
    report = batch.with_suffix(".report.json")
    if "--no-docker" in sys.argv:
        write_report(report, {}, errors=tasks)
    else:
        write_report(report, {task: task.startswith("pass") for task in tasks})
    print(json.dumps({"report_json": str(report)}))
