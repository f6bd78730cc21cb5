"""A small agent that runs inside the sandbox, and logs in ATIF: program URL PROMPT LOG."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

url, prompt, log = sys.argv[1], sys.argv[2], Path(sys.argv[3])
messages = [{"role": "user", "content": prompt}]
steps = [{"step_id": 1, "source": "user", "message": prompt}]


def save():
    log.parent.mkdir(exist_ok=True)
    agent = {"name": "scripted", "version": "1"}
    log.write_text(json.dumps({"schema_version": "ATIF-v1.8", "agent": agent, "steps": steps}))


command = ""
while "COMPLETE_TASK" not in command:
    request = json.dumps({"model": "scripted", "messages": messages}).encode()
    with urlopen(f"{url}/chat/completions", request) as response:
        messages.append(json.load(response)["choices"][0]["message"])
    arguments = json.loads(messages[-1]["tool_calls"][0]["function"]["arguments"])
    call = {"tool_call_id": "1", "function_name": "bash", "arguments": arguments}
    steps.append(
        {"step_id": len(steps) + 1, "source": "agent", "message": "", "tool_calls": [call]}
    )
    save()  # a step with no result yet, which must not be judged
    command = arguments["command"]
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    steps[-1]["observation"] = {"results": [{"content": f"Exit code {done.returncode}\nran"}]}
    save()
