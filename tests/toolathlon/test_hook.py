"""The hook against the real Agents SDK, through a stand-in for Toolathlon's agent."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from earlyeval_adapter.errors import InputError, SetupError
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.testing import conformance
from earlyeval_adapter.testing.llm import ScriptedLLM
from earlyeval_toolathlon import hook, launch, live, outcomes, place
from tests.serve.support import served
from tests.support import earlyeval, load, records, saved, settle
from tests.toolathlon import support
from tests.toolathlon.support import STEPS

pytest.importorskip("agents")

STANDIN = Path(__file__).parent / "standin"


@pytest.fixture
def llm():
    with ScriptedLLM(support.take_notes) as llm:
        yield llm


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    settle(monkeypatch, tmp_path)
    monkeypatch.setenv("EARLYEVAL_LAUNCH", "test")
    launched.cache_clear()
    yield
    launched.cache_clear()


@pytest.fixture
def agent(tmp_path, llm):
    task_agent = runpy.run_path(STANDIN / "utils/roles/task_agent.py")["TaskAgent"]
    for _ in range(2):  # a second install must change nothing
        hook.install(task_agent, live.connect)

    def make(task, dumps=tmp_path / "dumps", **options):
        return task_agent(task, dumps / "finalpool" / task, llm.url, **options)

    return make


@pytest.fixture
def checkout(tmp_path):
    root = shutil.copytree(STANDIN, tmp_path / "checkout")
    (root / "configs").mkdir()
    (root / "configs/global_configs.py").write_text("global_configs = {}")
    return root


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conforms(check, agent, llm, tmp_path):
    def play(task, folder):
        llm.requests.clear()
        agent(task, folder).run()
        return len(llm.requests)

    check(play, tmp_path)


def test_a_stop_is_interrupted_and_not_resumed(agent, tmp_path):
    agent("hard").run()
    folder = tmp_path / "dumps/finalpool/hard"
    assert load(folder / "traj_log.json")["status"] == "interrupted"
    assert load(folder / "status.json")["running"] == "max_turn_exceeded"
    assert not records()["hard"].usage.estimated


def test_the_simulated_user_does_not_restart_a_stopped_run(agent, llm):
    agent("hard", user_turns=3).run()
    assert len(llm.requests) == 3


def test_a_flag_at_the_step_cap_is_no_stop(agent):
    agent("hard", cap=3).run()
    assert (records()["hard"].flag, records()["hard"].usage.steps) == (None, 3)


def test_a_task_run_again_replaces_its_record(agent):
    agent("even", cap=2).run()
    first = records()["even"]
    agent("even", cap=2).run()
    assert (records()["even"].id, records()["even"].attempt) == (first.id + 1, 1)


def test_another_model_in_the_same_folder_is_another_sweep(agent):
    agent("even").run()
    agent("hard", model="other").run()
    assert records()["even"].sweep != records()["hard"].sweep


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_outcomes_arrive_while_the_sweep_runs(agent, tmp_path):
    with outcomes.following("test"):
        agent("hard").run()
        agent("even").run(passes=True)
        wait_until(lambda: records()["even"].outcome)
        agent("easy", cap=2).run()
    assert [run.outcome for run in records().values()] == [None, True, False]
    assert list(Home().path.glob("toolathlon-*")) == []


def test_a_task_that_times_out_has_failed(agent):
    killed = agent("even")
    with outcomes.following("test"):
        live.connect(killed)
        killed.status_manager.update_running("timeout")
    assert records()["even"].outcome is False


def test_a_later_run_that_nothing_watched_gives_no_outcome(agent, tmp_path):
    agent("even").run(passes=True)
    log = tmp_path / "dumps/finalpool/even/traj_log.json"
    log.write_text(json.dumps(load(log) | {"key_stats": {}}))
    with outcomes.following("test"):
        pass
    assert records()["even"].outcome is None


def test_reopening_deletes_nothing_and_can_be_repeated(agent, tmp_path):
    for task in ("hard", "even"):
        agent(task).run()
    for _ in range(2):
        launch.reopen(tmp_path / "dumps", ["hard"])
    assert list(saved(tmp_path / "dumps")) == ["even"]
    [archive] = (tmp_path / "dumps/finalpool/hard/legacy_results").iterdir()
    assert load(archive / "traj_log.json")["status"] == "interrupted"


@pytest.fixture
def container(checkout, tmp_path, llm, monkeypatch):
    """A shell command that runs tasks with the placed client alone."""
    place.place(checkout)
    monkeypatch.setenv("EARLYEVAL_TOOLATHLON_DUMPS", str(tmp_path / "dumps"))
    python = support.container_python(tmp_path)
    return lambda *tasks, dumps="dumps": (
        f"{python} main.py {llm.url} {tmp_path / dumps} {' '.join(tasks)}"
    )


def test_a_container_is_watched_through_the_launchers_server(
    checkout, container, llm, tmp_path, monkeypatch
):
    monkeypatch.delenv("EARLYEVAL_TOOLATHLON_DUMPS")
    (checkout / "run_parallel.sh").write_text(container("hard", "even"))
    earlyeval("run", "--", "sh", "run_parallel.sh", "scripted", "../dumps", cwd=checkout)
    assert len(llm.requests) == 3 + STEPS
    assert saved(tmp_path / "dumps")["hard"].stopped
    assert (records()["hard"].flag.step, records()["even"].outcome) == (3, False)
    assert list(checkout.glob("configs/earlyeval/server-*")) == []


def test_a_placed_client_gives_way_to_the_hook_in_process(checkout, llm):
    place.place(checkout)  # and no dump folder is named, so its server would refuse the run
    done = earlyeval("run", "--", sys.executable, "main.py", llm.url, "out", "hard", cwd=checkout)
    assert len(llm.requests) == 3
    assert "not watched" not in done.stderr


def test_a_run_outside_the_launch_is_left_alone(checkout, container, llm, tmp_path):
    with launch.serving(launched(), checkout, tmp_path / "dumps"):
        subprocess.run(container("hard", dumps="other"), shell=True, cwd=checkout, check=True)
    assert len(llm.requests) == STEPS
    assert records() == {}


def test_a_run_that_outlives_its_server_finishes_and_is_recorded(
    checkout, container, llm, tmp_path
):
    serving = launch.serving(launched(), checkout, tmp_path / "dumps")

    def script(request):
        if len(llm.requests) == 2:
            serving.__exit__(None, None, None)
        return support.take_notes(request)

    llm.script = script
    with outcomes.following("test"):
        serving.__enter__()
        subprocess.run(container("hard", "even"), shell=True, cwd=checkout, check=True)
    assert len(llm.requests) == 2 * STEPS
    found = {name: (run.usage.steps, run.outcome) for name, run in records().items()}
    assert found == {"hard": (STEPS, False), "even": (STEPS, False)}


def test_containers_share_another_machines_ledger(checkout, container, llm, tmp_path, monkeypatch):
    with served() as url:
        shard = ["run", "--server", url, "--sweep", "all", "--", "sh", "-c"]
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("EARLYEVAL_HOME", str(tmp_path / "shard-home"))
            for name in ("MODEL", "POLICY", "SET"):
                elsewhere.delenv(f"EARLYEVAL_{name}")
            earlyeval(*shard, container("hard", "even"), cwd=checkout)
    assert len(llm.requests) == 3 + STEPS
    assert [(run.stopped, run.outcome) for run in records().values()] == [
        (True, None),
        (False, False),
    ]


def test_the_placed_client_is_silent_and_placed_once(checkout):
    for _ in range(2):
        place.place(checkout)
    assert (checkout / "configs/global_configs.py").read_text().count("import") == 1
    # The launch scripts take this stdout for the name of the container runtime.
    code = "import sys; sys.path.append('configs'); import global_configs"
    for address in ('{"url": "http://127.0.0.1:1", "token": "t"}', "broken"):
        (checkout / "configs/earlyeval/server-1.json").write_text(address)
        done = subprocess.run([sys.executable, "-S", "-c", code], cwd=checkout, capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_only_a_set_up_checkout_takes_the_client(checkout, tmp_path):
    with pytest.raises(InputError, match="not a Toolathlon checkout"):
        place.place(tmp_path)
    (checkout / "configs/global_configs.py").unlink()
    with pytest.raises(InputError, match="global_configs_example"):
        place.place(checkout)


def test_the_address_of_a_killed_launcher_is_removed(checkout):
    with subprocess.Popen(["true"]) as ended:
        pass
    client = place.place(checkout)
    (client / f"server-{ended.pid}.json").write_text("{}")
    with launch.serving(launched(), checkout, None):
        [address] = client.glob("server-*")
        assert address.name == f"server-{os.getpid()}.json"
        assert address.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("bash scripts/run_parallel.sh model dumps", "python -m earlyeval_toolathlon"),
        ("uv run run_parallel.py --runner decoupled --agent_framework claude_agent_sdk", "claude"),
    ],
)
def test_what_cannot_be_watched_is_refused(checkout, monkeypatch, command, why):
    monkeypatch.chdir(checkout)
    with pytest.raises(SetupError, match=why), launch.around(command.split()):
        pass


@pytest.mark.parametrize(
    ("command", "dumps"),
    [
        ("bash scripts/run_parallel.sh model ./out unified", "out"),
        ("bash scripts/run_parallel.sh model", "parallel_debug_gpt5"),
        ("bash scripts/run_single_containerized.sh finalpool/a normal out", "out"),
        ("uv run run_parallel.py --workers 2 --dump_path out", "out"),
        ("uv run run_parallel.py --dump_path=out", "out"),
        ("uv run run_parallel.py", "dumps"),
    ],
)
def test_the_dump_folder_is_read_from_the_command(checkout, command, dumps):
    words = command.split()
    script = next(word for word in words if word.endswith((".sh", ".py")))
    assert launch.dump_folder(checkout, words, script) == checkout / dumps
