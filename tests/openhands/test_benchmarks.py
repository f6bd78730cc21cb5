"""`earlyeval run` on the real swebench-infer, with default flags and two workers."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from earlyeval_adapter import Monitor
from earlyeval_adapter.testing import EAGER, SKIP_ALL
from earlyeval_adapter.testing.llm import ScriptedLLM, reply, turn
from tests.openhands import support
from tests.openhands.support import LENGTH, TRIALS, records, requests, script

if not (CHECKOUT := os.environ.get("EARLYEVAL_TEST_BENCHMARKS")):
    pytest.skip("EARLYEVAL_TEST_BENCHMARKS is not set", allow_module_level=True)
if not support.release("swebench"):
    pytest.skip("needs the benchmarks' environment", allow_module_level=True)

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
# Their checkout has a sitecustomize of its own.
PYTHON = ["sh", "-c", 'PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$0 exec "$@"']
PYTHON += [CHECKOUT, sys.executable]
WORKERS = ("--num-workers", 2)
#: Asks a question at step 3, which the fake user answers.
ASKS = "hard-1"
#: These change nothing, so the critic has them run three times.
IDLE = ("even-0", "hard-9")


def task_of(request):
    return re.search(r"Solve (\S+)\.", json.dumps(request["messages"][1]))[1]


def respond(request):
    task = task_of(request) if request.get("tools") else None
    if task in IDLE and turn(request) + 1 < LENGTH:
        return reply(None, ("think", {"thought": f"Step {turn(request)}"}))
    return script({3: lambda: reply("What now?")} if task == ASKS else {})(request)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with support.agent_server(tmp_path_factory.mktemp("server")) as address:
        yield address


class Bench:
    def __init__(self, folder, server, llm, model):
        self.folder, self.server, self.llm, self.model = folder, server, llm, model
        self.repository = folder / "repository"
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        self.call("git", "init", self.repository)
        self.call("git", "-C", self.repository, *identity, "commit", "--allow-empty", "-m", "Base")
        settings = {"model": "openai/gpt-4o", "base_url": llm.url, "api_key": "x"}
        (folder / "llm.json").write_text(json.dumps(settings))
        self.dataset, self.starts = folder / "tasks.jsonl", folder / "sandboxes.txt"

    def call(self, *command, **variables):
        env = {**os.environ, **variables}
        done = subprocess.run(
            list(map(str, command)), cwd=CHECKOUT, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done

    def earlyeval(self, *arguments, **variables):
        return self.call(sys.executable, "-m", "earlyeval_adapter", *arguments, **variables)

    def tasks(self, *names):
        base = self.call("git", "-C", self.repository, "rev-parse", "HEAD").stdout.strip()
        common = {"repo": "test/test", "base_commit": base}
        rows = ({"instance_id": n, "problem_statement": f"Solve {n}.", **common} for n in names)
        self.dataset.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def command(self, *flags, out="out"):
        outputs = ",".join(str(self.folder / name) for name in out.split(","))
        command = [*PYTHON, HERE / "swebench_infer.py", self.server, self.repository, outputs]
        return [*command, self.folder / "llm.json", "--dataset", self.dataset, *WORKERS, *flags]

    def run(self, options, *flags, out="out", **variables):
        """The agent's requests for each task. With no options, the host runs without us."""
        self.llm.requests.clear()
        self.starts.write_text("")
        command = self.command(*flags, out=out)
        if options:
            self.stderr = self.earlyeval("run", *options, "--", *command, **variables).stderr
        else:
            self.call(*command)
        return Counter(map(task_of, requests(self.llm)))

    def infer(self, *flags, policy="dual", settings=EAGER, grade=False, **more):
        options = ["--model", self.model, "--policy", policy, *(f"--set={s}" for s in settings)]
        options += ["--grade", shlex.join(self.grader("{}"))] if grade else []
        return self.run(policy and options, *flags, **more)

    def sandboxes(self):
        return Counter(self.starts.read_text().split())

    def report(self, *arguments):
        return json.loads(self.earlyeval("report", "--json", *arguments).stdout)["sweeps"][0]

    def grader(self, file):
        words = [*PYTHON, HERE / "swebench_eval.py", file, "--dataset", self.dataset]
        return [*map(str, words), "--run-id", "test", "--no-modal"]

    def output(self, out="out"):
        (path,) = (self.folder / out).rglob("metadata.json")
        return path.with_name("output.jsonl")

    def grade_and_label(self):
        self.call(*self.grader(self.output()))
        self.earlyeval("label", self.output().parent)

    def inspect(self):
        (sweep,) = json.loads(self.earlyeval("inspect", "--json", self.folder / "out").stdout)[
            "sweeps"
        ]
        return [sweep[key] for key in ("runs", "labelled", "resolved", "stopped")]


@pytest.fixture
def bench(tmp_path, server, model):
    with ScriptedLLM(respond, latency=0.4) as llm:
        yield Bench(tmp_path, server, llm, model)


@pytest.fixture
def ledger():
    return Monitor(policy="off")


def rows(path):
    return {row["instance_id"]: row for row in map(json.loads, path.read_text().splitlines())}


def test_stopping_saves_requests_and_no_stopped_instance_runs_again(bench, ledger):
    bench.tasks("hard-0", ASKS, "even-1")
    alone = bench.infer(policy=None, out="alone")
    assert alone == dict.fromkeys(["hard-0", ASKS, "even-1"], LENGTH)
    trials = [f"out-{trial}" for trial in range(TRIALS)]
    sent = bench.infer(out=",".join(trials))
    assert (sent[ASKS], sent["even-1"]) == (3 * TRIALS, LENGTH * TRIALS)
    assert 3 * TRIALS <= sent["hard-0"] <= 4 * TRIALS
    for out in trials:
        found = rows(bench.output(out))
        stopped = {
            name for name, row in found.items() if row["test_result"]["earlyeval"]["stopped"]
        }
        assert stopped == {"hard-0", ASKS}
        assert found["hard-0"]["test_result"]["git_patch"].endswith("+1\n+2\n+3\n")
        assert not list(bench.output(out).parent.glob("*attempt_2*"))
    assert len(records(ledger)) == 3 * TRIALS
    assert "benchmarks sitecustomize imported" in bench.stderr
    assert bench.infer(out=trials[0]) == {}  # a restart


def test_shadow_sends_the_same_requests_and_an_audit_keeps_its_retries(bench, ledger):
    def sent():
        text = (support.without_ids(request) for request in requests(bench.llm))
        return Counter(re.sub(rf"{bench.folder}/[\w-]+", "", each) for each in text)

    bench.llm.latency = 0
    bench.tasks("hard-9", ASKS)
    assert bench.infer(policy=None, out="alone") == {"hard-9": 3 * LENGTH, ASKS: LENGTH}
    alone = sent()
    trials = [f"out-{trial}" for trial in range(TRIALS)]
    bench.infer(policy="shadow", settings=support.SHADOW, out=",".join(trials))
    assert sent() == {request: count * TRIALS for request, count in alone.items()}
    assert [(r.attempt, r.flag.action) for r in records(ledger)] == [(1, "audit")] * 2 * TRIALS
    row = rows(bench.output(trials[0]))["hard-9"]
    assert (row["attempt"], row["test_result"]["earlyeval"]["verdict"]) == (3, "failure")


def test_sampled_as_shipped_through_a_kill_a_resume_and_a_reopen(bench, ledger):
    bench.llm.latency = 0
    tasks = [f"{kind}-{number}" for number in range(20, 32) for kind in ("easy", "hard")]
    bench.tasks(*tasks)
    sampled = ["--policy", "sampled"]
    command = [sys.executable, "-m", "earlyeval_adapter", "run", *sampled, "--", *bench.command()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command)], cwd=CHECKOUT, process_group=0, **quiet) as job:
        while len({*map(task_of, requests(bench.llm))}) < 4:
            assert job.poll() is None
            time.sleep(0.02)
        os.killpg(job.pid, signal.SIGKILL)
    draws, started = {record.task: record.draw for record in records(ledger)}, bench.sandboxes()
    assert len(draws) < len(tasks)
    time.sleep(5)  # the agent server outlives the job, and finishes what it was given

    sent = bench.run(sampled)
    found = {record.task: record for record in records(ledger)}
    skipped = {task for task in tasks if found[task].skipped}
    assert len(records(ledger)) == len(tasks) and len(ledger.ledger.sweeps()) == 1
    assert {task: found[task].draw for task in draws} == draws
    assert skipped and (started + bench.sandboxes()).keys() == {*tasks} - skipped
    assert sent == dict.fromkeys(bench.sandboxes(), LENGTH)
    print("killed after", started.total(), "sandboxes; then", bench.sandboxes().total())
    print(len(skipped), "skipped;", sent.total(), "requests after the resume;", bench.stderr[-600:])
    saved = rows(bench.output())
    assert {name for name in tasks if saved[name]["test_result"]["earlyeval"]["stopped"]} == skipped
    assert not any(row["error"] for row in saved.values())
    assert not list(bench.output().parent.glob("*attempt_2*"))

    bench.call(*bench.grader(bench.output()))
    score, finished = bench.report()["score"], len(tasks) - len(skipped)
    passed = sum("easy" in task for task in {*tasks} - skipped)
    print(bench.earlyeval("report").stdout)
    assert (score["basis"], score["host"]) == ("corrected", pytest.approx(100 * passed / 24))
    assert bench.inspect() == [24, finished, passed, len(skipped)]

    bench.earlyeval("reopen", bench.folder / "out")
    assert bench.run(sampled) == dict.fromkeys(skipped, LENGTH)
    assert bench.sandboxes() == dict.fromkeys(skipped, 1)
    bench.call(*bench.grader(bench.output()))
    assert bench.report()["score"]["headline"] == 50
    assert bench.inspect() == [24, 24, 12, 0]


def test_a_graded_pilot_starts_the_stops(bench, ledger):
    bench.tasks("easy-0", "easy-1", "easy-2", "easy-3")
    settings = [*EAGER, "warmup=2"]
    pilot = bench.infer("--n-limit", 2, settings=settings)
    assert list(pilot.values()) == [LENGTH] * 2
    assert "nothing is grading them" in bench.stderr
    bench.grade_and_label()
    rest = bench.infer(settings=settings)
    assert rest.keys().isdisjoint(pilot) and max(rest.values()) <= 4
    bench.grade_and_label()
    marks = [(record.outcome, record.partial) for record in records(ledger)]
    assert marks == [(True, None)] * 2 + [(None, False)] * 2
    assert bench.inspect() == [4, 2, 2, 2]


def test_a_retry_keeps_a_wrong_audit_and_only_a_lost_sandbox_is_an_error(bench, ledger):
    def stuck():
        return reply(None, ("think", {"thought": "Again"}))

    def respond(request):
        task = request.get("tools") and task_of(request)
        loops = task == "even-2" or (task == "hard-2" and bench.sandboxes()[task] == 1)
        return stuck() if loops else script()(request)

    bench.llm.script, bench.llm.latency = respond, 0
    bench.tasks("hard-2", "even-2", "broken-0")
    bench.infer("--max-retries", 1, "--n-critic-runs", 2, policy="shadow", settings=support.SHADOW)
    assert bench.sandboxes() == {"hard-2": 2, "even-2": 4, "broken-0": 4}
    bench.output().with_suffix(".report.json").write_text('{"resolved_ids": ["hard-2"]}')
    bench.report()
    found = {r.task: (r.outcome, r.wrong, r.error) for r in records(ledger)}
    assert found == {
        "hard-2": (True, True, False),
        "even-2": (False, False, False),
        "broken-0": (False, False, True),
    }


def test_shards_are_skipped_through_a_server_and_share_a_job(bench, ledger):
    with support.earlyeval_server(bench.model, SKIP_ALL) as (url, token):
        options = ["--server", url, "--sweep", "nightly"]
        for out, tasks in [("a", ["hard-0"]), ("b", ["hard-2", "hard-3"])]:
            bench.tasks(*tasks)
            assert bench.run(options, out=out, EARLYEVAL_TOKEN=token) == bench.sandboxes() == {}
            assert rows(bench.output(out)).keys() == {*tasks}
    assert len(ledger.ledger.sweeps()) == 1
    assert [record.skipped for record in records(ledger)] == [True] * 3


def test_grade_sees_only_final_rows_of_finished_runs(bench, ledger):
    bench.tasks("even-0", "even-1", "hard-0")
    sent = bench.infer(grade=True)
    assert (sent["even-0"], sent["even-1"]) == (3 * LENGTH, LENGTH)
    marks = {record.task: (record.outcome, record.partial) for record in records(ledger)}
    assert marks == {"even-0": (False, None), "even-1": (True, None), "hard-0": (None, None)}


def test_an_emptied_folder_or_a_changed_prompt_is_a_new_sweep(bench, ledger):
    def runs_by_sweep():
        return [len(ledger.ledger.runs(sweep.id)) for sweep in ledger.ledger.sweeps()]

    prompt = bench.folder / "prompt.j2"
    prompt.write_text("{{ instance.problem_statement }}")
    bench.tasks("hard-0")
    bench.infer("--prompt-path", prompt)
    shutil.rmtree(bench.folder / "out")
    bench.infer("--prompt-path", prompt)
    assert runs_by_sweep() == [1, 1]
    prompt.write_text("{{ instance.problem_statement }} Be brief.")
    bench.tasks("hard-0", "hard-2")
    assert bench.infer("--prompt-path", prompt).keys() == {"hard-2"}
    assert runs_by_sweep() == [1, 1, 1]


@pytest.mark.parametrize("part", ["reader", "ledger"])
def test_a_fault_is_counted_and_the_instance_finishes(part, bench, ledger):
    bench.llm.latency = 0
    tasks = support.HARD[10 : 10 + TRIALS]
    bench.tasks(*tasks)
    assert bench.infer(TEST_FAULT=part, EARLYEVAL_STRICT="0") == dict.fromkeys(tasks, LENGTH)
    assert {fault.run for fault in ledger.home.faults()} >= set(tasks)
    assert rows(bench.output()).keys() == set(tasks)
