"""A stop that cannot be recorded does not happen, and one that was recorded is never lost."""

import asyncio
import math
import os
import resource
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing, contextmanager

import pytest

from earlyeval_adapter import Monitor, Step
from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.ledger import store
from earlyeval_adapter.ledger.changes import open_ledger
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.live import local
from earlyeval_adapter.testing import EAGER


@pytest.fixture
def monitor(model, monkeypatch):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    monkeypatch.setattr(store, "BUSY_SECONDS", 0.05)
    monkeypatch.setattr(local, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(local, "_IMPATIENT_SECONDS", 0)
    return Monitor(model, "failure-only", settings=EAGER)


@pytest.fixture
def sweep(monitor):
    return monitor.sweep("s")


def stops(watch):
    with watch:
        return any(watch.feed(Step(thought="hm")).stop for _ in range(4))


@contextmanager
def locked(ledger):
    with closing(sqlite3.connect(ledger.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def full(ledger):
    """No file may grow past its first kilobyte, which leaves room for the faults."""
    old = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old)


@contextmanager
def read_only(ledger):
    """Opened as SQLite opens a file that it may not write. File modes do not bind root."""
    connect = sqlite3.connect
    ledger.close()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            sqlite3, "connect", lambda p, *a, **k: connect(f"file:{p}?mode=ro", *a, uri=True, **k)
        )
        yield
    ledger.close()


every_trouble = pytest.mark.parametrize("trouble", [locked, full, read_only])


@every_trouble
def test_trouble_at_the_start_is_one_clear_error(trouble, monitor, model):
    with pytest.raises(SetupError, match=r"ledger\.sqlite: "), trouble(monitor.ledger):
        Monitor(model, "failure-only")


@every_trouble
def test_trouble_later_lets_the_run_finish_and_passes(trouble, monitor, sweep):
    assert stops(sweep.watch("hard-0", run="before"))
    watch = sweep.watch("hard-1", run="during")
    with trouble(monitor.ledger):
        stopped = stops(watch), stops(sweep.watch("hard-2", run="unrecorded"))
    assert stopped == (False, False)
    assert stops(sweep.watch("hard-3", run="after"))
    assert [run.run for run in sweep.records() if run.stopped] == ["before", "after"]
    assert {fault.run for fault in Home().faults()} == {"during", "unrecorded"}


def test_a_locked_ledger_loses_no_outcome_and_an_event_loop_waits_for_it_once(monitor, monkeypatch):
    monkeypatch.setattr(local, "_IMPATIENT_SECONDS", 600)
    sweep, waits = monitor.sweep("s"), []
    before = sweep.watch("task-1", run="before")

    async def host():
        before.grade(True)
        sweep.watch("hard-0", run="during").grade(False)

    with monitor.ledger.connected() as db:
        db.set_trace_callback(waits.append)
    with locked(monitor.ledger):
        asyncio.run(host())
    timeouts = [int(line.split()[-1]) for line in waits if "busy_timeout" in line]
    assert timeouts == [100, 0]
    with open_ledger() as ledger:
        assert [run.outcome for run in ledger.runs(sweep.id)] == [True, False]
    assert not any(Home().pending.iterdir())


def test_on_a_network_disk_there_is_no_write_ahead_log(tmp_path, monkeypatch):
    (tmp_path / "mounts").write_text(f"disk / ext4 rw\nserver:/home {tmp_path}/shared nfs4 rw\n")
    monkeypatch.setattr("earlyeval_adapter.ledger.home._MOUNTS", tmp_path / "mounts")
    for name, mode in {"shared": "delete", "local": "wal"}.items():
        with open_ledger(Home(tmp_path / name / "state")) as ledger:
            assert ledger.query("PRAGMA journal_mode") == [(mode,)]


def _sql(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return damage


@pytest.mark.parametrize("command", [["report"], ["reopen", "s"], ["label", ".", "--sweep", "s"]])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_sql("PRAGMA user_version = 3"), "format 3, but this release reads 1 and 2"),
        (_sql("UPDATE runs SET record = '{'"), "damaged"),
        (_sql("UPDATE sweeps SET record = '{}'"), "damaged"),
        (lambda path: path.write_text("not SQLite " * 100), "not a database"),
        (lambda path: os.truncate(path, 5000), "malformed"),
    ],
    ids=["later", "run", "sweep", "other file", "cut off"],
)
def test_a_ledger_that_cannot_be_read_is_named_and_left_alone(
    command, damage, message, monitor, sweep, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stops(sweep.watch("hard-0"))
    ledger = monitor.ledger
    ledger.close()
    damage(ledger.path)
    before = ledger.path.read_bytes()
    error = cli(*command).stderr
    assert str(ledger.path) in error and message in error
    assert ledger.path.read_bytes() == before
    assert cli("disable").exit_code == 0


@pytest.mark.parametrize("odd", [math.nan, math.inf, -1, "7", 10**400], ids=lambda v: str(v)[:5])
def test_an_impossible_count_costs_only_its_run(odd, sweep, cli):
    for name in ("input_tokens", "cost"):
        with sweep.watch("hard-0") as watch:
            watch.feed(Step(thought="hm", **{name: odd}))
    assert stops(sweep.watch("hard-1"))
    assert cli("report", "--json").exit_code == 0


def test_names_that_are_not_valid_unicode_are_kept(sweep, cli):
    """Python gives such names to files whose own are not UTF-8."""
    name = os.fsdecode(b"caf\xe9")
    sweep.watch(name, run=name).grade(True)
    assert (sweep.record(name).task, sweep.record(name).outcome) == (name, True)
    assert cli("report").exit_code == 0


def test_a_half_written_fault_hides_no_other(sweep):
    with sweep.guard("first"):
        raise KeyError
    with (Home().path / "faults.jsonl").open("a") as file:
        file.write('{"where": "cut')
    with sweep.guard("second"):
        raise KeyError
    assert [fault.where for fault in Home().faults()] == ["first", "second"]


# Forks from a parent whose other thread is writing, as a host's pool may. Each worker prints a
# stop as soon as it is told of it.
WRITERS = """
import itertools, os, random, signal, sys, threading, time
from earlyeval_adapter import Monitor, Step
from earlyeval_adapter.ledger import store
from earlyeval_adapter.live import local
from earlyeval_adapter.testing import EAGER

store.BUSY_SECONDS = local.WAIT_SECONDS = 120
sweep = Monitor(sys.argv[1], "failure-only", settings=EAGER).sweep("s")

def work(name, going):
    for number in itertools.takewhile(lambda _: going(), itertools.count()):
        with sweep.watch(f"hard-{random.randrange(60)}", run=f"{name}-{number}") as watch:
            if any(watch.feed(Step(thought="hm")).stop for _ in range(3)):
                os.write(1, f"{watch.run}\\n".encode())
        time.sleep(0.1)

def start(name):
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        work(name, lambda: os.getppid() == parent)
    finally:
        os._exit(1)

def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL

done, chance = threading.Event(), random.Random(int(sys.argv[2]))
thread = threading.Thread(target=work, args=["parent", lambda: not done.is_set()])
thread.start()
workers = [start(number) for number in range(16)]
for number in range(16, 116):
    time.sleep(chance.uniform(0, 0.1))
    kill(workers.pop(chance.randrange(16)))
    workers.append(start(number))
done.set()
list(map(kill, workers))
"""


@pytest.mark.slow
def test_sixteen_writers_under_kill_9_lose_no_stop(model, home):
    command = [sys.executable, "-c", WRITERS, model, os.environ.get("EARLYEVAL_TEST_SEED", "0")]
    told = subprocess.check_output(command, text=True, timeout=600).split()
    ledger = store.Ledger(Home())
    runs = ledger.runs(ledger.find_sweep("s").id)
    assert len({name.partition("-")[0] for name in told}) > 16
    assert set(told) <= {run.run for run in runs if run.stopped}
    attempts = defaultdict(list)
    for run in runs:
        attempts[run.task].append(run.attempt)
    assert all(found == list(range(1, len(found) + 1)) for found in attempts.values())
    with ledger.connected() as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
