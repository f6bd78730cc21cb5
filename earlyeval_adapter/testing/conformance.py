"""What every adapter must do, as checks to run from its own tests.

    @pytest.mark.parametrize("check", conformance.CHECKS)
    def test_conforms(check, tmp_path):
        check(play, tmp_path)

`play(task, folder)` runs the real host once, in this process, with a scripted model that takes
at least `MIN_STEPS` steps and does the same each time. It leaves the host's logs under `folder`
and returns the number of model requests. The adapter takes its settings from the environment, as
`Monitor()` and `launched()` do.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from attrs import evolve, frozen

from earlyeval_adapter.ledger.home import Fault, Home
from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.live.sweep import Watch
from earlyeval_adapter.records import Decision, RunRecord
from earlyeval_adapter.runs.read import read_sweeps
from earlyeval_adapter.schema import Run, Step
from earlyeval_adapter.testing import EAGER, SKIP_ALL, write_model

__all__ = ["CHECKS", "MIN_STEPS", "STOP_STEP", "TASK", "Play"]

Play = Callable[[str, Path], int]

TASK = "conformance"
STOP_STEP = 3
MIN_STEPS = 6


def live_and_saved_steps_agree(play: Play, folder: Path) -> None:
    """A model trained on the host's logs must see the same steps in a live run."""
    shadow = _play(play, folder, "shadow")
    saved = shadow.saved.steps
    assert len(saved) >= MIN_STEPS, f"the script must take {MIN_STEPS} steps, not {len(saved)}"
    assert len(shadow.fed) == len(saved), f"{len(shadow.fed)} steps were fed, {len(saved)} saved"
    for number, (live, read) in enumerate(zip(shadow.fed, saved, strict=True), 1):
        # Many logs leave out the usage that a live run has.
        usage = ("input_tokens", "cached_tokens", "output_tokens", "cost")
        missing: dict[str, Any] = {key: None for key in usage if getattr(read, key) is None}
        live = evolve(live, **missing)
        assert live == read, f"step {number} was fed as {live}, but is read as {read}"


def a_stop_sticks(play: Play, folder: Path) -> None:
    """No request follows a stop, and neither the ledger nor the log gives the run an outcome."""
    stopped = _play(play, folder, "failure-only")
    assert stopped.requests == STOP_STEP, f"{stopped.requests} requests for {STOP_STEP} steps"
    assert stopped.record.stopped, "the ledger has no stop"
    assert stopped.record.outcome is None, "the ledger has an outcome for a stopped run"
    assert stopped.saved.stopped, "the log has no stamp, or the reader does not apply it"
    assert stopped.saved.resolved is None, "the reader gives a stopped run an outcome"
    assert len(stopped.saved.steps) == STOP_STEP, "the log lost the steps before the stop"


def a_skip_starts_nothing(play: Play, folder: Path) -> None:
    """A run that is stopped before its start makes no request, and stays in the host's results."""
    skipped = _play(play, folder, "failure-only", SKIP_ALL)
    assert skipped.record.skipped, "the ledger has no skip"
    assert not skipped.requests, "a skipped run made requests: look at `watch.stopped` at once"
    assert skipped.saved.stopped, "the log has no stamp, or the reader does not apply it"
    assert skipped.saved.resolved is None, "the reader gives a skipped run an outcome"
    assert not skipped.saved.error, "the reader takes a skipped run for an error"


def shadow_changes_nothing(play: Play, folder: Path) -> None:
    """A flag that is not enforced is recorded, and the run is the one it would have been."""
    shadow = _play(play, folder, "shadow")
    assert shadow.record.flag, "the run was never flagged: is the task's name passed on?"
    assert shadow.record.ended, "the adapter never ended the watch"
    _assert_same_run(shadow, _play(play, folder, "off"))


def a_fault_fails_open(play: Play, folder: Path) -> None:
    """An exception in the adapter's translation is counted, and never reaches the host."""
    broken = _play(play, folder, "failure-only", broken=True)
    assert broken.faults, "the fault was not counted: translate inside `watch.guard`"
    _assert_same_run(broken, _play(play, folder, "off"))


CHECKS = (
    live_and_saved_steps_agree,
    a_stop_sticks,
    a_skip_starts_nothing,
    shadow_changes_nothing,
    a_fault_fails_open,
)


@frozen
class _Played:
    requests: int
    fed: list[Step]
    saved: Run
    records: list[RunRecord]
    faults: list[Fault]

    @property
    def record(self) -> RunRecord:
        assert len(self.records) == 1, f"the ledger has {len(self.records)} records of one run"
        return self.records[0]


def _assert_same_run(watched: _Played, alone: _Played) -> None:
    # Results are left out: they may hold times and paths.
    def conduct(played: _Played) -> object:
        run = played.saved
        return played.requests, run.stopped, run.resolved, [step.calls for step in run.steps]

    assert conduct(watched) == conduct(alone), "the run differs from one that nothing watched"


def _play(
    play: Play, folder: Path, policy: str, more: Sequence[str] = (), *, broken: bool = False
) -> _Played:
    folder = folder / policy
    home, logs, model = Home(folder / "home"), folder / "logs", folder / "model"
    logs.mkdir(parents=True)
    write_model(model, easy=["another-task"], hard=[TASK])
    settings = [*EAGER, f"min_step={STOP_STEP}", *(["enforce=0"] if policy == "shadow" else more)]
    environment = {
        "EARLYEVAL_HOME": str(home.path),
        "EARLYEVAL_MODEL": str(model),
        "EARLYEVAL_POLICY": policy,
        "EARLYEVAL_SET": "" if policy == "off" else " ".join(settings),
        "EARLYEVAL_STRICT": "0" if broken else "1",
    }
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment))
        stack.callback(launched.cache_clear)
        launched.cache_clear()
        fed = stack.enter_context(_recording())
        if broken:
            fault = RuntimeError("a fault planted by the conformance kit")
            stack.enter_context(patch.object(Step, "__init__", side_effect=fault))
        requests = play(TASK, logs)

    saved = [run for sweep in read_sweeps([logs], lambda run: run) for _, run in sweep.runs]
    assert len(saved) == 1, f"{len(saved)} runs were read from the logs of one"
    ledger = Ledger(home)
    records = [record for sweep in ledger.sweeps() for record in ledger.runs(sweep.id)]
    ledger.close()
    return _Played(requests, fed, saved[0], records, home.faults())


@contextmanager
def _recording() -> Iterator[list[Step]]:
    fed: list[Step] = []
    feed = Watch.feed

    def record(watch: Watch, step: Step, *, last: bool = False) -> Decision:
        fed.append(step)
        return feed(watch, step, last=last)

    with patch.object(Watch, "feed", record):
        yield fed
