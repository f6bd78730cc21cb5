"""Archives, files that are not ours to read, and runs that are there twice."""

import gzip
import io
import json
import shutil
import tarfile

import pytest
from attrs import evolve
from click.testing import CliRunner

from earlyeval_adapter.cli import main
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs import files, find
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.schema import Run, Step
from tests import synthetic
from tests.robustness.samples import samples, write

ROW = b'{"format": 1, "task": "t", "resolved": true}\n'


def read(*paths):
    return read_sweeps(paths, lambda run: run)


def sizes(*paths):
    return {sweep.name: len(sweep.runs) for sweep in read(*paths)}


def reasons(*paths):
    return {s.path.rpartition("/")[2]: s.reason for sweep in read(*paths) for s in sweep.skipped}


def pack(path, members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                content = b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("format", samples())
def test_packed_logs_read_like_plain_ones(format, tmp_path):
    folder = write(tmp_path / "s", samples()[format])
    plain = read(folder)
    archive = shutil.make_archive(tmp_path / "results", "gztar", tmp_path, "s")
    assert read(tmp_path / archive) == plain
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        assert read(folder) == plain
        path.unlink()
        assert read(folder) == plain


def test_gzipped_files_can_be_named(tmp_path):
    table = gzip.compress(b"agent,task,resolved\na,t,1\n")
    write(tmp_path, {"runs.jsonl.gz": gzip.compress(ROW), "table.csv.gz": table})
    assert sizes(tmp_path / "runs.jsonl.gz", tmp_path / "table.csv.gz") == {"runs": 1, "a": 1}


def test_gzip_is_held_to_the_limit_and_a_cut_off_file_is_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10_000)
    large, cut = gzip.compress(b" " * 20_000), gzip.compress(ROW)[:-12]
    write(tmp_path, {"ok.jsonl": ROW, "a.traj.json.gz": large, "b.jsonl.gz": cut})
    listed = reasons(tmp_path)
    assert listed["a.traj.json.gz"].startswith("larger than the limit")
    assert listed["b.jsonl.gz"].startswith("not valid gzip, or cut off")


def test_an_archive_writes_nothing_outside_its_folder(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/other.jsonl").write_bytes(ROW)
    links = {"out": str(tmp_path / "outside"), "out/runs.jsonl": ROW}
    assert sizes(pack(tmp_path / "links.tar.gz", links)) == {"runs": 1}
    assert [path.name for path in (tmp_path / "outside").iterdir()] == ["other.jsonl"]
    with pytest.raises(InputError, match=r"up\.tar\.gz: holds a path that leads out"):
        read(pack(tmp_path / "up.tar.gz", {"../runs.jsonl": ROW}))


def test_an_archive_is_held_to_the_limit_and_named_in_messages(tmp_path, monkeypatch):
    archive = pack(tmp_path / "results.tar.gz", {"runs.jsonl": ROW + b"{", "more.tgz": b""})
    listed = {skipped.path for sweep in read(archive) for skipped in sweep.skipped}
    assert listed == {f"{archive}/runs.jsonl:2", f"{archive}/more.tgz"}
    monkeypatch.setattr(find, "MAX_ARCHIVE_BYTES", 10)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read(archive)


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("a.traj", b'{\n"trajectory": []\n}', "looks like a SWE-agent trajectory"),
        ("a.json", b'{\n"history": [\n]}', "looks like an agent's log"),
        ("a.jsonl", b'{"role": "assistant"}\n', "looks like chat messages"),
        ("a.jsonl", (ROW * 3).decode().encode("utf-16"), "not UTF-8"),
        ("a.jsonl", (ROW * 3).decode().encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", json.dumps(json.loads(ROW), indent=1).encode(), "indented JSON"),
        ("a.zip", b"PK", "Unpack it first"),
        ("a.tar.gz", b"no archive", "not a tar archive"),
    ],
)
def test_a_log_that_is_not_read_is_listed_once(tmp_path, name, content, why):
    write(tmp_path, {"ok.jsonl": ROW, name: content, "config.json": b"{}", "notes.md": b"Hi"})
    [(path, reason)] = reasons(tmp_path).items()
    assert (path, why in reason) == (name, True), reason
    with pytest.raises(InputError, match=why):
        read(tmp_path / name)


@pytest.mark.parametrize("format", samples())
def test_converted_and_copied_runs_are_read_once(format, tmp_path):
    folder = write(tmp_path / "s", samples()[format])
    CliRunner().invoke(main, ["convert", str(tmp_path), "-o", str(tmp_path / "all.jsonl")])
    shutil.copytree(folder, tmp_path / "t")
    [sweep] = read(tmp_path)
    assert (len(sweep.runs), len(sweep.skipped)) == (1, 2)


def test_sweeps_that_overlap_share_only_runs_that_could_match_by_chance(tmp_path):
    long = Run(task="a", run="1", steps=(Step(thought=" ".join(map(str, range(200)))),))
    short = Run(task="b", run="1", steps=(Step(thought="Done."),))
    for name in "xy":
        runs = [long, short, evolve(short, task=name)]
        synthetic.write(tmp_path / f"{name}.jsonl", runs)
    assert sizes(tmp_path) == {"x": 3, "y": 2}
    assert reasons(tmp_path) == {"y.jsonl": "repeats 1 run of x; each is used once"}


def test_sweeps_of_short_runs_that_merely_agree_are_all_kept(tmp_path):
    for name, outcomes in {"x": (True, True), "y": (False, False), "z": (True, False)}.items():
        runs = [
            Run(task=task, run=task, resolved=resolved, steps=(Step(thought="Done."),))
            for task, resolved in zip("ab", outcomes, strict=True)
        ]
        synthetic.write(tmp_path / f"{name}.jsonl", runs)
    assert sizes(tmp_path) == {"x": 2, "y": 2, "z": 2}


def test_a_tables_rows_give_way_to_their_agents_logs(tmp_path):
    write(tmp_path, {"a.jsonl": ROW, "all.csv": b"agent,task,resolved\na,T,1\nb,t,1\nc,t,1\n"})
    assert sizes(tmp_path) == {"a": 1, "b": 1, "c": 1}


def test_our_own_fault_does_not_pass_for_a_bad_log(tmp_path):
    with pytest.raises(IndexError):
        read_sweeps([write(tmp_path, {"runs.jsonl": ROW})], lambda run: run.steps[0])


def test_convert_keeps_a_private_file_private(tmp_path):
    write(tmp_path, {"runs.jsonl": ROW, "out": b""})
    (tmp_path / "out").chmod(0o600)
    CliRunner().invoke(main, ["convert", str(tmp_path / "runs.jsonl"), "-o", str(tmp_path / "out")])
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600
    assert json.loads((tmp_path / "out").read_text())["task"] == "t"


def test_inspect_prefers_the_hosts_totals_to_estimates(tmp_path):
    steps = (Step(thought="four" * 10),)
    counted = Run(task="a", run="1", steps=steps, input_tokens=900, output_tokens=7, seconds=3)
    synthetic.write(tmp_path / "counted.jsonl", [counted, Run(task="b", run="1", step_count=4)])
    synthetic.write(tmp_path / "guessed.jsonl", [Run(task="c", run="1", steps=steps)])
    sweeps = json.loads(CliRunner().invoke(main, ["inspect", str(tmp_path), "--json"]).stdout)
    keys = ("steps", "input_tokens", "output_tokens", "seconds", "estimated")
    assert [[sweep[key] for key in keys] for sweep in sweeps["sweeps"]] == [
        [5, 900, 7, 3, False],
        [1, None, 10, None, True],
    ]


def test_inspect_leads_with_the_totals_and_shows_only_what_there_is(tmp_path):
    write(tmp_path, {"runs.jsonl": ROW + b"{\n" * 25})
    lines = CliRunner().invoke(main, ["inspect", str(tmp_path)]).stdout.splitlines()
    assert lines[0].startswith("Read 1 run in 1 sweep: 1 graded, 1 passed. Left out 25")
    assert lines[2].split() == ["Sweep", "Runs", "Graded", "Passed"]
    assert lines[-1].startswith("Skipped 5 more")
