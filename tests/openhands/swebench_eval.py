"""The real `swebench-eval` and the harness's own report, with a stand-in for running the tests.

A patch passes if its task is not a hard one and the scripted agent got to its last command.
"""

import json
import os
from pathlib import Path

from benchmarks.swebench import eval_infer
from swebench.harness.reporting import make_run_report


def harness(predictions_file, run_id, dataset, *_, modal, **__):
    assert not modal
    rows = map(json.loads, Path(predictions_file).read_text().splitlines())
    predictions = {row["instance_id"]: row for row in rows}
    os.chdir(Path(predictions_file).parent)
    for name, row in predictions.items():
        mark = Path("logs/run_evaluation", run_id, row["model_name_or_path"], name, "report.json")
        if row["model_patch"] and not mark.exists():  # as the harness does, reuse a mark
            mark.parent.mkdir(parents=True)
            resolved = "hard" not in name and "+6" in row["model_patch"]
            mark.write_text(json.dumps({name: {"resolved": resolved}}))
    instances = list(map(json.loads, Path(dataset).read_text().splitlines()))
    make_run_report(predictions, instances, run_id)


if __name__ == "__main__":
    eval_infer.run_swebench_evaluation = harness
    eval_infer.main()
