import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from earlyeval_adapter import load_policy
from earlyeval_adapter.testing import EAGER
from tests.launch.host.toy_grader import write_report
from tests.launch.host.toy_host import rows

SWEEP = "import toy_host\ntoy_host.sweep('out', ['hard-1', 'easy-1'])\n"
PAID = "open('paid', 'w')\n"


@pytest.fixture
def bare_python(tmp_path):
    """An interpreter that does not have our package."""
    venv.create(tmp_path / "bare", symlinks=True)
    return str(tmp_path / "bare/bin/python")


def test_an_unedited_script_is_stopped_and_summed_up(launch):
    done = launch(SWEEP + "print('its own output'); raise SystemExit(7)")
    assert [row["steps"] for row in rows("out")] == [3, 6]
    assert (done.returncode, done.stdout) == (7, "its own output\n")
    assert "out (job" in done.stderr
    assert "1 stopped" in done.stderr
    assert "NO RUN" not in done.stderr


def test_sampled_needs_no_model_and_leaves_its_score_beside_the_hosts(earlyeval, runs):
    script = "import toy_host; toy_host.sweep('out', [f'new-{n}' for n in range(40)])"
    done = earlyeval("run", "--policy", "sampled", "--", sys.executable, "-c", script)
    skipped = {row["instance_id"] for row in rows("out") if not row["steps"]}
    assert 5 < len(skipped) < 35, done.stderr
    assert skipped == {name for name, run in runs().items() if run.skipped}
    score = Path("out/earlyeval-score.json")
    assert json.loads(score.read_text())["score"]["headline"] is None

    write_report("out/report.json", {name: name not in skipped for name in runs()})
    [report] = json.loads(earlyeval("report", "--json").stdout)["sweeps"]
    assert report["score"]["headline"] > 80 > report["score"]["host"]
    assert json.loads(score.read_text())["score"] == report["score"]


@pytest.mark.parametrize("host", ["", "import toy_host"])
@pytest.mark.parametrize("arguments", ["", "None, 'shadow'"])
def test_a_script_that_watches_its_own_runs_takes_the_options(launch, host, arguments):
    done = launch(f"""{host}
from earlyeval_adapter import Monitor, Step
with Monitor({arguments}).sweep("own").watch("hard-1") as watch:
    print([watch.feed(Step(thought="hm")).stop for _ in range(3)])
""")
    assert done.stdout == "[False, False, True]\n"
    assert "own (job" in done.stderr


@pytest.mark.slow
def test_options_beat_variables_which_beat_the_projects_file(earlyeval, ledger, monkeypatch):
    Path("rules/sub").mkdir(parents=True)
    Path("rules/mine.toml").write_text('extends = "shadow"')
    settings = '[tool.earlyeval]\npolicy = "mine"\npolicy-path = "rules"\nseries = "nightly"'
    Path("pyproject.toml").write_text(settings)

    def policy(*flags):
        shutil.rmtree("rules/sub/out", ignore_errors=True)
        earlyeval("run", *flags, "--", sys.executable, "-c", SWEEP, cwd="rules/sub")
        return ledger.find_sweep("nightly").policy["name"]

    assert policy() == "mine"
    monkeypatch.setenv("EARLYEVAL_POLICY", "dual")
    assert (policy(), policy("--policy", "sampled")) == ("dual", "sampled")


def test_a_long_job_shows_its_progress(toy):
    eager = (
        "from earlyeval_adapter.launch import launcher; launcher.PROGRESS_SECONDS = 0.1, 0.1\n"
        "from earlyeval_adapter.cli import main; main()"
    )
    wait = "import select, sys; select.select([sys.stdin], [], [], 60)"
    command = [sys.executable, "-c", eager, "run", sys.executable, "-c", SWEEP + wait]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert any(b"out: 2 runs done" in line for line in process.stderr)
        process.communicate(b"\n", timeout=60)


def test_resuming_a_finished_job_gives_its_score(launch):
    launch(SWEEP)
    again = "from earlyeval_adapter import Monitor\n"
    again += "Monitor().sweep(host='toy', folder='out', config={'prompt': 'fix it'})"
    assert "1 stopped" in launch(again).stderr


def test_json_is_alone_on_stdout(launch):
    done = launch(SWEEP + "print('its own output')", "--json")
    result = json.loads(done.stdout)
    assert (result["exit_code"], result["runs"], result["faults"]) == (0, 2, 0)
    assert result["sweeps"][0]["counts"]["stopped"] == 1
    assert "its own output" in done.stderr


def test_it_is_loud_when_no_run_was_watched_and_loads_nothing_of_ours(launch):
    done = launch("import sys; print([m for m in sys.modules if m.startswith(('early', 'toy'))])")
    assert (done.returncode, done.stdout) == (0, "[]\n")
    assert "NO RUN WAS WATCHED" in done.stderr


def test_off_needs_no_model_and_changes_nothing(earlyeval, home):
    done = earlyeval("run", "--policy", "off", "--", "env")
    alone = subprocess.run(["env"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (alone.stdout, "")
    assert not home.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--policy", "failure-onyl"], "no policy is named"),
        (["--set", "enforce=2"], "enforce must be"),
        (["--model", "nowhere.model"], "nowhere.model: no such file"),
        (["--grade", "true"], "needs {}"),
        (["--grade", "no-such-grader {}"], "no such program"),
        (["--grade", "true && true {}"], "no shell runs this"),
        (["--server", "http://127.0.0.1"], "--server takes no"),
    ],
)
def test_bad_settings_are_found_before_the_command_starts(launch, flags, message):
    done = launch(PAID, *flags)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not Path("paid").exists()


def test_an_unusable_ledger_is_found_before_the_command_starts(launch, home):
    home.write_text("a file, not a folder")
    done = launch(PAID)
    assert done.returncode == 2
    assert "ledger.sqlite" in done.stderr
    assert not Path("paid").exists()


def test_a_missing_command_gets_one_message(launch):
    done = launch(["no-such-command"])
    assert done.returncode == 2
    assert done.stderr == "earlyeval: no-such-command: No such file or directory\n"


def test_settings_survive_spaces_edits_and_a_change_of_directory(launch, monkeypatch, runs):
    Path("policies").mkdir()
    Path("policies/mine.toml").write_text('extends = "dual"\nmin_step = 4')
    monkeypatch.setenv("EARLYEVAL_HOME", "earlyeval-home")
    monkeypatch.setenv("EARLYEVAL_LAUNCH", "inherited")
    settings = ['heads = ["success", "failure"]', 'name=my "own" 🙂 policy']
    expected = load_policy("mine", [*EAGER, *settings])
    script = "import os; os.remove('policies/mine.toml'); os.chdir('policies')\n" + SWEEP
    done = launch(script, "--policy", "mine", "--set", settings[0], "--set", settings[1])
    assert [row["steps"] for row in rows("policies/out")] == [4, 4], done.stderr
    assert runs()["hard-1"].policy == expected.id
    assert runs()["hard-1"].launch != "inherited"


def test_another_sitecustomize_still_runs_and_may_import_the_host(launch, tmp_path):
    (tmp_path / "site/sitecustomize.py").write_text("import toy_host\ntheirs = True")
    done = launch(
        "import sitecustomize, toy_host, importlib\n"
        "print(sitecustomize.theirs, len(toy_host.hooked), type(toy_host.__loader__).__name__)"
    )
    assert done.stdout == "True 1 SourceFileLoader\n"


def test_looking_for_the_host_does_not_use_up_its_hook(launch):
    launch("import importlib.util; importlib.util.find_spec('toy_host')\n" + SWEEP)
    assert rows("out")[0]["steps"] == 3


@pytest.mark.slow
def test_workers_of_every_kind_are_reached(launch, runs):
    done = launch("""
import multiprocessing, subprocess, sys, threading
import toy_host

def work(task):
    toy_host.sweep(task, [task])

if __name__ == "__main__":
    import joblib
    subprocess.run([sys.executable, "-c", "import toy_host; toy_host.sweep('hard-0', ['hard-0'])"])
    thread = threading.Thread(target=work, args=["hard-1"])
    thread.start(), thread.join()
    for number, method in enumerate(["fork", "spawn", "forkserver"], 2):
        process = multiprocessing.get_context(method).Process(target=work, args=[f"hard-{number}"])
        process.start(), process.join()
    joblib.Parallel(2)([joblib.delayed(work)("hard-5")])
""")
    assert {name for name, run in runs().items() if run.stopped} == {f"hard-{n}" for n in range(6)}
    assert done.returncode == 0


def test_a_shell_script_is_reached(launch, runs):
    Path("job.py").write_text(SWEEP)
    launch(
        ["sh", "-c", f'mkdir work; cd work; PYTHONPATH=.:$PYTHONPATH "{sys.executable}" ../job.py']
    )
    assert runs()["hard-1"].stopped


def test_the_agents_programs_see_no_change(launch, bare_python, runs):
    script = f"""
import os, subprocess, sys, toy_host
own = "import toy_host; print(hasattr(toy_host, 'hooked')); toy_host.Agent('x', 'x', '').run()"
os.system("env | sort")  # a terminal may be opened before the run starts
subprocess.run('{bare_python} -c "%s"' % own, shell=True)
toy_host.sweep('out', ['easy-1'])
subprocess.run([sys.executable, "-c", own])
"""
    done = launch(script)
    alone = subprocess.run([sys.executable, "script0.py"], capture_output=True, text=True)
    assert done.stdout == alone.stdout
    assert done.stdout.endswith("False\nFalse\n")
    assert list(runs()) == ["easy-1"]


def test_the_servers_token_is_kept_from_the_agent(launch, monkeypatch):
    monkeypatch.setenv("EARLYEVAL_TOKEN", "planted")
    done = launch("import os, toy_host; os.system('env')")
    assert "PATH=" in done.stdout
    assert "planted" not in done.stdout


def test_a_python_without_our_package_is_left_alone_until_it_imports_a_host(launch, bare_python):
    done = launch([bare_python, "-c", "print('fine', flush=True); import toy_host\n" + PAID])
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "fine\n", 1)
    assert f"{bare_python} imports toy_host, but cannot import earlyeval-adapter" in done.stderr
    assert not Path("paid").exists()


@pytest.mark.parametrize(
    "script",
    [
        "try:\n    import toy_host\nexcept BaseException:\n    pass\n",
        "import threading\nt = threading.Thread(target=__import__, args=['toy_host'])\n"
        "t.start(), t.join()\n",
        # A pool would wait for its lost task for ever.
        "import multiprocessing\n"
        "multiprocessing.get_context('fork').Pool(1).apply(__import__, ['toy_host'])\n",
    ],
    ids=["caught", "thread", "pool"],
)
def test_a_refusal_cannot_be_swallowed(launch, monkeypatch, script):
    monkeypatch.setenv("TOY_TOO_OLD", "1")
    done = launch(script + PAID)
    assert (done.returncode, done.stderr) == (2, "earlyeval: toy_host is too old\n")
    assert not Path("paid").exists()


def test_a_refusal_in_mid_sweep_does_not_end_the_other_runs(launch):
    Path("job.py").write_text(SWEEP)
    job = f'"{sys.executable}" job.py'
    done = launch(["sh", "-c", f"{job}; TOY_TOO_OLD=1 {job}; sleep 1; exit 5"])
    assert done.returncode == 5
    assert "Some runs never started: toy_host is too old" in done.stderr


def test_a_ledger_that_breaks_after_the_start_is_a_counted_fault(launch, monkeypatch):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    later = "import sqlite3; sqlite3.connect('earlyeval-home/ledger.sqlite').execute"
    done = launch(f"{later}('PRAGMA user_version = 9')\n" + SWEEP, "--json")
    assert [row["steps"] for row in rows("out")] == [6, 6]
    assert (done.returncode, json.loads(done.stdout)["faults"]) == (0, 1)
    assert "1 fault" in done.stderr


@pytest.mark.slow
def test_sweep_identity(launch, ledger):
    def sweep(folder, task, prompt="fix it"):
        return f"import toy_host; toy_host.sweep({folder!r}, [{task!r}], {prompt!r})\n"

    def sweeps():
        return sorted(sorted(run.run for run in ledger.runs(s.id)) for s in ledger.sweeps())

    together = [launch(sweep(name, name), background=True) for name in ("a", "b")]
    said = [process.communicate(timeout=180)[1] for process in together]
    assert ["a (job" in text for text in said] == [True, False]
    for path in Path("b").iterdir():
        path.unlink()
    launch(sweep("a", "a-resumed") + sweep("a", "changed", "try harder") + sweep("b", "emptied"))
    launch(sweep("c", "c") + sweep("d", "d"), "--sweep", "series", "--job", "shards")
    launch(sweep("e", "e"), "--sweep", "series")
    assert sweeps() == [["a", "a-resumed"], ["b"], ["c", "d"], ["changed"], ["e"], ["emptied"]]


@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
@pytest.mark.slow
def test_uv_run_with(toy, model, bare_python, runs):
    """The launcher is in uv's overlay, and the host in an environment that lacks us."""
    Path("job.py").write_text(SWEEP)
    uv = ["uv", "run", "--no-project", "--python", bare_python, "--with", Path(__file__).parents[2]]
    run = ["earlyeval", "run", "--model", model, "--policy", "failure-only"]
    env = os.environ | {"EARLYEVAL_SET": " ".join(EAGER)}
    subprocess.run([*uv, *run, "--", "python", "job.py"], env=env, check=True, timeout=600)
    assert runs()["hard-1"].stopped
