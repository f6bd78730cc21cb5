"""A small harness to launch. Like OpenHands/benchmarks, it writes rows and grades nothing."""

import json
from pathlib import Path


class Agent:
    def __init__(self, task, folder, prompt):
        self.task, self.folder, self.prompt = task, folder, prompt

    def step(self, number):
        """False ends the run."""
        return True

    def run(self):
        return next((number for number in range(1, 7) if not self.step(number)), 6)


def sweep(folder, tasks, prompt="fix it"):
    """Run the tasks that have no row yet."""
    output = Path(folder, "output.jsonl")
    output.parent.mkdir(exist_ok=True)
    done = {row["instance_id"] for row in rows(folder)}
    for task in tasks:
        if task not in done:
            steps = Agent(task, folder, prompt).run()
            with output.open("a") as file:
                file.write(json.dumps({"instance_id": task, "steps": steps}) + "\n")


def rows(folder):
    output = Path(folder, "output.jsonl")
    return list(map(json.loads, output.read_text().splitlines())) if output.exists() else []
