"""The hook against the real Agents SDK, through a stand-in for Toolathlon's agent."""

import os
import runpy
import subprocess
import sys

import pytest

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.ledger.home import Home
from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.testing import conformance
from earlyeval_toolathlon import hook, launch, live
from tests.serve.support import served
from tests.support import earlyeval, load, records, saved
from tests.toolathlon import support
from tests.toolathlon.support import STEPS

pytest.importorskip("agents")


@pytest.fixture(autouse=True)
def settings(llm, monkeypatch):
    monkeypatch.setenv("EARLYEVAL_LAUNCH", "test")
    launched.cache_clear()
    yield
    launched.cache_clear()


@pytest.fixture
def agent(tmp_path, llm, monkeypatch):
    monkeypatch.syspath_prepend(support.HERE / "standin")
    task_agent = runpy.run_path(support.HERE / "standin/utils/roles/task_agent.py")["TaskAgent"]
    for _ in range(2):  # a second install must change nothing
        hook.install(task_agent, live.connect)

    def make(task, dumps=tmp_path / "dumps", **options):
        return task_agent(task, dumps / "finalpool" / task, llm.url, **options)

    return make


@pytest.fixture
def checkout(tmp_path):
    return support.standin_checkout(tmp_path / "checkout")


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conforms(check, agent, llm, tmp_path):
    def play(task, folder):
        llm.requests.clear()
        agent(task, folder).play()
        return len(llm.requests)

    check(play, tmp_path)


def test_a_stop_is_interrupted_and_not_resumed(agent, tmp_path):
    agent("hard").play()
    folder = tmp_path / "dumps/finalpool/hard"
    assert load(folder / "traj_log.json")["status"] == "interrupted"
    assert load(folder / "status.json")["running"] == "max_turn_exceeded"
    assert not records()["hard"].usage.estimated


def test_the_simulated_user_does_not_restart_a_stopped_run(agent, llm):
    agent("hard", user_turns=3).play()
    assert len(llm.requests) == 3


def test_a_flag_at_the_step_cap_is_no_stop(agent):
    agent("hard", cap=3).play()
    assert (records()["hard"].flag, records()["hard"].usage.steps) == (None, 3)


def test_a_task_run_again_replaces_its_record(agent):
    agent("even", cap=2).play()
    first = records()["even"]
    agent("even", cap=2).play()
    assert (records()["even"].id, records()["even"].attempt) == (first.id + 1, 1)


def test_another_model_in_the_same_folder_is_another_sweep(agent):
    agent("even").play()
    agent("hard", model="other").play()
    assert records()["even"].sweep != records()["hard"].sweep


def test_a_lone_tasks_outcome_arrives_as_the_next_starts_or_the_launch_ends(agent):
    with launch.around(["any-script"]):
        agent("even").play()
        agent("wrong").play()
        assert [run.outcome for run in records().values()] == [True, None]
    assert records()["wrong"].outcome is False
    assert list(Home().path.glob("toolathlon-*")) == []


def test_a_run_is_not_given_the_result_that_an_earlier_one_left(agent, tmp_path):
    agent("even").play()
    os.utime(tmp_path / "dumps/finalpool/even/eval_res.json", (0, 0))
    with launch.around(["any-script"]):
        live.connect(agent("even"))
    assert records()["even"].outcome is None


def test_reopening_deletes_nothing_and_can_be_repeated(agent, tmp_path):
    for task in ("hard", "even"):
        agent(task).play()
    for _ in range(2):
        launch.reopen(tmp_path / "dumps", ["hard"])
    assert list(saved(tmp_path / "dumps")) == ["even"]
    [archive] = (tmp_path / "dumps/finalpool/hard/legacy_results/stopped").iterdir()
    assert load(archive / "traj_log.json")["status"] == "interrupted"


@pytest.fixture
def container(checkout, tmp_path, llm, monkeypatch):
    """A shell command that runs lone tasks with the placed client alone."""
    support.place(checkout)
    monkeypatch.setenv("EARLYEVAL_TOOLATHLON_DUMPS", str(tmp_path / "dumps"))
    return lambda *tasks, dumps="dumps": (
        f"bin/contained/python main.py {llm.url} {tmp_path / dumps} {' '.join(tasks)}"
    )


@pytest.mark.slow
def test_a_lone_container_is_found_by_its_scripts_arguments(checkout, llm):
    support.place(checkout)
    script = ["bash", "scripts/run_single_containerized.sh", "finalpool/even", "normal", "out"]
    earlyeval("run", "--", *script, cwd=checkout)
    assert (records()["even"].usage.steps, records()["even"].outcome) == (STEPS, True)


@pytest.mark.slow
def test_a_placed_client_gives_way_to_the_hook_in_process(checkout, llm):
    support.place(checkout)  # and no dump folder is named, so its server would refuse the run
    done = earlyeval("run", "--", sys.executable, "main.py", llm.url, "out", "hard", cwd=checkout)
    assert len(llm.requests) == 3
    assert "not watched" not in done.stderr


@pytest.mark.slow
def test_a_run_outside_the_launch_is_left_alone(checkout, container, llm, tmp_path):
    with launch.serving(checkout, tmp_path / "dumps"):
        subprocess.run(container("hard", dumps="other"), shell=True, cwd=checkout, check=True)
    assert len(llm.requests) == STEPS
    assert records() == {}


@pytest.mark.slow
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
        (False, True),
    ]


def test_the_placed_client_is_silent_and_placed_once(checkout):
    for _ in range(2):
        support.place(checkout)
    assert (checkout / "configs/global_configs.py").read_text().count("import") == 1
    # The launch scripts take this stdout for the name of the container runtime.
    probe = [
        "bin/contained/python",
        "-c",
        "import sys; sys.path += ['configs']; import global_configs",
    ]
    with launch.serving(checkout, None):
        [address] = checkout.glob("configs/earlyeval/server-*")
        assert address.stat().st_mode & 0o077 == 0
        for text in (address.read_text(), "broken"):
            address.write_text(text)
            done = subprocess.run(probe, cwd=checkout, capture_output=True)
            assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_only_a_set_up_checkout_takes_the_client(tmp_path):
    place = [sys.executable, "-m", "earlyeval_toolathlon", tmp_path]
    done = subprocess.run(place, capture_output=True, text=True)
    assert done.returncode == 2
    assert "global_configs.py: no such file" in done.stderr


@pytest.mark.parametrize(
    ("command", "framework", "why"),
    [
        ("containerized.sh finalpool/a", "", "python -m earlyeval_toolathlon"),
        ("decoupled.sh finalpool/a", "claude_agent_sdk", "claude"),
        ("decoupled.sh 1 2 3 4 5 6 7 8 claude_sdk", "toolathlon_default", "claude"),
    ],
)
def test_a_lone_task_that_is_out_of_reach_is_refused(
    checkout, monkeypatch, command, framework, why
):
    monkeypatch.setenv("TOOLATHLON_AGENT_FRAMEWORK", framework)
    words = f"bash {checkout}/scripts/run_single_{command}".split()
    with pytest.raises(SetupError, match=why), launch.around(words):
        pass
