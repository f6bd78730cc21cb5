"""Saved Harbor trials and tb runs. No host is needed."""

import json

import pytest

from earlyeval_adapter.models.file import blank_model, bundled_for, load_model
from earlyeval_adapter.protocols import PastJob
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.schema import Call
from earlyeval_terminal_bench.steps import log_of, reply_step, result_of, steps_of

USER = {"source": "user", "message": "Make it work."}


def said(command, output="ok", **more):
    return {
        "source": "agent",
        "message": f"I will {command}.",
        "tool_calls": [{"function_name": "bash", "arguments": {"command": command}}],
        "observation": {"results": [{"content": output}]},
        **more,
    }


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value))


def trial(job, name="t__1", log=None, **result):
    write(job / name / "agent/trajectory.json", log or {"steps": [USER, said("ls")]})
    base = {"task_name": "org/t", "trial_name": name, "verifier_result": {"rewards": {"reward": 1}}}
    write(job / name / "result.json", base | result)
    return job / name


def read(path):
    (sweep,) = read_sweeps([path], lambda run: run)
    return [run for _, run in sweep.runs], sweep.skipped


def commands(run):
    return [step.calls[0].arguments["command"] for step in run.steps]


@pytest.mark.parametrize("version", [None, "ATIF-v1.0", "ATIF-v1.8", "ATIF-v2.3", "theirs-1"])
def test_a_trial_reads_in_any_version(tmp_path, version):
    metrics = {"prompt_tokens": 90, "cached_tokens": 80, "completion_tokens": -1, "cost_usd": 0.5}
    parts = [{"type": "text", "text": "a.txt"}, {"type": "image", "source": {"path": "x.png"}}]
    log = {"schema_version": version, "new": 1, "steps": [USER, said("ls", parts, metrics=metrics)]}
    agent = {"name": "terminus-2", "model_info": {"name": "m"}}
    trial(tmp_path, log=log, task_checksum="c", agent_info=agent, agent_result={"cost_usd": 0.5})

    (run,), _ = read(tmp_path)

    assert (run.task, run.run, run.checksum, run.agent) == ("t", "t__1", "c", "terminus-2, m")
    assert (run.resolved, run.cost, run.prompt) == (True, 0.5, "Make it work.")
    (step,) = run.steps
    assert (step.observation, step.cost) == ("a.txt", 0.5)
    assert (step.input_tokens, step.cached_tokens, step.output_tokens) == (90, 80, None)


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({"exception_info": {"exception_type": "AgentTimeoutError"}}, True),
        ({"reward_valid": False}, None),
        ({"verifier_result": None}, None),
        ({"verifier_result": {"rewards": {"reward": 0.9}}}, False),
        ({"verifier_result": {"rewards": {"accuracy": 1}}}, True),
        ({"verifier_result": {"rewards": {"speed": 1, "reward": 0}}}, False),
        ({"verifier_result": {"rewards": {"speed": 1, "style": 1}}}, True),
        ({"verifier_result": {"rewards": {"speed": 1, "style": 0.5}}}, False),
    ],
)
def test_the_outcome_is_the_reward_that_harbor_counts(tmp_path, result, outcome):
    assert read(trial(tmp_path, **result))[0][0].resolved is outcome


@pytest.mark.parametrize(("stopped", "outcome"), [(True, None), (False, True)])
def test_a_stopped_trial_has_no_outcome_whatever_its_reward(tmp_path, stopped, outcome):
    stamp = {"stopped": stopped, "finish_chance": 0.8}
    (run,), _ = read(trial(tmp_path, agent_result={"metadata": {"earlyeval": stamp}}))
    assert (run.stopped, run.resolved, run.finish_chance) == (stopped, outcome, 0.8)


def test_a_packaged_task_is_known_until_its_checksum_in_that_package_changes(tmp_path):
    task, source = "terminal-bench/chess-best-move", "terminal-bench/terminal-bench-2"
    package = {"task_name": task, "source": source, "task_id": {"org": "terminal-bench"}}
    trial(tmp_path, "t__1", task_checksum="first", **package)
    trial(tmp_path, "t__2", task_checksum="edited", **package)
    trial(tmp_path, "t__3", **package)  # Harbor means to drop the checksum
    trial(tmp_path, "t__4", task_checksum="from git", task_name=task, task_id={"path": "t"})
    runs = [run for sweep in read_sweeps([tmp_path], lambda run: run) for _, run in sweep.runs]
    runs.sort(key=lambda run: run.run)

    bundled = load_model(bundled_for(source, [runs[0].task]))
    assert {bundled.task_status(run.task, run.checksum) for run in runs[:3]} == {"known"}
    own = blank_model().with_jobs([PastJob("last night", same_series=True, runs=runs[:1])])
    statuses = [own.task_status(run.task, run.checksum) for run in runs]
    assert statuses == ["known", "changed", "known", "known"]


def test_a_trial_with_no_result_yet_is_unlabelled(tmp_path):
    (trial(tmp_path) / "result.json").unlink()
    (run,), _ = read(tmp_path)
    assert (run.task, run.resolved) == ("t", None)


def test_continuations_are_followed_without_copied_context_or_summaries(tmp_path):
    first = {"steps": [USER, said("one")], "continued_trajectory_ref": "trajectory.cont-1.json"}
    logs = trial(tmp_path, log=first) / "agent"
    rest = [said("one", is_copied_context=True), said("two")]
    write(logs / "trajectory.cont-1.json", {"schema_version": "ATIF-v1.8", "steps": rest})
    summary = {"schema_version": "ATIF-v1.8", "steps": [said("sum up")]}
    write(logs / "trajectory.summarization-1-summary.json", summary)

    for path in (tmp_path, logs, logs / "trajectory.json"):
        (run,), _ = read(path)
        assert (commands(run), run.resolved) == (["one", "two"], True)


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("trajectory.json", "loop"),
        ("../../t__1/agent/trajectory.json", "outside"),
        ("link.json", "outside"),
        ("https://example.invalid/more.json", "outside"),
        ("gone.json", "gone.json"),
    ],
)
def test_a_bad_reference_costs_only_the_steps_of_its_trial(tmp_path, reference, reason):
    good = trial(tmp_path)
    bad = trial(tmp_path, "t__2", {"steps": [said("ls")], "continued_trajectory_ref": reference})
    (bad / "agent/link.json").symlink_to(good / "agent/trajectory.json")

    (first, second), _ = read(tmp_path)

    assert (len(first.steps), second.steps, second.resolved) == (1, (), True)
    assert reason in second.note


@pytest.mark.parametrize(
    ("text", "reason"), [("", "empty"), ('{"steps": [', "cut off"), ("{}", "neither ATIF")]
)
def test_a_trial_with_a_broken_log_is_read_if_it_has_a_result(tmp_path, text, reason):
    for name in ("t__1", "t__2"):
        write(trial(tmp_path, name) / "agent/trajectory.json", text)
    (tmp_path / "t__2/result.json").unlink()

    (run,), (skipped,) = read(tmp_path)

    assert (run.resolved, run.steps) == (True, ())
    assert reason in run.note
    assert reason in skipped.reason


def test_a_trial_with_no_log_has_the_totals_of_its_result(tmp_path):
    spent = {"n_input_tokens": 90, "n_cache_tokens": 80, "n_output_tokens": 7, "cost_usd": 0.5}
    times = {"started_at": "2026-01-02T03:04:05Z", "finished_at": "2026-01-02T03:05:06.5Z"}
    stage = {"step_name": "s", "agent_result": spent, "agent_execution": times}
    result = {"task_name": "t", "verifier_result": {"rewards": {"reward": 1}}}
    write(tmp_path / "t__1/result.json", result | {"step_results": [stage, stage]})
    write(tmp_path / "result.json", {"n_total_trials": 1, "trial_results": [result]})

    (run,), _ = read(tmp_path)

    assert (run.resolved, run.steps, run.note, run.cost, run.seconds) == (True, (), "", 1, 123)
    assert (run.input_tokens, run.cached_tokens, run.output_tokens) == (180, 160, 14)


@pytest.mark.parametrize(
    ("spent", "expected"),
    [
        ({}, 500),
        ({"n_input_tokens": 600}, 600),
        ({"n_input_tokens": 50, "n_cache_tokens": 550}, 600),
        ({"n_input_tokens": 50}, 100),
    ],
)
def test_the_best_token_total_is_used(tmp_path, spent, expected):
    steps = [said("ls", metrics={"prompt_tokens": 100})]
    log = {"steps": steps, "final_metrics": {"total_prompt_tokens": 500}}
    assert read(trial(tmp_path, log=log, agent_result=spent))[0][0].input_tokens == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"reward_valid": True}, (False, True)),  # the agent's own time-out
        ({"reward_valid": False}, (True, None)),  # an outage
        ({"reward_valid": False, "verifier_result": None}, (True, None)),
        ({"verifier_result": None}, (True, False)),  # older releases count it as 0
        ({"verifier_result": None, "config": {"verifier": {"disable": True}}}, (False, None)),
    ],
)
def test_an_exception_counts_as_it_does_in_harbor(tmp_path, result, expected):
    (run,), _ = read(trial(tmp_path, exception_info={"exception_type": "Any"}, **result))
    assert (run.error, run.resolved) == expected


@pytest.mark.parametrize("place", ["artifacts/logs/agent/trajectory.json", "agent/my.traj.json"])
def test_a_log_is_found_elsewhere_in_its_trial(tmp_path, place):
    (trial(tmp_path) / "agent/trajectory.json").unlink()
    write(tmp_path / "t__1" / place, {"schema_version": "ATIF-v1.6", "steps": [said("pwd")]})
    (run,), _ = read(tmp_path)
    assert (run.task, run.resolved, commands(run)) == ("t", True, ["pwd"])


def test_a_call_to_a_sub_agent_is_one_step_and_waits_for_its_result():
    main, side = {"is_sidechain": False}, {"is_sidechain": True}
    entries = [USER, said("delegate", observation=None, extra=main), said("grep", extra=side)]
    log = log_of({"steps": entries})
    assert (commands(log), log.partial) == (["delegate"], True)


@pytest.mark.parametrize("repeated", [None, {"prompt_tokens": 9}])
def test_the_blocks_of_one_claude_code_response_are_one_step(repeated):
    usage = [{"prompt_tokens": 9}, repeated, {"prompt_tokens": 12}]
    entries = [said("ls", metrics=metrics, extra={"is_sidechain": False}) for metrics in usage]
    assert [(len(s.calls), s.input_tokens) for s in steps_of(entries)] == [(2, 9), (1, 12)]


def test_a_user_s_turn_is_a_result_only_in_a_log_with_no_others():
    bare, answer = said("ls", observation=None), {"source": "user", "message": "a.txt"}
    assert [step.observation for step in steps_of([USER, bare, answer])] == ["a.txt"]
    assert [step.observation for step in steps_of([said("ls"), bare, answer])] == ["ok", ""]


@pytest.mark.parametrize(
    "extra",
    [
        {"tool_metadata": {"exit_code": 2}},
        {"tool_call_details": {"c": {"metadata": {"exit_code": 2}}}},
    ],
)
def test_codex_s_exit_code_beside_the_text(extra):
    observation = {"results": [{"source_call_id": "c", "content": "no"}]}
    assert steps_of([said("ls", observation=observation, extra=extra)])[0].exit_code == 2


@pytest.mark.parametrize("resumed", [False, True])
def test_the_stages_of_a_multi_step_task_are_one_run(tmp_path, resumed):
    folder = tmp_path / "t__1"
    write(folder / "steps/z/agent/trajectory.json", {"steps": [USER, said("one")]})
    earlier = [USER, said("one")] if resumed else []
    write(folder / "steps/a/agent/trajectory.json", {"steps": [*earlier, USER, said("two")]})
    stages = [{"step_name": name, "agent_result": {"cost_usd": 1}} for name in "za"]
    config = {"agent": {"resume_trajectory": resumed}}
    write(folder / "result.json", {"step_results": stages, "config": config})

    assert commands(read(tmp_path)[0][0]) == ["one", "two"]


def test_bare_chat_messages(tmp_path):
    call = {"function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    messages = [
        {"role": "user", "content": "Make it work."},
        {"role": "assistant", "content": None, "tool_calls": [call, call]},
        {"role": "tool", "content": "no\n\n(exit_code=2)"},
        {"role": "tool", "content": "yes\n\n(exit_code=0)"},
        {"role": "assistant", "content": "Hmm."},
        {"role": "user", "content": "Format error: call a tool."},
    ]
    (run,), _ = read(trial(tmp_path, log=messages))
    assert [(len(s.calls), s.exit_code, s.error) for s in run.steps] == [
        (2, 2, False),
        (0, None, True),
    ]


def test_openclaw_results_join_the_response_that_asked_for_them():
    metrics = {"prompt_tokens": 5, "cached_tokens": 90, "extra": {"total_tokens": 95}}
    result = said("", "boom", extra={"openclaw_role": "toolResult", "exec_exit_code": 3})
    (step,) = steps_of([USER, said("make", observation=None, metrics=metrics), result])
    assert (step.observation, step.exit_code, step.input_tokens) == ("boom", 3, 95)


def test_a_message_copied_into_the_reasoning_is_read_once():
    (step,) = steps_of([said("ls", reasoning_content="I will ls.")])
    assert step.thought == "I will ls."


def test_step_costs_that_exceed_the_trial_s_are_dropped(tmp_path):
    log = {"steps": [said("a", metrics={"cost_usd": 1}), said("b", metrics={"cost_usd": 0.5})]}
    (run,), _ = read(trial(tmp_path, log=log, agent_result={"cost_usd": 1}))
    assert (run.cost, [step.cost for step in run.steps]) == (1, [None, None])


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("<returncode>2</returncode>\n<output>", 2),
        ('{\n  "returncode": -1,\n  "output": "cut o', -1),
        ("(exit code 127) not found", 127),
        ('{"type": "text", "text": "exit_code=1\\nno"}', 1),
        ("Exit code 4\nno", 4),
        ("no\n\n(Command exited with code 5)", 5),
        ("Wall time: 1 seconds\nProcess exited with code 3\nOutput:\nno", 3),
        ("Wall time: 1 seconds\nOutput:\nProcess exited with code 3\nmore", None),
        ("the child said (exit_code=9) and went on", None),
    ],
)
def test_exit_codes(text, code):
    assert result_of(text).exit_code == code


def test_terminus_replies_in_json_and_xml_are_the_same_step():
    as_json = {"analysis": "a", "plan": "p", "commands": [{"keystrokes": "a <b\n"}]}
    as_xml = (
        "<response><analysis>a</analysis><plan>p</plan><commands>"
        '<keystrokes duration="1">a <b\n</keystrokes></commands>'
        "<task_complete>true</task_complete></response>"
    )
    step = reply_step(f"Sure!\n{json.dumps(as_json | {'task_complete': True})}\nDone.")
    assert step == reply_step(as_xml)
    assert step.calls == (
        Call("bash_command", {"keystrokes": "a <b\n"}),
        Call("mark_task_complete"),
    )


def test_tb_episodes_sort_as_numbers_and_take_feedback_from_the_next_prompt(tmp_path):
    folder = tmp_path / "run/t/t.1-of-1.run"
    for n in range(12):
        write(folder / f"agent-logs/episode-{n}/prompt.txt", f"screen {n}")
        reply = {"commands": [{"command": str(n)}]}
        write(folder / f"agent-logs/episode-{n}/response.txt", reply)
    write(folder / "results.json", {"task_id": "t", "is_resolved": None})

    (run,), _ = read(tmp_path)

    assert (run.task, run.resolved, run.prompt) == ("t", False, "screen 0")
    assert commands(run) == [str(n) for n in range(12)]
    assert [step.observation for step in run.steps[-3:]] == ["screen 10", "screen 11", ""]


def test_a_tb_run_has_the_trials_that_only_its_own_results_list(tmp_path):
    modes = {"a": "unknown_agent_error", "b": "agent_timeout", "c": "test_timeout"}
    rows = [
        {"task_id": task, "trial_name": f"{task}.1", "is_resolved": None, "failure_mode": mode}
        for task, mode in modes.items()
    ]
    write(tmp_path / "results.json", {"results": rows})
    write(tmp_path / "d/d.1/results.json", {"task_id": "d", "is_resolved": True})
    write(tmp_path / "e/e.1/agent-logs/earlyeval.json", "{")

    for path in (tmp_path, tmp_path / "results.json"):
        runs, (skipped,) = read(path)
        assert [(run.task, run.resolved, run.error) for run in runs] == [
            ("a", False, True),
            ("b", False, False),
            ("c", False, True),
            ("d", True, False),
        ]
        assert skipped.path.endswith("e.1")


@pytest.mark.slow
def test_the_corpus(corpus):
    def totals(*paths):
        sweeps = read_sweeps(paths, lambda run: len(run.steps))
        assert not any(sweep.skipped for sweep in sweeps)
        runs = [run for sweep in sweeps for run in sweep.runs]
        return len(sweeps), len(runs), sum(r.resolved for r, _ in runs), sum(n for _, n in runs)

    assert totals(corpus / "terminal-bench") == (11, 4401, 1701, 148_858)
    assert totals(corpus / "formats/harbor-older-atif") == (3, 12, 0, 180)
    assert totals(corpus / "formats/harbor-terminus-2") == (2, 18, 13, 198)
