"""However the work is shared out, the models and their scores are the same to the last bit."""

import os
import subprocess
import sys

import joblib
import pytest

from earlyeval_adapter import load_policy
from earlyeval_adapter.models.base import Training
from earlyeval_adapter.models.train import Trainer, read_traces
from earlyeval_adapter.replay import details, text
from earlyeval_adapter.replay.folds import leave_out
from earlyeval_adapter.replay.simulate import Conditions
from earlyeval_adapter.replay.summary import summarise
from earlyeval_adapter.runs.read import read_sweeps
from tests.synthetic import make_sweep, write


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A file for each run, since a few small files are read without workers."""
    folder = tmp_path_factory.mktemp("logs")
    for ability in (-1, 0, 1):
        for run in make_sweep(f"agent{ability}", ability):
            write(folder / f"{run.sweep}-{run.run}.jsonl", [run])
    (folder / "cut-off.jsonl").write_text('{"format": 1, "task": "a"}\n{"format": 1, "ta')
    return folder


def replayed(logs, jobs):
    sweeps = read_traces([logs], "default", jobs)
    folds = leave_out(sweeps, Trainer("default", Training(examples=())), jobs=jobs)
    summary = summarise(folds, load_policy("dual"), Conditions())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(details, "_WORTH_WORKERS", 0)
        curves = details.curves(summary, jobs)
    return {
        "skipped": [sweep.skipped for sweep in sweeps],
        "models": [fold.model.predictor.dump() for fold in folds],
        "readings": [r.readings.tobytes() for fold in folds for r in fold.runs if r.steps],
        "summary": text.to_json(summary, curves),
    }


@pytest.fixture(scope="module")
def alone(logs):
    result = replayed(logs, 1)
    assert any(result["skipped"])
    assert all(parts["head.json"] for parts in result["models"])
    return result


def readers(logs, jobs):
    sweeps = read_sweeps([logs], lambda _: os.getpid(), jobs=jobs)
    return {process for sweep in sweeps for _, process in sweep.runs}


@pytest.mark.slow
def test_two_jobs_give_what_one_does(logs, alone):
    assert os.getpid() not in readers(logs, 2)
    assert replayed(logs, 2) == alone


@pytest.mark.slow
def test_a_dask_cluster_takes_over_and_gives_the_same(logs, request):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client, joblib.parallel_config(backend="dask"):
        assert readers(logs, -1) <= set(client.run(os.getpid).values())
        result = replayed(logs, -1)
    assert result == request.getfixturevalue("alone")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raise MemoryError", "os.kill(os.getpid(), 9)"])
def test_a_worker_that_runs_out_of_memory_gives_one_line(logs, tmp_path, fault):
    code = f"""
import os
from earlyeval_adapter.cli import main
from earlyeval_adapter.models import train
def trace(run, recipe):
    {fault}
train.trace = trace
main()"""
    command = [sys.executable, "-c", code, "train", logs, "--jobs=2", "-o", tmp_path / "model"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert done.stderr.startswith("earlyeval: memory ran out")
