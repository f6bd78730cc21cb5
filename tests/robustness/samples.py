"""One small run in each saved format. A sample maps file names to JSON values or to text."""

import json

TASK, PROMPT = "task-1", "Fix the bug"
COMMANDS = ("ls src", "pytest -q", "git diff")
OUTPUT = "1 failed, café"


def _usage(number):
    return {"prompt_tokens": 100 * (number + 1), "completion_tokens": 7}


def _response(number, tool="bash"):
    function = {"name": tool, "arguments": json.dumps({"command": COMMANDS[number]})}
    call = {"id": f"call-{number}", "function": function}
    return {"role": "assistant", "content": "Looking", "tool_calls": [call]}


def _chat(steps=3):
    messages = [{"role": "system", "content": "Be useful"}, {"role": "user", "content": PROMPT}]
    for number in range(steps):
        messages += [_response(number), {"role": "tool", "content": OUTPUT}]
    return messages


def _sdk_events():
    yield {"id": "m", "kind": "MessageEvent", "source": "user", "llm_message": {"content": PROMPT}}
    for number in range(3):
        ids = {"tool_call_id": f"call-{number}", "tool_name": "terminal"}
        yield {
            "id": f"a{number}",
            "kind": "ActionEvent",
            "llm_response_id": f"r{number}",
            "thought": [{"text": "Looking"}],
            "action": {},
            "tool_call": _response(number)["tool_calls"][0]["function"],
            **ids,
        }
        seen = {"content": [{"text": OUTPUT}], "exit_code": 1}
        yield {"id": f"o{number}", "kind": "ObservationEvent", "observation": seen, **ids}


def _v0_events():
    yield {"id": 0, "source": "user", "action": "message", "args": {"content": PROMPT}}
    for number, command in enumerate(COMMANDS):
        id = 2 * number + 1
        spent = {"llm_metrics": {"accumulated_cost": 0.01 * id}}
        yield {"id": id, "source": "agent", "action": "run", "args": {"command": command}, **spent}
        extras = {"metadata": {"exit_code": 1}}
        yield {"id": id + 1, "observation": "run", "cause": id, "content": OUTPUT, "extras": extras}


def samples(task=TASK, passed=True):
    """By format. Each holds one graded run of three steps."""
    stamp = {"format": 1, "stopped": False, "finish_chance": 0.5}
    report = {"resolved_ids": [task] * passed, "unresolved_ids": [task] * (not passed)}
    metrics = {
        "accumulated_cost": 0.5,
        "token_usages": [{"response_id": "r0", **_usage(0)}],
        "costs": [{"cost": 0.5}],
    }
    steps = [
        {"thought": "Looking", "calls": [{"tool": "bash", "arguments": {"command": command}}]}
        | {"observation": OUTPUT, "exit_code": 1, "input_tokens": 90, "cost": 0.1}
        for command in COMMANDS
    ]
    atif = [
        {"source": "agent", "message": "Looking", "metrics": _usage(number) | {"cost_usd": 0.1}}
        | {"tool_calls": [{"function_name": "bash", "arguments": {"command": command}}]}
        | {"observation": {"results": [{"content": OUTPUT}]}}
        for number, command in enumerate(COMMANDS)
    ]
    mini = _chat(0)
    for number, command in enumerate(COMMANDS):
        extra = {"actions": [{"command": command}], "response": {"usage": _usage(number)}}
        mini.append({"role": "assistant", "content": "Looking", "extra": extra | {"cost": 0.1}})
        mini.append({"role": "tool", "extra": {"raw_output": OUTPUT, "returncode": 1}})
    episodes = {}
    for number, command in enumerate(COMMANDS):
        episode = f"{task}/{task}.1-of-1/agent-logs/episode-{number}"
        episodes[f"{episode}/prompt.txt"] = OUTPUT if number else PROMPT
        episodes[f"{episode}/response.json"] = {"commands": [{"keystrokes": command}]}
    completions = {
        f"llm_completions/{task}/m-170000000{number}.5.json": {
            "messages": _chat(number),
            "response": {"choices": [{"message": _response(number)}], "usage": _usage(number)},
            "cost": 0.1,
        }
        for number in range(3)
    }
    common = {"format": 1, "task": task, "run": task, "resolved": passed, "prompt": PROMPT}
    row = {"instance_id": task, "test_result": {"earlyeval": stamp}, "instruction": PROMPT}
    return {
        "common": {"runs.jsonl": common | {"agent": "a", "finish_chance": 0.5, "steps": steps}},
        "openhands-sdk": {
            "output.jsonl": row | {"metrics": metrics, "history": list(_sdk_events())},
            "output.report.json": report,
        },
        "openhands-v0": {f"{task}.json": list(_v0_events()), "report.json": report},
        "openhands-conversation": {
            **{f"{task}/events/event-{n:05}-x.json": e for n, e in enumerate(_sdk_events())},
            f"{task}/base_state.json": {"stats": {"usage_to_metrics": {"agent": metrics}}},
            f"{task}/earlyeval.json": stamp | {"task": task},
            "report.json": report,
        },
        "openhands-completions": completions | {"report.json": report},
        "harbor": {
            f"{task}__x/agent/trajectory.json": {
                "schema_version": "ATIF-v1.6",
                "steps": [{"source": "user", "message": PROMPT}, *atif],
            },
            f"{task}__x/result.json": {
                "task_name": task,
                "trial_name": f"{task}__x",
                "task_checksum": "abc",
                "agent_info": {"name": "terminus-2", "model_info": {"name": "m"}},
                "agent_result": {"cost_usd": 0.3, "metadata": {"earlyeval": stamp}},
                "verifier_result": {"rewards": {"reward": float(passed)}},
            },
        },
        "tb": episodes
        | {f"{task}/{task}.1-of-1/results.json": {"task_id": task, "is_resolved": passed}},
        "toolathlon": {
            f"finalpool/{task}/traj_log.json": {
                "config": {"task_dir": f"finalpool/{task}"},
                "messages": _chat(),
                "agent_cost": {"total_cost": 0.3},
                "key_stats": {"earlyeval": stamp},
            },
            f"finalpool/{task}/eval_res.json": {"pass": passed},
        },
        "mini-swe-agent": {
            f"{task}/{task}.traj.json": {
                "info": {"model_stats": {"instance_cost": 0.3}, "earlyeval": stamp},
                "instance_id": task,
                "messages": mini,
            },
            "report.json": report,
        },
    }


def encode(name, value):
    if isinstance(value, bytes):
        return value
    if name.endswith(".txt"):
        return value.encode()
    return json.dumps(value, indent=None if name.endswith(".jsonl") else 1).encode() + b"\n"


def write(folder, sample):
    for name, value in sample.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode(name, value))
    return folder
