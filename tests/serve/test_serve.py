import json
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from earlyeval_adapter import Call, Monitor, Step
from earlyeval_adapter.cli import main
from earlyeval_adapter.client import Client, Refused, RemoteRun, Unreachable
from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.serve import app, service
from earlyeval_adapter.serve.app import MAX_BYTES
from earlyeval_adapter.serve.remote import RemoteMonitor
from earlyeval_adapter.testing import EAGER, write_model
from tests.serve.support import TOKEN, served

SWEEP = {"name": "shared"}
STEP = Step(calls=[Call("bash", {"command": "ls"})], observation="a.py")
TASKS = {kind: [f"{kind}-{n}" for n in range(67)] for kind in ("easy", "hard", "even")}
#: The tests are not about speed, and may share their machine.
PATIENT = 120


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "model", **TASKS)


@pytest.fixture
def monitor(model):
    return Monitor(model, "dual", settings=EAGER)


@pytest.fixture
def url(monitor):
    with served(monitor) as url:
        yield url


@pytest.fixture
def client(url):
    return Client(url, TOKEN, timeout=PATIENT)


def records(monitor):
    return {r.run: r for sweep in monitor.ledger.sweeps() for r in monitor.ledger.runs(sweep.id)}


def post(client, name, **body):
    return client.post(name, {"sweep": SWEEP, "run": "r", **body})


def feed(run, steps):
    return [run.feed(to_json(STEP)) for _ in range(steps)]


def raw(url, body, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENT)) as connection:
        connection.request("POST", "/v1/start", body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)["error"]


def test_a_step_is_answered_with_nothing_but_continue_or_stop(client):
    post(client, "start", task="hard-0")
    replies = [post(client, "step", number=n, step=to_json(STEP)) for n in (1, 2, 3, 4)]
    assert replies == [{"stop": False}] * 2 + [{"stop": True}] * 2
    assert post(client, "end")["stamp"]["step"] == 3


def test_a_repeated_step_counts_once(client, monitor):
    for _ in range(2):
        post(client, "start", task="hard-0")
        for number in (1, 1, 2, 2, 1):
            assert post(client, "step", number=number, step=to_json(STEP)) == {"stop": False}
    post(client, "end")
    assert records(monitor)["r"].usage.steps == 2


@pytest.mark.parametrize(
    ("name", "body", "status", "why"),
    [
        ("step", {"number": 2, "step": {}}, 409, "step 1 is missing"),
        ("step", {"number": 1, "step": {}, "run": "other"}, 409, "not been started"),
        ("step", {"number": 0, "step": {}}, 400, "number"),
        ("step", {"number": 1, "step": {"exit_code": "one"}}, 400, "exit_code"),
        ("step", {"step": {}}, 400, "number"),
        ("start", {"task": "t", "tusk": "t"}, 400, "tusk"),
        ("start", {"task": "t", "sweep": {}}, 400, "name"),
        ("grade", {"resolved": "false"}, 400, "resolved"),
        ("grade", {"resolved": True, "run": "other"}, 409, "not been started"),
        ("disable", {}, 404, "no such request"),
    ],
)
def test_a_bad_request_is_told_why_and_changes_nothing(client, monitor, name, body, status, why):
    post(client, "start", task="hard-0")
    before = records(monitor)
    with pytest.raises(Refused, match=why) as refusal:
        post(client, name, **body)
    assert refusal.value.status == status
    assert records(monitor) == before
    assert post(client, "start", task="hard-0")["steps"] == 0


@pytest.mark.parametrize("given", [None, "Bearer ", "Bearer wrong", TOKEN, "Bearer é"])
def test_the_token_is_always_needed(url, monitor, given):
    body = json.dumps({"sweep": SWEEP, "run": "r", "task": "t"})
    assert raw(url, body, **({"Authorization": given} if given else {}))[0] == 401
    assert monitor.ledger.sweeps() == []


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: b"{", 400),
        (lambda: b"[]", 400),
        (lambda: b"\xff", 400),
        (lambda: b'{"a": NaN}', 400),
        (lambda: b"[" * 100_000, 400),
        (lambda: b" " * (MAX_BYTES + 1), 413),
        (lambda: (b" " * 2**20 for _ in range(9)), 413),  # chunked, so with no length given
    ],
)
def test_bodies_are_limited_to_json_of_a_sane_size(url, body, status):
    assert raw(url, body(), Authorization=f"Bearer {TOKEN}")[0] == status


def test_a_connection_that_shows_no_token_is_closed(url, client, monkeypatch):
    monkeypatch.setattr(app, "ANONYMOUS_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENT) as stalled:
        stalled.sendall(b"POST /v1/about HTTP/1.1\r\n")
        with suppress(ConnectionResetError):
            assert stalled.recv(1) == b""


def test_a_step_that_is_too_large_leaves_the_run_to_finish(client, monitor):
    run = RemoteRun(client, SWEEP, "r", task="hard-0")
    assert not run.feed({"observation": "x" * MAX_BYTES})
    assert not any(feed(run, 5))
    assert run.end(completed=True)["stopped"] is False
    assert records(monitor)["r"].ended


def test_a_server_that_hangs_is_waited_for_once():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(f"http://127.0.0.1:{silent.getsockname()[1]}", TOKEN, timeout=0.1)
        run = RemoteRun(client, SWEEP, "r", task="hard-0")
        assert not any(feed(run, 5))
        assert run.end() == {"stopped": False, "finish_chance": 1.0, "offline": True}
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_stop_whose_reply_is_lost_is_no_stop_if_the_run_finishes(client, monitor, monkeypatch):
    run = RemoteRun(client, SWEEP, "r", task="hard-0")
    feed(run, 2)
    send = client.post

    def lose(name, body):
        send(name, body)
        raise Unreachable

    with monkeypatch.context() as patch:
        patch.setattr(client, "post", lose)
        assert feed(run, 1) == [False]
    assert records(monitor)["r"].stopped
    assert run.end(completed=True)["stopped"] is False
    post(client, "grade", resolved=True)
    assert records(monitor)["r"].outcome is True


def test_a_forgotten_run_is_sent_again(client, monkeypatch):
    monkeypatch.setattr(service, "MAX_OPEN_RUNS", 1)
    runs = [RemoteRun(client, SWEEP, name, task="hard-0") for name in "ab"]
    assert [feed(run, 1) for _ in range(3) for run in runs] == [[False]] * 4 + [[True]] * 2


@pytest.mark.slow
def test_200_concurrent_runs_get_the_decisions_that_they_would_in_process(model, tmp_path):
    """Half of the flags are audits, so the decisions differ within each kind of task."""
    settings, rng = [*EAGER, "enforce=0.5"], random.Random(0)
    tasks = [task for kind in TASKS.values() for task in kind][:200]
    runs = {
        task: [Step(observation=str(rng.random()), exit_code=rng.randrange(2)) for _ in range(6)]
        for task in tasks
    }
    local = Monitor(model, "dual", settings=settings, home=tmp_path / "local")
    watches = {task: local.sweep("shared").watch(task, run=task) for task in tasks}
    expected = {task: [watches[task].feed(step).stop for step in runs[task]] for task in tasks}

    remote, together = Monitor(model, "dual", settings=settings), threading.Barrier(len(tasks))
    with served(remote) as url, ThreadPoolExecutor(len(tasks)) as pool:

        def play(task):
            run = RemoteRun(Client(url, TOKEN, timeout=PATIENT), SWEEP, task, task=task)
            together.wait(PATIENT)
            return [run.feed(to_json(step)) for step in runs[task]]

        assert dict(zip(tasks, pool.map(play, tasks), strict=True)) == expected
    assert 30 < sum(map(any, expected.values())) < 100
    flags = [{name: run.flag for name, run in records(m).items()} for m in (local, remote)]
    assert flags[0] == flags[1]


@contextmanager
def command(model, port=0):
    """`earlyeval serve` as a process of its own, which ends by `kill -9`."""
    words = [sys.executable, "-m", "earlyeval_adapter", "serve", "--model", model, "--json"]
    words += ["--policy", "dual", f"--port={port}", *(f"--set={setting}" for setting in EAGER)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.kill()


def shard(url, token=TOKEN):
    monitor = RemoteMonitor(url, token, sweep="shared")
    monitor.connection.client = Client(url, token, timeout=PATIENT)
    return monitor


def test_a_killed_server_holds_up_no_run_and_loses_no_record(model, monitor, home):
    with command(model) as said:
        token = (home / "token").read_text().strip()
        assert said["url"].startswith("http://127.0.0.1:")
        assert (home / "token").stat().st_mode & 0o077 == 0
        sweep = shard(said["url"], token).sweep()
        before, across, during = (sweep.watch(f"hard-{n}", run=f"r{n}") for n in range(3))
        assert [before.feed(STEP).stop for _ in range(3)] == [False, False, True]
        across.feed(STEP)
    assert records(monitor)["r0"].stopped

    unseen = sweep.watch("hard-3", run="r3")
    for watch in (across, during, unseen):
        assert not any(watch.feed(STEP).stop for _ in range(4))
    during.grade(False)
    unseen.grade(False)
    before.end()
    assert before.stamp()["stopped"]

    with command(model, urlsplit(said["url"]).port):
        assert across.feed(STEP).stop
    found = {name: (r.usage.steps, r.stopped, r.outcome) for name, r in records(monitor).items()}
    assert found == {
        "r0": (3, True, None),
        "r1": (6, True, None),
        "r2": (4, False, False),
        "r3": (4, False, False),
    }


def test_shards_share_the_warm_up_and_the_kill_switch(model, tmp_path):
    monitor = Monitor(model, "dual", settings=[*EAGER, "warmup=2"])
    with served(monitor) as url:
        config = {"api_key": "SECRET"}
        one, two = (shard(url).sweep(folder=tmp_path / name, config=config) for name in "ab")

        def stops(sweep, task):
            watch = sweep.watch(task, run=task)
            return any(watch.feed(STEP).stop for _ in range(4))

        assert not stops(two, "hard-0")
        one.watch("hard-0", run="hard-0").grade(False)
        one.watch("easy-0").grade(True)
        assert stops(two, "hard-1")
        assert CliRunner().invoke(main, ["disable"]).exit_code == 0
        assert not stops(one, "hard-2")
    [job] = monitor.ledger.sweeps()
    assert [run.attempt for run in monitor.ledger.runs(job.id) if run.task == "hard-0"] == [1, 2]


def test_a_stop_in_a_later_turn_of_a_conversation_is_stamped(url, monitor):
    watch = shard(url).sweep().watch("hard-0", run="r")
    watch.feed(STEP)
    watch.end()
    assert not watch.stamp()["stopped"]
    assert [watch.feed(STEP).stop for _ in range(2)] == [False, True]
    assert watch.stamp()["stopped"]
    watch.end()
    assert (watch.stamp()["stopped"], watch.stamp()["step"]) == (True, 3)

    watch.end(completed=True)
    assert not watch.stamp()["stopped"]
    assert not records(monitor)["r"].stopped


def test_a_shard_fails_loudly_at_its_start(url, monkeypatch):
    with pytest.raises(SetupError, match="wrong or missing token"):
        shard(url, "wrong").check()
    with pytest.raises(InputError, match="--sweep"):
        RemoteMonitor(url, TOKEN)
    with pytest.raises(InputError, match="http://"):
        shard(urlsplit(url).netloc)
    with pytest.raises(InputError, match="EARLYEVAL_TOKEN"):
        shard(url, "pasted over\ntwo lines")
    with pytest.raises(SetupError, match="Invalid IPv6"):
        shard("http://[::1").check()
    monkeypatch.delenv("EARLYEVAL_TOKEN")
    with pytest.raises(InputError, match="EARLYEVAL_TOKEN"):
        RemoteMonitor(url, sweep="shared")


def test_a_port_in_use_is_a_clear_error(url, model):
    port = urlsplit(url).port
    result = CliRunner().invoke(main, ["serve", "--model", str(model), f"--port={port}"])
    assert result.exit_code == 2
    assert f"cannot listen on 127.0.0.1:{port}" in result.output
