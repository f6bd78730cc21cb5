"""What is known of a job and its runs. The ledger stores these, and replay makes them in memory."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from attrs import field, frozen

from earlyeval_adapter.usage import Usage

Verdict = Literal["success", "failure"]
VERDICTS: tuple[Verdict, ...] = ("success", "failure")
#: Why a run must finish, whatever is predicted.
Hold = Literal["warmup", "unknown-task", "no-steps", "reopened", "breaker", "disabled"]
#: "changed" is a known task under a checksum that history has not seen.
TaskStatus = Literal["known", "unseen", "changed"]

_ACTIONS = {
    "stop": "stopped",
    "audit": "left to finish as an audit",
    "warmup": "left to finish: the job is still warming up",
    "unknown-task": "left to finish: this task has no history",
    "no-steps": "left to finish: its steps cannot be seen",
    "reopened": "left to finish: this run was reopened",
    "breaker": "left to finish: too many audits were wrong",
    "disabled": "left to finish: stopping is disabled",
}


@frozen(kw_only=True)
class Draw:
    """The one decision on a run. Both chances are fixed before it is drawn."""

    #: Steps completed. A stop at 0 is a skip.
    step: int
    #: The predicted chance of a pass.
    chance: float
    finish_chance: float
    #: It was left to finish.
    finished: bool
    #: The head that flagged the run. None under a policy that samples every run.
    head: Verdict | None = None
    hold: Hold | None = None
    #: Steps that a stop was expected to save.
    remaining: float = 0.0
    #: The run's usage up to here.
    usage: Usage = field(factory=Usage)
    #: Features that pushed towards the verdict, in log-odds.
    drivers: dict[str, float] = field(factory=dict)

    @property
    def verdict(self) -> Verdict:
        return self.head or ("success" if self.chance >= 0.5 else "failure")

    @property
    def risk(self) -> float:
        """The chance that the verdict is wrong."""
        return 1 - self.chance if self.verdict == "success" else self.chance

    @property
    def action(self) -> Literal["stop", "audit"] | Hold:
        return self.hold or ("audit" if self.finished else "stop")

    @property
    def reason(self) -> str:
        when = f"after step {self.step}" if self.step else "before the start"
        fate = "skipped" if not (self.finished or self.step) else _ACTIONS[self.action]
        if self.head:
            risk = f"with a {self.risk:.1%} risk of being wrong"
            return f"{self.head} predicted {when}, {risk}; {fate}"
        chances = f"a {self.chance:.0%} chance of passing and {self.finish_chance:.0%} of finishing"
        return f"drawn {when}, with {chances}; {fate.removesuffix(' as an audit')}"


@frozen(kw_only=True)
class RunRecord:
    #: Start order in the ledger.
    id: int
    sweep: str
    #: The host's name for the run.
    run: str
    task: str
    #: Start order among this job's runs of the task, from 1.
    attempt: int
    #: The token of its output folder or shard, and where that folder was. Empty if there is none.
    shard: str = ""
    folder: str = ""
    #: The launch and the process that started or last resumed it. The process is 0 if remote.
    launch: str = ""
    process: int = 0
    #: Unix time.
    started: float = 0.0
    #: The ids of the policy, of its rule for flagging (`Policy.rule`), and of the model.
    policy: str = ""
    rule: str = ""
    model: str = ""
    #: Digests of the task's prompt and of its definition, where the host gives them.
    prompt: str = ""
    checksum: str | None = None
    task_status: TaskStatus = "known"
    #: As forecast at its start: its chance of passing, and its cost relative to a typical run's.
    chance: float | None = None
    expected_cost: float = 1.0
    #: "warmup" is lifted if warm-up ends before the run is flagged.
    hold: Hold | None = None
    draw: Draw | None = None
    #: The host is done with it. A stop is recorded before that.
    ended: bool = False
    #: The verifier's result. Never set on a stopped run.
    outcome: bool | None = None
    #: It was lost to infrastructure, and teaches the model nothing. Its `outcome` is False if the
    #: host counts it as a failure, and None if the host leaves it out of the score.
    error: bool = False
    #: The error was the grader's, so a later grading can end it.
    grader_error: bool = False
    #: Unix time at which a grader's report, a table or logs last gave its outcome.
    labelled: float = 0.0
    #: The host's mark on a stopped run's half-done work. Only reports look at it.
    partial: bool | None = None
    usage: Usage = field(factory=Usage)
    empty_steps: int = 0
    #: The success and failure scores after each step. Kept for flagged runs only.
    scores: tuple[tuple[float, float], ...] = ()
    #: The run no longer counts, and another takes its attempt.
    set_aside: Literal["discarded", "reopened"] | None = None

    @property
    def stopped(self) -> bool:
        """Skipped, or stopped in mid-run."""
        return self.draw is not None and not self.draw.finished

    @property
    def skipped(self) -> bool:
        return self.draw is not None and not self.draw.finished and self.draw.step == 0

    @property
    def over(self) -> bool:
        return self.ended or self.stopped

    @property
    def flag(self) -> Draw | None:
        """Its draw, if a head flagged it."""
        return self.draw if self.draw and self.draw.head else None

    @property
    def evidence(self) -> bool | None:
        """Its outcome, if that says something of the agent."""
        return None if self.error else self.outcome

    @property
    def awaited(self) -> bool:
        """It stands in for a stopped run that was reopened, and has yet to end."""
        return self.hold == "reopened" and not self.ended

    @property
    def wrong(self) -> bool:
        """It was flagged, finished, and proved the verdict wrong."""
        flag, passed = self.flag, self.evidence
        return flag is not None and passed is not None and passed != (flag.verdict == "success")


@frozen(kw_only=True)
class SweepRecord:
    """One job: one agent's pass over a benchmark, with a score of its own."""

    id: str
    #: Jobs of one name are a series.
    name: str
    #: A digest of name, host and configuration. Only a launch with the same key can continue it.
    key: str = ""
    #: The name of the adapter that watched it.
    host: str = ""
    #: The agent and its model, for reports.
    agent: str = ""
    benchmark: str = ""
    #: The policy's values, as of the latest launch.
    policy: dict[str, Any] = field(factory=dict)
    #: The model's id, and its file or bundled name. Empty if there is only the ledger's history.
    model: str = ""
    model_source: str = ""
    #: The earlier jobs whose outcomes were added to the model, the latest first.
    learned_from: tuple[str, ...] = ()
    #: The job that this one is run against, and whose salt it may share.
    baseline: str = ""
    #: Seeds its draws.
    salt: int = 0
    #: How many runs the host planned, if it said.
    planned: int = 0
    #: Unix time of the latest launch.
    opened: float = 0.0
    #: The latest launch that opened its folder again, even with nothing left to run.
    resumed_by: str = ""
    #: Why the breaker tripped.
    tripped: str = ""

    @property
    def sampled(self) -> bool:
        return bool(self.policy.get("spend") and self.policy["enforce"])


@frozen(kw_only=True)
class Decision:
    """What a live run is told."""

    #: End the run now, or do not start it. Once true, it stays true.
    stop: bool = False
    #: Steps completed.
    step: int = 0
    #: Set once the run is flagged or stopped.
    verdict: Verdict | None = None
    #: The scores so far. None if the run is not being scored.
    success: float | None = None
    failure: float | None = None
    policy: str = ""
    model: str = ""
    reason: str = "not being scored"


class Stamp(TypedDict):
    """Our record for the host's own log, so that no reader takes a stop for a failure."""

    format: int
    sweep: str
    run: str
    task: str
    stopped: bool
    verdict: Verdict | None
    step: int | None
    chance: float | None
    finish_chance: float
    policy: str
    model: str
    reason: str


def stamp_of(run: RunRecord, decision: Decision) -> Stamp:
    return Stamp(
        format=1,
        sweep=run.sweep,
        run=run.run,
        task=run.task,
        stopped=decision.stop,
        verdict=decision.verdict,
        step=run.draw.step if run.draw else None,
        chance=run.draw.chance if run.draw else run.chance,
        finish_chance=run.draw.finish_chance if run.draw else 1.0,
        policy=decision.policy,
        model=decision.model,
        reason=decision.reason,
    )


@frozen(kw_only=True)
class Start:
    """What a host says as a run starts. `Sweep.watch` explains the fields."""

    task: str
    run: str
    prompt: str = ""
    checksum: str | None = None
    steps: bool = True
    resume: bool = False
    #: False for a run that is already under way, so that it is too late to skip it.
    judge: bool = True

    def unrecorded(self) -> RunRecord:
        """Stands in for the run's record while no ledger has one."""
        return RunRecord(id=0, sweep="", run=self.run, task=self.task, attempt=0)


@frozen(kw_only=True)
class End:
    """What a host says as a run ends. `Watch.end` explains the fields."""

    completed: bool = False
    error: bool = False
    cost: float | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
