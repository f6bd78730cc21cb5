import json

import pytest

from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.schema import Call
from earlyeval_adapter.testing.llm import reply
from earlyeval_openhands.events import SdkSteps, V0Steps


def said(source, text):
    return {"kind": "MessageEvent", "source": source, "llm_message": {"content": [{"text": text}]}}


def action(response, call, command, valid=True):
    arguments = json.dumps({"command": command, "security_risk": "LOW"})
    return {
        "kind": "ActionEvent",
        "id": f"action-{call}",
        "llm_response_id": response,
        "tool_name": "terminal",
        "tool_call_id": call,
        "tool_call": {"arguments": arguments},
        "action": {} if valid else None,
    }


def result(call, text, code=0):
    seen = {"content": [{"text": text}], "exit_code": code, "is_error": False}
    return {"kind": "ObservationEvent", "id": call, "tool_call_id": call, "observation": seen}


def row(task, steps=1, **more):
    pairs = ((action(f"r{n}", f"c{n}", "ls"), result(f"c{n}", "out")) for n in range(steps))
    history = [said("user", "Fix it"), *(event for pair in pairs for event in pair)]
    return {"instance_id": task, "test_result": {"git_patch": ""}, "history": history, **more}


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in rows))


def read(path):
    (sweep,) = read_sweeps([path], lambda run: run)
    return {run.task: run for _, run in sweep.runs}


def test_parallel_calls_are_one_step_that_ends_with_its_last_result():
    steps = SdkSteps()
    for event in (action("r", "a", "ls"), action("r", "b", "false"), result("b", "no", 1)):
        assert steps.add(event) == []
    (step,) = steps.add(result("a", "yes"))
    assert step.calls == tuple(Call("terminal", {"command": c}) for c in ("ls", "false"))
    assert (step.exit_code, step.error) == (1, False)


def test_an_invalid_first_call_does_not_split_its_response():
    refused = {"kind": "AgentErrorEvent", "tool_call_id": "a", "error": "no such tool"}
    events = [action("r", "a", "x", valid=False), refused, action("r", "b", "ls"), result("b", "f")]
    (step,) = SdkSteps().read(events)
    assert (len(step.calls), step.observation, step.error) == (2, "no such tool\nf", True)


def test_repeated_events_count_once():
    events = row("t", 2)["history"]
    assert SdkSteps().read(events + events[1:]) == SdkSteps().read(events)


def test_usage_is_joined_by_response_not_by_position(tmp_path):
    used = [
        {"response_id": "title", "prompt_tokens": 5, "completion_tokens": 1},
        {"response_id": "r0", "prompt_tokens": 90, "cache_read_tokens": 80, "completion_tokens": 7},
    ]
    metrics = {"token_usages": used, "costs": [{"cost": 1}, {"cost": 2}], "accumulated_cost": 3}
    write(tmp_path / "output.jsonl", row("t", metrics=metrics))
    run = read(tmp_path)["t"]
    (step,) = run.steps
    assert (step.input_tokens, step.cached_tokens, step.output_tokens) == (90, 80, 7)
    assert (step.cost, run.cost) == (2, 3)


def test_an_output_folder_is_read_once_and_labelled_by_its_report(tmp_path):
    stamp = {"earlyeval": {"stopped": True, "finish_chance": 0.1}}
    rows = [row("passed"), row("failed"), row("ungraded"), row("stopped", test_result=stamp)]
    for name in ("output.jsonl", "output.critic_attempt_1.jsonl", "output.critic_attempt_2.jsonl"):
        write(tmp_path / name, *rows)
    write(tmp_path / "conversations/abc/events/event-00000-x.json", said("user", "Fix it"))
    report = {"resolved_ids": ["passed"], "unresolved_ids": ["failed", "stopped"]}
    write(tmp_path / "output.report.json", report | {"incomplete_ids": ["ungraded"]})
    assert {task: (run.resolved, run.stopped) for task, run in read(tmp_path).items()} == {
        "passed": (True, False),
        "failed": (False, False),
        "ungraded": (None, False),
        "stopped": (None, True),
    }


def test_a_report_does_not_label_the_file_next_to_its_own(tmp_path):
    write(tmp_path / "old.jsonl", row("t"))
    write(tmp_path / "new.jsonl", row("t"))
    write(tmp_path / "old.report.json", {"resolved_ids": ["t"]})
    assert read(tmp_path / "old.jsonl")["t"].resolved is True
    assert read(tmp_path / "new.jsonl")["t"].resolved is None


def test_a_cut_off_row_costs_only_itself(tmp_path):
    path = tmp_path / "output.jsonl"
    path.write_text(json.dumps(row("a")) + "\n" + json.dumps(row("b"))[:50])
    (sweep,) = read_sweeps([tmp_path], lambda run: None)
    assert [run.task for run, _ in sweep.runs] == ["a"]
    assert [skipped.path for skipped in sweep.skipped] == [f"{path}:2"]


NULL = {"observation": "null", "content": ""}
PAIRS = [
    [{"source": "user", "action": "message", "args": {"content": "Fix it"}}, NULL],
    [
        {"source": "agent", "action": "run", "args": {"command": "pytest", "thought": "Test"}},
        {"observation": "run", "content": "1 failed", "extras": {"exit_code": 1}},
    ],
    [{"source": "agent", "action": "finish", "args": {"outputs": {}}}, NULL],
]


def test_early_v0_rows_hold_pairs_and_their_own_label(tmp_path):
    write(tmp_path / "output.jsonl", row("t", history=PAIRS, report={"resolved": True}))
    run = read(tmp_path)["t"]
    test, finish = run.steps
    assert (run.prompt, run.resolved) == ("Fix it", True)
    assert (test.thought, test.observation, test.exit_code) == ("Test", "1 failed", 1)
    assert (*test.calls, *finish.calls) == (Call("run", {"command": "pytest"}), Call("finish"))


def test_an_unparsed_v0_response_marks_the_next_step_not_the_last():
    refused = {"observation": "error", "content": "Missing parameters"}
    test, finish = V0Steps().read([*PAIRS[1], refused, *PAIRS[2]])
    assert (test.error, finish.error, finish.observation) == (False, True, "Missing parameters")


def test_completion_logs_keep_the_steps_that_a_condenser_dropped(tmp_path):
    start = [{"role": "system", "content": "s"}, {"role": "user", "content": "Fix it"}]
    responses = [reply(None, ("execute_bash", {"command": f"run {n}"})) for n in range(3)]
    output = {"role": "tool", "content": "out\n[Command finished with exit code 2]"}
    requests = [start, [*start, responses[0], output], [*start, responses[1], output]]
    folder = tmp_path / "llm_completions" / "t"
    for n, (messages, message) in enumerate(zip(requests, responses, strict=True)):
        response = {"choices": [{"message": message}], "usage": {"prompt_tokens": n + 1}}
        write(folder / f"model-170000000{n}.5.json", {"messages": messages, "response": response})
    write(folder / "model-1700000001.9.json", {"messages": start[1:], "response": {}})
    steps = read(tmp_path)["t"].steps
    assert [(step.input_tokens, step.exit_code) for step in steps] == [(1, 2), (2, 2), (3, None)]


def lost(task, why):
    return {"instance_id": task, "attempt": 1, "test_result": {}, "history": [], "error": why}


def test_instances_that_raised_are_failures_and_only_outages_are_errors(tmp_path):
    errors = [lost("down", "Image not found"), lost("looped", "Remote conversation got stuck")]
    write(tmp_path / "output.jsonl", row("passed"), row("recovered"))
    write(tmp_path / "output_errors.jsonl", *errors, *errors, lost("recovered", "Timed out"))
    report = {"resolved_ids": ["passed", "recovered"], "incomplete_ids": ["down", "looped"]}
    write(tmp_path / "output.report.json", report)
    for path in (tmp_path, tmp_path / "output.jsonl"):
        assert {task: (run.resolved, run.error) for task, run in read(path).items()} == {
            "passed": (True, False),
            "recovered": (True, False),
            "down": (False, True),
            "looped": (False, False),
        }


@pytest.mark.parametrize("appended", [False, True])
def test_an_unfinished_sweep_has_each_instances_latest_sound_row(appended, tmp_path):
    first = [row("once", attempt=1), row("twice", attempt=1), row("crashed", attempt=1)]
    second = [row("twice", 2, attempt=2), lost("crashed", "Timed out")]
    write(tmp_path / "output.critic_attempt_1.jsonl", *first)
    write(last := tmp_path / "output.critic_attempt_2.jsonl", *second)
    last.write_text(last.read_text() + json.dumps(row("cut"))[:40])
    if appended:
        write(tmp_path / "output.jsonl", *first, second[0])
    (sweep,) = read_sweeps([tmp_path], lambda run: len(run.steps))
    assert {run.task: n for run, n in sweep.runs} == {"once": 1, "twice": 2, "crashed": 1}
    assert [skipped.path for skipped in sweep.skipped] == [f"{last}:3"]


def test_the_hosts_totals_count_requests_that_are_no_step(tmp_path):
    total = {"prompt_tokens": 500, "cache_read_tokens": 100, "completion_tokens": 20}
    saved = row("t", metrics={"accumulated_token_usage": total})
    saved["history"][0]["timestamp"] = "2026-01-01T10:00:00"
    saved["history"][-1]["timestamp"] = "2026-01-01T10:01:30"
    write(tmp_path / "output.jsonl", saved)
    run = read(tmp_path)["t"]
    assert (run.input_tokens, run.cached_tokens, run.output_tokens) == (500, 100, 20)
    assert run.seconds == 90


@pytest.mark.parametrize(
    ("metadata", "benchmark"),
    [
        ({"prompt_path": "/x/benchmarks/swebench/prompts/default.j2"}, "SWE-bench_Verified"),
        ({"prompt_path": "/x/benchmarks/swtbench/prompts/default.j2"}, "swt-bench"),
        ({"prompt_path": "/x/swebench/a.j2", "dataset": "own.jsonl"}, "swe-bench:own.jsonl"),
        ({"details": {"mode": "swt-ci"}}, "swt-bench"),
        ({"dataset": "eth-sri/SWT-bench_Verified_bm25_27k_zsp"}, "swt-bench"),
    ],
)
def test_swt_bench_is_told_from_swe_bench(metadata, benchmark, tmp_path):
    write(
        tmp_path / "output.jsonl", row("t", metadata={"dataset": "SWE-bench_Verified"} | metadata)
    )
    assert read(tmp_path)["t"].benchmark == benchmark


def test_a_v0_plain_message_takes_the_next_usage_in_the_metrics():
    message = {"source": "agent", "action": "message", "args": {"content": "Well?"}}
    named = {"tool_call_metadata": {"model_response": {"id": "b"}}}
    usage = {name: {"input_tokens": count} for count, name in enumerate("abc", 1)}
    steps = V0Steps(usage).read([message, PAIRS[1][0] | named, PAIRS[1][1], message])
    assert [step.input_tokens for step in steps] == [1, 2, 3]


def test_completion_logs_with_calls_written_as_text(tmp_path):
    task = "An example\n--- NEW TASK DESCRIPTION ---\nFix it\n--- END OF NEW TASK DESCRIPTION ---"
    messages = [{"role": "system", "content": "s"}, {"role": "user", "content": task}]
    for n in range(3):
        message = reply("Look", ("view", {"range": [n, 9], "all": True}))
        log = {"messages": messages, "response": {"choices": [{"message": message}]}, "cost": n + 1}
        write(tmp_path / f"llm_completions/t/model-170000000{n}.5.json", log)
        given = f"<parameter=range>[{n}, 9]</parameter><parameter=all>True</parameter>"
        messages.append({"role": "assistant", "content": f"Look<function=view>{given}</function>"})
        messages.append({"role": "user", "content": f"EXECUTION RESULT of [view]:\nseen {n}"})
    run = read(tmp_path)["t"]
    assert run.prompt == "Fix it"
    assert [(s.calls[0].arguments["range"][0], s.observation, s.cost) for s in run.steps] == [
        (0, "seen 0", 1),
        (1, "seen 1", 2),
        (2, "", 3),
    ]


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("swe-bench/openhands_claude-3.5-sonnet", (500, 500, 195, 18803)),
        ("formats/openhands-v0", (1, 0, 0, 34)),
        ("formats/openhands-sdk", (1, 0, 0, 3)),
    ],
)
def test_the_corpus(corpus, folder, expected):
    (sweep,) = read_sweeps([corpus / folder], lambda run: len(run.steps))
    labels = [run.resolved for run, _ in sweep.runs if run.resolved is not None]
    assert (len(sweep.runs), len(labels), sum(labels), sum(n for _, n in sweep.runs)) == expected
    assert sweep.skipped == []
