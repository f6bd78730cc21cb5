"""Stands in for Toolathlon's scheduler, with the two functions that we wrap. One task at a time."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import utils.api_model.model_provider  # noqa: F401


def filter_tasks_with_existing_results(task_dirs, dumps):
    def is_over(path):
        return path.exists() and json.loads(path.read_text())["running"] not in ("fail", None)

    return [task for task in task_dirs if not is_over(Path(dumps, task, "status.json"))]


async def run_command_async(command, log_file):
    Path(log_file).parent.mkdir(parents=True, exist_ok=True)
    with Path(log_file).open("a") as log:
        print(f"[now] Command: {command}", file=log, flush=True)
        task = await asyncio.create_subprocess_shell(
            command, stdout=log, stderr=log, start_new_session=True
        )
        print(f"[now] Process ended with code: {await task.wait()}", file=log)


async def main(given):
    tasks = [f"finalpool/{task}" for task in Path(given["--task_list"]).read_text().split()]
    dumps, script = given["--dump_path"], f"scripts/run_single_{given['--runner']}.sh"
    for task in filter_tasks_with_existing_results(tasks, dumps):
        shutil.rmtree(Path(dumps, task), ignore_errors=True)
        command = f"bash {script} {task} tag {dumps} {given['--model_short_name']} unified 100"
        await run_command_async(f"{command} config.json image", f"{dumps}/{task}/run.log")


asyncio.run(main(dict(word.split("=") for word in sys.argv[1:])))
