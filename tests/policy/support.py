"""A job that is played by hand, under a model that says what the test tells it to."""

import numpy as np
from attrs import evolve

from earlyeval_adapter import load_policy
from earlyeval_adapter.policy.judge import Judge
from earlyeval_adapter.policy.state import SweepState
from earlyeval_adapter.protocols import Forecast, Population, Scores
from earlyeval_adapter.records import RunRecord

#: Success and failure scores that leave no doubt.
FAILS, PASSES = (0.0, 1.0), (1.0, 0.0)


class Scripted:
    """A predictor whose readings are its scores. It is its own belief."""

    def __init__(self, chance=0.5, remaining=10.0, untried=False):
        self.chance, self.remaining, self.untried = chance, remaining, untried
        self.beliefs = self.lessons = 0

    def belief(self):
        self.beliefs += 1
        self.known = {}
        return self

    def observe(self, run):
        self.lessons += 1
        self.known[run.id] = run.outcome

    def forecast(self, task):
        return Forecast(self.chance, untried=self.untried)

    def population(self, step, tasks=()):
        ones = np.ones(len(tasks) or 4)
        return Population(ones / 2, ones, ones)

    def scores(self, forecast, readings, before):
        return Scores(readings[:, 0], readings[:, 1], np.full(len(readings), self.remaining))


class Job:
    def __init__(self, *settings, policy="dual", planned=0, salt=0, line=1.0, **model):
        self.model, self.line, self.started = Scripted(**model), line, 0
        loaded = load_policy(policy, ["warmup=0", "min_step=1", *settings])
        self.state = SweepState(loaded, self.model, salt, ["task"] * planned)

    def start(self, task="task", *, steps=True, **fields):
        self.started += 1
        number = self.started
        run = RunRecord(id=number, sweep="s", run=str(number), task=task, attempt=number, **fields)
        self.state.update(run)
        judge = Judge(self.state, task, self.line)
        self.state.update(run := judge.start(run, steps=steps))
        return run, judge

    def advance(self, run, judge, scores, *, blank=0):
        """Reads these steps at once, and decides at those that are due."""
        step = len(judge.scores)
        judge.read(np.array(scores, float).reshape(-1, 2), blank=blank)
        while (step := judge.due(run, step)) and step <= len(judge.scores):
            self.state.update(run := judge.decide(run, step))
        return run

    def run(self, *scores, blank=0, **fields):
        return self.advance(*self.start(**fields), scores, blank=blank)

    def end(self, run, outcome, **fields):
        run = evolve(run, ended=True, outcome=None if run.stopped else outcome, **fields)
        self.state.update(run)
        return run
