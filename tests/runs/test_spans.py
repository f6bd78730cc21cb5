"""A large file of JSON Lines is read in parts, with the result that reading it whole gives."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs import files, read
from earlyeval_adapter.runs.read import read_sweeps

LINES = st.sampled_from([b"", b"1", b'"cut', b'{"a": [1, 2, 3]}', b'"' + b"long " * 9 + b'"'])
ROWS = {
    "runs.jsonl": lambda n: {"format": 1, "task": f"t{n % 7}", "run": f"r{n % 30}"},
    "unnamed.jsonl": lambda _: {"format": 1, "task": "t"},
    "output.jsonl": lambda n: {"instance_id": f"t{n % 30}", "test_result": {}, "history": []},
}


@given(st.lists(LINES), st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 60))
def test_spans_hold_each_line_once_under_its_number(tmp_path_factory, lines, end, size):
    path = tmp_path_factory.getbasetemp() / "lines.jsonl"
    path.write_bytes(end.join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_SPAN_BYTES", size)
        parts = [row for span in files.spans(path) for row in files.read_lines(path, str, span)]
    assert parts == list(files.read_lines(path, str))


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_workers_share_one_file(tmp_path, monkeypatch, name):
    path = tmp_path / name
    path.write_text("".join(json.dumps(ROWS[name](n)) + "\n" for n in range(40)) + '{"cut')
    whole = read_sweeps([path], lambda run: run)
    monkeypatch.setattr(files, "_SPAN_BYTES", 200)
    monkeypatch.setattr(read, "_MANY_BYTES", 0)
    assert read_sweeps([path], lambda run: run, jobs=2) == whole
    [shared] = read_sweeps([path], lambda _: os.getpid(), jobs=2)
    assert os.getpid() not in {process for _, process in shared.runs}


def test_what_spoils_every_part_is_said_once(tmp_path, monkeypatch):
    rows = "".join(json.dumps(ROWS["output.jsonl"](n)) + "\n" for n in range(30))
    for name in ("good", "bad"):
        (tmp_path / f"{name}.jsonl").write_text(rows)
    (tmp_path / "bad.report.json").write_text("{")
    monkeypatch.setattr(files, "_SPAN_BYTES", 200)
    bad, good = read_sweeps([tmp_path], lambda run: run)
    assert (len(bad.skipped), len(good.runs)) == (1, 30)
    with pytest.raises(InputError, match=r"bad\.report\.json: not valid JSON"):
        read_sweeps([tmp_path / "bad.jsonl"], lambda run: run)
