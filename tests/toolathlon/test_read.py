import json

import pytest

from earlyeval_adapter.features.parse import clip
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.testing.llm import reply
from earlyeval_toolathlon.read import step_of, translate
from tests.support import saved

MESSAGES = [
    {"role": "user", "content": "Take notes."},
    reply("Adding.", ("notes-add", {"text": "a"})),
    {"role": "tool", "content": "added"},
    reply("Done."),
]


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def dump(folder, task, result, **log):
    config = {"task_dir": f"finalpool/{task}", "local_token_key_session": {"key": "SECRET"}}
    write(folder / "traj_log.json", {"config": config, "messages": MESSAGES, **log})
    if result is not None:
        write(folder / "eval_res.json", result)


def mcp(text):
    return {"type": "text", "text": text, "annotations": None}


def step(*results):
    return step_of(reply(None, ("tool", {})), [{"role": "tool", "content": r} for r in results])


def test_outcomes_are_those_of_toolathlons_own_reports(tmp_path):
    split = tmp_path / "dumps/finalpool"
    stamp = {"earlyeval": {"stopped": True, "finish_chance": 0.1}}
    dump(split / "passed", "passed", {"pass": True})
    dump(split / "failed", "failed", {"pass": False, "failure": "SECRET"}, status="success")
    dump(split / "capped", "capped", {"pass": None})
    dump(split / "stopped", "stopped", {"pass": None}, key_stats=stamp)
    dump(split / "ungraded", "ungraded", None)
    write(split / "timed-out/status.json", {"preprocess": "done", "running": "timeout"})

    runs = saved(tmp_path / "dumps")
    assert {task: run.resolved for task, run in runs.items()} == {
        "passed": True,
        "failed": False,
        "capped": False,
        "stopped": None,
        "ungraded": None,
        "timed-out": False,
    }
    assert (runs["stopped"].stopped, runs["stopped"].finish_chance) == (True, 0.1)
    assert not any(run.error for run in runs.values())
    assert "SECRET" not in repr(runs)


@pytest.mark.parametrize("stamp", [None, {"stopped": False, "finish_chance": 1.0, "offline": True}])
def test_a_run_that_could_not_ask_for_its_stamp_keeps_the_schedulers_draw(tmp_path, stamp):
    dump(tmp_path / "a", "a", {"pass": True}, key_stats={"earlyeval": stamp})
    write(tmp_path / "a/earlyeval.json", {"stamp": {"stopped": False, "finish_chance": 0.4}})
    assert saved(tmp_path)["a"].finish_chance == 0.4


def test_tasks_lost_to_infrastructure_are_errors_that_count_as_not_passed(tmp_path):
    split = tmp_path / "dumps/finalpool"
    dump(split / "outage", "outage", {"pass": None}, status="failed")
    write(split / "unprepared/status.json", {"preprocess": "fail", "running": None})
    write(split / "slow-to-prepare/status.json", {"preprocess": "running", "running": "timeout"})
    for task, last in {"no-container": "[now] Process ended with code: 125", "killed": ""}.items():
        (split / task).mkdir()
        command = f"[now] Command: bash scripts/run_single_containerized.sh finalpool/{task} full"
        (split / task / "run.log").write_text(f"{command}\n{last}\n")
    capped = {"task_dir": "finalpool/capped", "max_steps_under_single_turn_mode": 2}
    dump(split / "capped", "capped", {"pass": None}, status="failed", config=capped)

    [sweep] = read_sweeps([tmp_path], repr)
    assert {run.resolved for run, _ in sweep.runs} == {False}
    errors = {run.task for run, _ in sweep.runs if run.error}
    assert errors == {"outage", "unprepared", "slow-to-prepare", "no-container"}
    assert (len(sweep.runs), [one.path for one in sweep.skipped]) == (5, [str(split / "killed")])


@pytest.mark.parametrize(
    ("requests", "totals"), [(2, (0.5, 900, 700, 30)), (1, (None,) * 4), (0, (None,) * 4)]
)
def test_the_hosts_totals_are_taken_if_they_cover_every_step(tmp_path, requests, totals):
    spent = {"total_cost": 0.5, "total_input_tokens": 900, "total_cached_input_tokens": 700}
    spent |= {"total_output_tokens": 30, "total_requests": requests}
    times = {"initial_run_time": "2026-01-01 23:59:00", "completion_time": "2026-01-02 00:01:00"}
    dump(tmp_path / "a", "a", {"pass": True}, agent_cost=spent, **times)
    run = saved(tmp_path)["a"]
    assert (run.cost, run.input_tokens, run.cached_tokens, run.output_tokens) == totals
    assert run.seconds == 120


def test_earlier_attempts_workspaces_and_joined_logs_are_not_runs(tmp_path):
    task = tmp_path / "dumps/finalpool/a"
    dump(task, "a", {"pass": True})
    dump(task / "legacy_results/run1", "a", {"pass": False})
    dump(task / "workspace", "b", {"pass": False})
    dump(task.with_name("reopened") / "legacy_results/stopped1", "reopened", {"pass": None})
    (tmp_path / "dumps/traj_log_all.jsonl").write_bytes((task / "traj_log.json").read_bytes())
    [sweep] = read_sweeps([tmp_path / "dumps"], lambda run: None)
    assert [(run.task, run.resolved) for run, _ in sweep.runs] == [("a", True)]
    assert [skipped.path for skipped in sweep.skipped] == [str(task.with_name("reopened"))]


@pytest.mark.parametrize(
    ("folder", "sweep"),
    [
        ("dumps/finalpool/a", "dumps"),
        ("dumps/model/finalpool/SingleUserTurn-a", "model"),
        ("copied/a", "copied"),
        ("straight-into", "straight-into"),
    ],
)
def test_the_sweep_is_the_dump_folder(tmp_path, folder, sweep):
    dump(tmp_path / folder, "a", {"pass": True})
    for path in (tmp_path, tmp_path / folder / "traj_log.json"):
        assert [found.name for found in read_sweeps([path], repr)] == [sweep]


def test_published_files_are_split_by_model(tmp_path):
    write(tmp_path / "one_task-a.json", {"pass": False, "messages": MESSAGES, "failure": "SECRET"})
    whole = {"config": {"task_dir": "finalpool/task-a"}, "messages": MESSAGES, "pass": True}
    write(tmp_path / "two_task-a.json", whole)
    write(tmp_path / "unrelated.json", {"config": {}, "messages": []})
    sweeps = read_sweeps([tmp_path], repr)
    found = [(run.agent, run.task, run.resolved) for sweep in sweeps for run, _ in sweep.runs]
    assert found == [("one", "task-a", False), ("two", "task-a", True)]
    assert "SECRET" not in sweeps[0].runs[0][1]


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("traj_log.json", '{"config": {"task', "cut off"),
        ("traj_log.json", "{}", "has no 'messages'"),
        ("eval_res.json", '{"pass": "false"}', "not true, false or null"),
    ],
)
def test_a_bad_file_costs_only_its_run(tmp_path, name, text, why):
    for task in "ab":
        dump(tmp_path / "finalpool" / task, task, {"pass": True})
    (tmp_path / "finalpool/b" / name).write_text(text)
    [sweep] = read_sweeps([tmp_path], lambda run: None)
    assert [run.task for run, _ in sweep.runs] == ["a"]
    assert why in sweep.skipped[0].reason


@pytest.mark.parametrize("name", ["local-claim_done", "local_claim_done", "gw_local_claim_done"])
def test_a_tool_has_one_name_in_every_version_and_mode(name):
    assert step_of(reply(None, (name, {})), []).calls[0].tool == "local_claim_done"


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (json.dumps(mcp('a "b"\n')), 'a "b"\n'),
        (json.dumps([mcp("a"), {"type": "image", "data": "AAAA"}, mcp("b")]), "a\nb"),
        (json.dumps(mcp("one\ntwo\nthree"))[:35] + " [cut]", "one\ntwo\\ [cut]"),
        ('[{"type":"file","name":"a"}]', '[{"type":"file","name":"a"}]'),
    ],
)
def test_mcp_results_are_unwrapped(result, text):
    assert step(result).observation == text


@pytest.mark.parametrize(
    ("results", "error", "code"),
    [
        (["Error running tool x: bad JSON"], True, None),
        (["fine", "Tool x not found in agent Assistant"], True, None),
        ([json.dumps(mcp("Error: Access denied"))], True, None),
        ([json.dumps(mcp('{"status":400,"object":"error"}'))], True, None),
        ([json.dumps(mcp("Errors per day: 3"))], False, None),
        (["=== EXECUTION TIMEOUT ===\nafter 30 seconds"], True, None),
        (["=== STDOUT ===\nReturn code: 7\n=== EXECUTION INFO ===\nReturn code: 0\n"], False, 0),
        (["Return code: 0", json.dumps(mcp("\nCommand completed with return code: 2"))], False, 2),
    ],
)
def test_errors_and_return_codes_come_from_the_wording(results, error, code):
    assert (step(*results).error, step(*results).exit_code) == (error, code)


@pytest.mark.parametrize("shift", range(12))
def test_a_huge_live_result_keeps_the_ends_that_its_log_gives(shift):
    text = "x" * shift + 'a "long" line \\ \U0001f600\n' * 50_000 + "Return code: 3"
    reply = {"role": "tool", "content": json.dumps({"type": "text", "text": text})}
    live, saved = translate({"messages": [{}, reply]}), step_of({}, [reply])
    assert saved.observation == text
    assert clip(live.observation) == clip(text)
    assert live.exit_code == saved.exit_code == 3


@pytest.mark.slow
def test_the_corpus(corpus):
    sweeps = read_sweeps([corpus / "toolathlon"], lambda run: len(run.steps))
    assert [
        (len(s.runs), sum(run.resolved for run, _ in s.runs), sum(n for _, n in s.runs))
        for s in sweeps
    ] == [(106, 30, 2937), (108, 45, 2357), (107, 20, 2769), (94, 6, 724), (102, 6, 1275)]
