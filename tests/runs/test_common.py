import json

import pytest
from click.testing import CliRunner

from earlyeval_adapter.cli import main
from earlyeval_adapter.runs.read import read_sweeps
from tests import synthetic


def write(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"format": 1, **row}) + "\n" for row in rows))
    return path


def sizes(*paths):
    return {sweep.name: len(sweep.runs) for sweep in read_sweeps(paths, lambda run: None)}


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_convert_loses_nothing(tmp_path, name):
    runs = synthetic.make_sweep("s", 0)
    source = synthetic.write(tmp_path / "in.jsonl", runs)
    CliRunner().invoke(main, ["convert", str(source), "-o", str(tmp_path / name)])
    [sweep] = read_sweeps([tmp_path / name], lambda run: run)
    assert [run for _, run in sweep.runs] == runs


def test_convert_will_not_overwrite_its_input(tmp_path):
    source = write(tmp_path / "in.jsonl", {"task": "t", "own": "key"})
    assert CliRunner().invoke(main, ["convert", str(source), "-o", str(source)]).exit_code == 2
    assert "own" in source.read_text()


def test_unnamed_runs_of_one_task_are_all_kept(tmp_path):
    assert sizes(write(tmp_path / "mine.jsonl", {"task": "t"}, {"task": "t"})) == {"mine": 2}


def test_a_named_sweep_is_one_across_files(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", {"sweep": "s", "task": name, "run": "1"})
    assert sizes(tmp_path) == {"s": 2}


def test_sweeps_of_one_name_are_told_apart_by_their_folders(tmp_path):
    paths = [write(tmp_path / name / "runs.jsonl", {"task": "t"}) for name in "ab"]
    assert sizes(*paths) == {"a/runs": 1, "b/runs": 1}
