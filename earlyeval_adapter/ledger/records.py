"""The ledger's records. Replay makes the same ones in memory."""

from __future__ import annotations

from typing import Any

from attrs import field, frozen

from earlyeval_adapter.usage import Usage

_ACTIONS = {
    "stop": "stopped",
    "audit": "left to finish as an audit",
    "warmup": "left to finish: the sweep is still warming up",
    "unknown-task": "left to finish: the model does not know this task",
    "reopened": "left to finish: this run was reopened",
    "breaker": "left to finish: the breaker has tripped",
    "disabled": "left to finish: stopping is disabled",
}


@frozen(kw_only=True)
class Flag:
    """The policy's first crossing in a run, and what came of it."""

    step: int
    verdict: str
    risk: float
    #: Steps that the model expected a stop to save.
    remaining: float
    #: "stop", or why the run went on.
    action: str
    #: The chance that it had of being left to finish.
    finish_chance: float
    #: The run's usage up to the flag.
    usage: Usage = field(factory=Usage)
    #: Features that pushed towards the verdict, in log-odds.
    drivers: dict[str, float] = field(factory=dict)

    @property
    def reason(self) -> str:
        return (
            f"{self.verdict} predicted after step {self.step}, "
            f"with a {self.risk:.1%} risk of being wrong; {_ACTIONS[self.action]}"
        )


@frozen(kw_only=True)
class RunRecord:
    #: Start order in the ledger.
    id: int
    sweep: str
    #: The host's name for the run, unique within `job`.
    run: str
    task: str
    #: Start order among this sweep's runs of the task, from 1.
    attempt: int
    #: The token of the job's folder, and where that folder was. Both empty if there is none.
    job: str = ""
    folder: str = ""
    #: The `earlyeval run` that started or last resumed it.
    launch: str = ""
    #: Unix time.
    started: float = 0.0
    policy: str = ""
    model: str = ""
    #: "known", "unseen", or "changed" for a checksum that the model has not seen.
    task_status: str = "known"
    #: Why no flag may stop it: "warmup", "unknown-task" or "reopened". The first is lifted if
    #: warm-up ends before the run is flagged.
    hold: str = ""
    ended: bool = False
    flag: Flag | None = None
    #: The verifier's result. Never set on a stopped run.
    outcome: bool | None = None
    #: The host's mark on a stopped run's half-done work. Only reports look at it.
    partial: bool | None = None
    usage: Usage = field(factory=Usage)
    empty_steps: int = 0
    #: The success and failure scores after each step. Kept for flagged runs only.
    scores: tuple[tuple[float, float], ...] = ()
    #: "discarded" or "reopened": the run no longer counts, and another takes its attempt.
    set_aside: str = ""

    @property
    def stopped(self) -> bool:
        return self.flag is not None and self.flag.action == "stop"

    @property
    def awaited(self) -> bool:
        """It stands in for a stopped run that was reopened, and has yet to end."""
        return self.hold == "reopened" and not self.ended

    @property
    def wrong(self) -> bool:
        """It was flagged, finished, and proved the verdict wrong."""
        if self.flag is None or self.outcome is None:
            return False
        return self.outcome != (self.flag.verdict == "success")


@frozen(kw_only=True)
class SweepRecord:
    id: str
    name: str
    #: The name of the adapter that watched it.
    host: str = ""
    #: The agent and its model, for reports.
    agent: str = ""
    #: The policy's values and the model's id, as of the latest start.
    policy: dict[str, Any] = field(factory=dict)
    model: str = ""
    #: Unix time of the latest start.
    opened: float = 0.0
    #: Why the breaker tripped.
    tripped: str = ""
