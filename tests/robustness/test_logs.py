"""Damaged logs give the clean result or a reason: never a traceback, a hang or a misread."""

import json
import math
import os
import random
import subprocess
import sys
from functools import reduce

import pytest

from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs import common
from earlyeval_adapter.runs.files import MAX_BYTES
from earlyeval_adapter.runs.read import read_sweeps
from tests.robustness.samples import TASK, encode, samples, write

FORMATS = list(samples())
SEED = os.environ.get("EARLYEVAL_TEST_SEED", "0")
DEEP = reduce(lambda inner, _: {"content": [inner]}, range(150), "x")
ODD = [None, True, 0, -1, 1.5, 10**400, 1e308, math.nan, math.inf, "", "false", "\ud800\x00\x1b[2J"]
ODD += [[], [None], ["x"], [[]], {}, {"x": None}, DEEP]
GONE = object()

every_format = pytest.mark.parametrize("format", FORMATS)


def read(path):
    """The runs, and the reasons given for what was left out."""
    try:
        sweeps = read_sweeps([path], lambda run: run)
    except InputError as error:
        assert str(path) in str(error)
        return [], [str(error)]
    reasons = [text for s in sweeps for text in (*s.notes, *(k.reason for k in s.skipped))]
    return [run for s in sweeps for _, run in s.runs], reasons


def places(value, at=()):
    yield at
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*at, key))


def replaced(value, at, new):
    if not at:
        return None if new is GONE else new
    copy = value.copy()
    if len(at) == 1 and new is GONE:
        del copy[at[0]]
    else:
        copy[at[0]] = replaced(value[at[0]], at[1:], new)
    return copy


def mutations(sample, count):
    """A seeded choice of single changes to its JSON: file, place and new value."""
    every = [
        (name, at, new)
        for name, value in sample.items()
        if not name.endswith(".txt")
        for at in places(value)
        for new in [*ODD, GONE]
    ]
    return random.Random(SEED).sample(every, min(count, len(every)))


@every_format
def test_the_samples_are_read_in_full(format, tmp_path):
    [run], reasons = read(write(tmp_path / "s", samples()[format]))
    assert (run.task, run.resolved, len(run.steps), reasons) == (TASK, True, 3, [])
    assert "café" in run.steps[0].observation


@every_format
@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: b"\n" + data + b"\n \n",
        lambda data: data.replace(b"\\u00e9", "é".encode()),
    ],
    ids=["BOM", "CRLF", "no last newline", "blank lines", "not escaped"],
)
def test_files_as_people_save_them_read_like_clean_ones(format, save, tmp_path):
    sample = samples()[format]
    saved = {name: save(encode(name, value)) for name, value in sample.items() if "json" in name}
    assert read(write(tmp_path / "b/s", sample | saved)) == read(write(tmp_path / "a/s", sample))


@every_format
def test_a_cut_off_file_gives_a_reason(format, tmp_path):
    sample = samples()[format]
    folder = write(tmp_path / "s", sample)
    # A model's reply is text, whatever its file is called.
    for name in (name for name in sample if not name.endswith((".txt", "response.json"))):
        data = encode(name, sample[name]).rstrip()
        for size in {0, 1, len(data) - 1, *random.Random(SEED).choices(range(len(data)), k=10)}:
            # After a crash, a file may be as long as it was meant to be, but end in zeros.
            for damaged in (data[:size], data[:size].ljust(len(data), b"\0")):
                runs, reasons = read(write(folder, {name: damaged}))
                whole = any(run.steps and run.resolved is not None for run in runs)
                assert reasons and not whole, (name, size)
        write(folder, sample)


@pytest.mark.parametrize("format", ["common", "openhands-sdk"])
def test_a_bad_line_costs_only_itself(format, tmp_path):
    name = next(iter(samples()[format]))
    a, b, c = (encode(name, samples(task)[format][name]) for task in "abc")
    deep = b"[" * 200_000 + b"]" * 200_000 + b"\n"
    wrong = c.replace(b'"exit_code": 1', b'"exit_code": [1]')
    runs, reasons = read(write(tmp_path / "s", {name: a + deep + wrong + a + b + c[:-20]}))
    assert [run.task for run in runs] == ["a", "b"]
    for reason, word in zip(reasons[-4:], ["nested", "exit_code", "twice", "cut off"], strict=True):
        assert word in reason


@pytest.mark.slow
@every_format
def test_any_value_anywhere_gives_a_sound_run_or_a_reason(format, tmp_path):
    sample = samples(passed=False)[format]
    folder = write(tmp_path / "s", sample)
    for name, at, new in mutations(sample, int(os.environ.get("EARLYEVAL_TEST_CASES", 400))):
        runs, reasons = read(write(folder, {name: replaced(sample[name], at, new)}))
        write(folder, {name: sample[name]})
        assert runs or reasons
        for run in runs:
            # Only a value that says so turns a failure into a pass, or a run into a stopped one.
            assert (
                new is True or new in (1.5, 1e308, math.inf) or not (run.resolved or run.stopped)
            ), (
                at,
                new,
            )
            row = json.loads(json.dumps(common.to_json(run)))
            [again] = common.read(write(tmp_path, {"again.jsonl": row}) / "again.jsonl")
            assert json.loads(json.dumps(common.to_json(again))) == row, (at, new)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_every_command_gets_through_a_heap_of_damaged_logs(recipe, cli, tmp_path):
    logs, model, converted = tmp_path / "logs", tmp_path / "m.model", tmp_path / "runs.jsonl"
    count = int(os.environ.get("EARLYEVAL_TEST_CASES", 400)) // 20
    for format in FORMATS:
        for number, (name, at, new) in enumerate(mutations(samples()[format], count)):
            sample = samples(passed=number % 2 == 0)[format]
            at = at if at in places(sample[name]) else ()
            write(logs / format / str(number), sample | {name: replaced(sample[name], at, new)})
    for name, task in enumerate(["\ud800\x00\x1b[2J", "=1+1", "a" * 10_000]):
        odd = samples(task)["common"]["runs.jsonl"] | {"sweep": task, "checksum": task}
        odd["steps"][0] |= {"observation": task, "calls": [{"tool": task, "arguments": {task: 1}}]}
        write(logs, {f"odd-{name}.jsonl": odd})

    def totals(path):
        sweeps = json.loads(cli("inspect", path, "--json").stdout)["sweeps"]
        return [sum(sweep[key] for sweep in sweeps) for key in ("runs", "resolved", "steps")]

    assert "\x1b" not in cli("inspect", logs).output
    assert cli("convert", logs, "-o", converted).exit_code == 0
    assert totals(converted) == totals(logs)
    short = ["--option", "shortest_run=1", "--option", "target_step=1"] * (recipe == "paper")
    trained = cli("train", logs, "-o", model, "--recipe", recipe, *short)
    assert trained.exit_code == 0, trained.stderr[-300:]
    assert json.loads(cli("replay", logs, "--model", model, "--json").stdout)["summary"]
    assert cli("replay", logs, "--model", model, "--html", tmp_path / "page.html").exit_code == 0


@pytest.mark.parametrize("command", ["inspect", "convert", "train", "replay"])
@pytest.mark.parametrize("data", [b"", b"\n", b'{"format": 1, "task": "t', b"\xff\xfe\x00", b"[]"])
def test_a_file_with_no_run_gets_one_message_and_overwrites_nothing(command, data, cli, tmp_path):
    write(tmp_path, {"runs.jsonl": data, "old": b"kept"})
    output = ["-o", tmp_path / "old"] * (command in ("convert", "train"))
    result = cli(command, tmp_path / "runs.jsonl", *output)
    assert "runs.jsonl" in result.stderr
    assert (result.exit_code, (tmp_path / "old").read_text()) == (2, "kept")


def test_links_that_loop_or_dangle_and_pipes_do_not_hang(tmp_path):
    for format in FORMATS:
        write(tmp_path / "s" / format, samples(f"{format}-1")[format])
    (tmp_path / "s/loop").symlink_to(tmp_path / "s")
    (tmp_path / "s/self.json").symlink_to("self.json")
    (tmp_path / "s/dangling.jsonl").symlink_to("gone")
    os.mkfifo(tmp_path / "s/pipe.json")
    result = next((tmp_path / "s/harbor").glob("*/result.json"))
    result.unlink()
    os.mkfifo(result)
    command = [sys.executable, "-m", "earlyeval_adapter", "inspect", tmp_path / "s", "--json"]
    sweeps = json.loads(subprocess.check_output(command, timeout=60))["sweeps"]
    assert sum(sweep["runs"] for sweep in sweeps) == len(FORMATS) - 1
    assert "not a regular file" in str(sweeps)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_huge_files_are_refused_under_a_memory_cap(tmp_path):
    line = encode("runs.jsonl", samples()["common"]["runs.jsonl"])
    write(tmp_path / "s", {"runs.jsonl": line, "big.traj.json": b""})
    write(tmp_path / "s", {"small.traj.json": b"[" + b'"xx",' * 20_000_000 + b"0]"})
    for name in ("runs.jsonl", "big.traj.json"):
        os.truncate(tmp_path / "s" / name, 3 * MAX_BYTES)  # sparse
    command = [sys.executable, "-m", "earlyeval_adapter", "inspect", "--jobs=1", "--json", "s"]
    capped = ["sh", "-c", 'ulimit -d 700000; exec "$@"', "sh", *command]
    sweeps = json.loads(subprocess.check_output(capped, cwd=tmp_path, timeout=120))["sweeps"]
    reasons = sorted(skipped["reason"] for sweep in sweeps for skipped in sweep["skipped"])
    assert reasons == [*["larger than the limit of 256 MiB"] * 2, "too large for the memory"]
    assert sum(sweep["runs"] for sweep in sweeps) == 1
