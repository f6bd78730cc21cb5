"""What a user waits for: whole commands, each in a new process, by the clock on the wall."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shutil import copyfile

import psutil
from attrs import frozen

from benchmarks import straightforward
from benchmarks.speed_live import read_runs

#: The straightforward way joins every prefix's text again, and is slow on all eleven sweeps.
SUBSET = ("lemoncrow-claude-code_claude-opus-4-8", "vanillux2_tmax-27b")
_ONE_SWEEP = "mini-swe-agent_deepseek-v4-flash"
_MODEL = "--model", "terminal-bench-2"
_FIT_BASELINE = """
import pathlib, sys
from benchmarks import speed_live, straightforward
straightforward.fit(speed_live.read_runs(pathlib.Path(sys.argv[1])))
"""


@frozen(order=True)
class Cost:
    seconds: float
    #: Of the process and its workers together.
    cpu_seconds: float
    #: The most that they held at once.
    gigabytes: float

    def __str__(self) -> str:
        if self.seconds < 2:
            return f"{self.seconds:.2f} s"
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.0f} s of CPU), {self.gigabytes:.2f} GB"


@frozen
class Commands:
    corpus: Path
    scratch: Path

    def python(self, *arguments: object, repeats: int = 1) -> Cost:
        """The median of the repeats."""
        # An installed package has its bytecode, whatever this shell says about writing any.
        env = os.environ | {"EARLYEVAL_HOME": str(self.scratch), "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, *map(str, arguments)]
        return sorted(_cost(command, env) for _ in range(repeats))[repeats // 2]

    def earlyeval(self, *arguments: object, repeats: int = 1) -> Cost:
        return self.python("-m", "earlyeval_adapter", *arguments, repeats=repeats)

    def train(self, *arguments: object, repeats: int = 1) -> Cost:
        model = self.scratch / "model"
        return self.earlyeval("train", *arguments, *self._outcomes, "-o", model, repeats=repeats)

    def replay(self, *arguments: object) -> Cost:
        return self.earlyeval("replay", *arguments, *self._outcomes)

    def baseline(self) -> tuple[straightforward.Model, float]:
        """Trained on the subset from raw logs, and the CPU seconds, which no load inflates."""
        start = time.thread_time()
        model = straightforward.fit(read_runs(*(self._logs / name for name in SUBSET)))
        return model, time.thread_time() - start

    def table(self, baseline: float) -> Iterator[list[object]]:
        yield ["Work", "Measured"]
        yield ["`earlyeval --help`", self.earlyeval("--help", repeats=5)]
        imported = self.python("-c", "import earlyeval_adapter", repeats=5)
        yield ["`import earlyeval_adapter`", imported]
        launched = self.earlyeval("run", *_MODEL, "--", sys.executable, "-c", "", repeats=5)
        yield ["`earlyeval run` of an empty program", launched]
        load = "from earlyeval_adapter import Monitor; Monitor('terminal-bench-2').sweep()"
        yield ["a host's process loads the model", self.python("-c", load, repeats=5)]

        results = self.corpus / "results" / "terminal-bench-2.csv"
        for policy in ("sampled", "dual"):
            cost = self.earlyeval("replay", results, "--policy", policy, "--json")
            yield [f"`replay --policy {policy}`, a table of 54 agents, each left out", cost]
        one = self.earlyeval("replay", self._logs / _ONE_SWEEP, *_MODEL)
        yield ["`replay --model`, a sweep of 445 runs", one]
        yield ["`replay`, leaving each of 11 sweeps out", self.replay(self._logs)]
        yield ["`replay --json`, the same", self.replay(self._logs, "--json")]

        subset = [self._logs / name for name in SUBSET]
        yield ["training on two sweeps, the straightforward way", f"{baseline:.1f} s of CPU"]
        for recipe in ("default", "paper"):
            cost = self.train(*subset, "--recipe", recipe, repeats=3)
            ratio = f"{cost}; {baseline / cost.seconds:.1f} times as fast"
            yield [f"`train --recipe {recipe}`, the same two", ratio]
        yield ["`train`, all 11 sweeps", self.train(self._logs)]
        yield ["`train --jobs 1`", self.train(self._logs, "--jobs", 1)]
        converted = self.scratch / "runs.jsonl"
        yield ["`convert`", self.earlyeval("convert", self._logs, "-o", converted)]
        yield ["`train` from that one file", self.train(converted)]

    def training_table(self) -> Iterator[list[object]]:
        yield ["Training on all 11 sweeps", "Measured", "Times as fast"]
        baseline = self.python("-c", _FIT_BASELINE, self._logs)
        yield ["the straightforward way", baseline, ""]
        for recipe in ("default", "paper"):
            cost = self.train(self._logs, "--recipe", recipe, "--jobs", 1)
            ratio = f"{baseline.seconds / cost.seconds:.0f}"
            yield [f"`train --recipe {recipe} --jobs 1`", cost, ratio]

    def tenfold_table(self) -> Iterator[list[object]]:
        shapes = {
            "the corpus": [("", "")],
            "each run ten times": [("", f"-{copy}") for copy in range(10)],
            "each sweep ten times": [(f"-{copy}", f"-{copy}") for copy in range(10)],
        }
        yield ["Input", "`train`", "`replay`, with sweeps left out"]
        for shape, endings in shapes.items():
            logs = self.scratch / shape
            for trial in (result.parent for result in self._logs.glob("*/*/result.json")):
                for sweep, run in endings:
                    _copy(trial, logs / (trial.parent.name + sweep) / (trial.name + run))
            yield [shape, self.train(logs), self.replay(logs)]

    @property
    def _logs(self) -> Path:
        return self.corpus / "terminal-bench"

    @property
    def _outcomes(self) -> tuple[object, ...]:
        return "--outcomes", self.corpus / "outcomes" / "terminal-bench-2.csv"


def _copy(trial: Path, to: Path) -> None:
    """Under a new name, or it would be taken for a duplicate and dropped."""
    log = Path("agent", "trajectory.json")
    (to / log).parent.mkdir(parents=True)
    try:
        (to / log).hardlink_to(trial / log)
    except OSError:  # another file system
        copyfile(trial / log, to / log)
    result = json.loads((trial / "result.json").read_bytes()) | {"trial_name": to.name}
    (to / "result.json").write_text(json.dumps(result))


def _cost(command: list[str], env: dict[str, str]) -> Cost:
    start, cpu, peak = time.perf_counter(), _children_cpu(), 0
    with subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        while True:
            try:
                _, said = process.communicate(timeout=0.2)
                break
            except subprocess.TimeoutExpired:
                with suppress(psutil.NoSuchProcess):
                    parent = psutil.Process(process.pid)
                    family = [parent, *parent.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in family))
    if process.returncode:
        raise RuntimeError(f"{command} failed: {said}")
    return Cost(time.perf_counter() - start, _children_cpu() - cpu, peak / 1e9)


def _children_cpu() -> float:
    return os.times().children_user + os.times().children_system
