"""Which job a run belongs to, and which attempt it is.

An output folder is one job. Without one, a launch continues the latest job of its name and
configuration, unless it repeats work that the job has finished: that is another pass.
"""

from __future__ import annotations

import os
import re
import secrets
import time
from itertools import count
from pathlib import Path

from attrs import evolve, field, frozen

from earlyeval_adapter.ledger.store import Ledger, vacated
from earlyeval_adapter.records import RunRecord, Start, SweepRecord
from earlyeval_adapter.schema import task_key
from earlyeval_adapter.text import digest

#: A job on other machines is taken to be over when it has started no run for this long.
IDLE_SECONDS = 3600
#: Paths, times and ids, which differ between the attempts of one prompt.
_INCIDENTAL = re.compile(r"\S*/\S*|\d+:\d+|\b(?:[a-f-]*\d){3}[\da-f-]*")
#: Between the salts of a series. It keeps them apart from those that users count up.
_SALT_STEP = 1_000_003


@frozen(kw_only=True)
class Opening:
    """What a host said of its job, and where it said it."""

    #: The record of a new job, before it has an id and a salt.
    job: SweepRecord
    launch: str
    #: 0 for a host on another machine.
    process: int = field(factory=os.getpid)
    folder: str = ""
    #: The token of the folder, or of a remote shard.
    shard: str = ""
    #: The folder holds the whole job and nothing else.
    whole: bool = False
    #: The user named the job, so its key alone says which it is.
    named: bool = False

    @property
    def member(self) -> str:
        return self.shard if self.whole or (self.shard and not self.process) else self.launch

    def owns(self, run: RunRecord) -> bool:
        return not run.set_aside and run.shard == self.shard


def prompt_digest(prompt: str) -> str:
    return digest(_INCIDENTAL.sub("", prompt))[:12] if prompt else ""


def current_job(ledger: Ledger, opening: Opening) -> tuple[SweepRecord | None, bool]:
    """The job that this opening would continue, and whether it is known to be a member."""
    key = opening.job.key
    own = "id = (SELECT sweep FROM members WHERE key = ? AND member = ?)"
    if found := ledger.sweeps(own, key, opening.member):
        return found[0], True
    if opening.whole and not opening.named:
        return None, False
    found = ledger.sweeps("rowid = (SELECT max(rowid) FROM sweeps WHERE key = ?)", key)
    return next(iter(found), None), False


def find_run(ledger: Ledger, opening: Opening, name: str) -> RunRecord | None:
    """The latest run of that name."""
    job, _ = current_job(ledger, opening)
    runs = ledger.records("sweep = ? AND run = ?", job.id, name) if job else []
    return next(filter(opening.owns, reversed(runs)), None)


def start_run(ledger: Ledger, opening: Opening, start: Start, prompt: str) -> RunRecord:
    """Add a run to its job, or resume it. `prompt` is a digest. Call it in a transaction."""
    run = RunRecord(
        id=0,
        sweep="",
        run=start.run,
        task=start.task,
        attempt=0,
        shard=opening.shard,
        launch=opening.launch,
        started=time.time(),
        prompt=prompt,
        checksum=start.checksum,
    )
    job, member = current_job(ledger, opening)
    earlier = ledger.records("task = ? AND sweep = ?", task_key(run.task), job.id) if job else []
    same = next((r for r in earlier[::-1] if r.run == run.run and opening.owns(r)), None)
    resumed = same if same and (start.resume or _resumes(same, run, opening)) else None
    if not resumed and opening.member != opening.shard:
        earlier = _without_lost_try(ledger, earlier, run)
    if job is None or not (resumed or _continues(ledger, opening, run, earlier, member)):
        job, earlier = _new_job(ledger, opening, run.task), []
        _join(ledger, job, opening.member)
    elif earlier and not member:  # one that has only added new tasks may yet be another pass
        _join(ledger, job, opening.member)
    if opening.shard:
        _join(ledger, job, opening.shard)
    if job.opened < opening.job.opened:
        ledger.save_sweep(evolve(job, policy=opening.job.policy, opened=opening.job.opened))
    run = resumed or _next_attempt(evolve(run, sweep=job.id), earlier)
    return ledger.save(
        evolve(run, launch=opening.launch, process=opening.process, folder=opening.folder)
    )


def _resumes(old: RunRecord, new: RunRecord, opening: Opening) -> bool:
    """Whether a name that is used again for the same task means the same run."""
    if not old.ended:
        return True
    # A script that resumes by looking for results asks again about the runs that left none.
    return opening.member == opening.shard and old.outcome is None and old.launch != new.launch


def _without_lost_try(ledger: Ledger, earlier: list[RunRecord], new: RunRecord) -> list[RunRecord]:
    """A script tries again, under a new name, a run that was killed or lost to an outage.

    The new run must take its draw, or runs that were to finish would get a second chance of a skip.
    """
    for old in earlier:
        killed = not old.over and old.process and not _is_alive(old)
        lost = old.error and old.outcome is None and old.launch == new.launch
        if (killed or lost) and not old.set_aside and old.prompt == new.prompt:
            discarded = ledger.save(evolve(old, set_aside="discarded"))
            return [discarded if run is old else run for run in earlier]
    return earlier


def _continues(
    ledger: Ledger, opening: Opening, run: RunRecord, earlier: list[RunRecord], member: bool
) -> bool:
    """Whether a new run is part of the job that had these `earlier` attempts at its task."""
    if opening.named or not earlier:
        return True
    if run.task and run.prompt and {old.prompt for old in earlier} - {"", run.prompt}:
        return False
    counted = [old for old in earlier if not old.set_aside]
    if opening.whole:  # unless a later launch writes over the folder's results
        return not any(old.run == run.run and old.launch != run.launch for old in counted)
    others = [old for old in counted if old.launch != run.launch or old.shard != run.shard]
    if member or not others or vacated(earlier):
        return True
    latest = "sweep = ? ORDER BY revision DESC LIMIT 100"
    return any(map(_is_alive, [*others, *ledger.records(latest, earlier[0].sweep)]))


def _is_alive(run: RunRecord) -> bool:
    """Whether the launch that made this run is still going, in another process."""
    if not run.process:
        return not run.over and time.time() - run.started < IDLE_SECONDS
    if os.name != "posix":  # where any signal would end the process
        return not run.over
    try:
        os.kill(run.process, 0)
    except OSError:
        return False
    return run.process != os.getpid() or not run.over


def _new_job(ledger: Ledger, opening: Opening, task: str) -> SweepRecord:
    job, folder = opening.job, Path(opening.folder)
    id = digest([job.key, secrets.token_hex()])[:12] if ledger.sweep(job.key) else job.key
    if task and not opening.whole and task in folder.name:
        folder = folder.parent  # each task has a folder of its own
    name = job.name or folder.name or f"sweep-{id[:6]}"
    # With one salt, the same runs would be skipped every night, and a change there never show.
    [(nights,)] = ledger.query("SELECT count(*) FROM sweeps WHERE name = ?", name)
    salt = job.policy["salt"] + nights * _SALT_STEP
    if "spend" in job.policy and not job.policy["salt"]:
        salt = secrets.randbits(48)
    # For the same reason, only a job that skipped runs on a salt of its own lends it.
    if (baseline := ledger.sweep(job.baseline)) and baseline.sampled and not baseline.baseline:
        salt = baseline.salt
    return ledger.save_sweep(evolve(job, id=id, name=name, salt=salt))


def _join(ledger: Ledger, job: SweepRecord, member: str) -> None:
    ledger.query(
        "INSERT INTO members VALUES (?, ?, ?)"
        " ON CONFLICT (key, member) DO UPDATE SET sweep = excluded.sweep",
        *(job.key, member, job.id),
    )


def _next_attempt(run: RunRecord, earlier: list[RunRecord]) -> RunRecord:
    """A run takes the place of one that was set aside, if there is one."""
    places = sorted(vacated(earlier), key=lambda old: (old.run != run.run, old.attempt))
    if not places:
        taken = {old.attempt for old in earlier}
        return evolve(run, attempt=next(n for n in count(1) if n not in taken))
    old = places[0]
    run = evolve(run, attempt=old.attempt)
    if "reopened" in (old.set_aside, old.hold):
        return evolve(run, hold="reopened")
    if old.draw is None or (old.stopped and not old.skipped):
        return run  # judged on its own steps, with the same random number
    # With a new draw, the runs that crash would be less likely to finish than their records say.
    return evolve(
        old,
        id=0,
        run=run.run,
        shard=run.shard,
        started=run.started,
        ended=old.skipped,
        outcome=None,
        error=False,
        usage=run.usage,
        set_aside=None,
    )
