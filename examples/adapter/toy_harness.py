"""Stands for someone else's harness, so it knows nothing of early stopping."""

import json
from pathlib import Path


class Episode:
    """A scripted agent that guesses 1, 2, 3... until it finds the number."""

    def __init__(self, task, folder, number=8):
        self.task = task
        self.folder = Path(folder)
        self.number = number
        self.done = False
        self.log = {"task": task, "turns": []}

    def turn(self):
        guess = len(self.log["turns"]) + 1
        self.done = guess == self.number
        self.log["turns"].append({"guess": guess, "answer": "right" if self.done else "too low"})

    def save(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{self.task}.toy.json").write_text(json.dumps(self.log))

    def run(self):
        while not self.done:
            self.turn()
        self.log["passed"] = self.log["turns"][-1]["answer"] == "right"
        self.save()
        return self.log
