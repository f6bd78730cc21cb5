"""The ledger as history: which earlier jobs a job learns from, and the model that results."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence

from attrs import evolve

from earlyeval_adapter.ledger.store import Ledger
from earlyeval_adapter.models.file import Model, blank_model, bundled_for, load_model
from earlyeval_adapter.protocols import PastJob
from earlyeval_adapter.records import RunRecord, SweepRecord
from earlyeval_adapter.schema import Run, task_key

#: The most jobs to learn from, of a job's own series and of others. They bound the time to open it.
_OWN_JOBS, _OTHER_JOBS = 8, 16
#: The most planned tasks to look for in the ledger.
_PROBES = 20
#: Parsing only these is several times quicker than loading whole records.
_GRADED = """
    SELECT json_extract(record, '$.task', '$.outcome', '$.checksum', '$.chance',
        '$.draw.finish_chance', '$.usage.cost', '$.usage.seconds', '$.usage.input_tokens',
        '$.usage.output_tokens', '$.usage.steps')
    FROM runs WHERE sweep = ? AND json_extract(record, '$.outcome') IS NOT NULL
    AND json_extract(record, '$.error', '$.set_aside') = '[null,null]' ORDER BY id"""


def with_history(
    ledger: Ledger, sweep: SweepRecord, run: RunRecord, planned: Sequence[str]
) -> SweepRecord:
    """The job with any bundled model and earlier jobs that know this run's task, or the planned."""
    if not sweep.model_source and (name := bundled_for(sweep.benchmark, [run.task, *planned])):
        sweep = evolve(sweep, model_source=name, learned_from=())
    if sweep.learned_from:
        return sweep
    tasks = {task_key(task) for task in (run.task, *planned[:_PROBES])}
    earlier = ledger.sweeps(
        "rowid < (SELECT rowid FROM sweeps WHERE id = ?) AND (name = ? OR id IN"
        f" (SELECT sweep FROM runs WHERE task IN ({', '.join('?' * len(tasks))})))",
        *(sweep.id, sweep.name, *tasks),
    )
    room, chosen = {True: _OWN_JOBS, False: _OTHER_JOBS}, []
    for past in reversed(earlier):
        own = _same_series(past, sweep)
        # Which of its runs finished would give away this job's draws, and so bias the score.
        same_draws = past.sampled and past.salt == sweep.salt
        if room[own] and not same_draws and _same_benchmark(ledger, past, sweep, run):
            room[own] -= 1
            chosen.append(past.id)
    return evolve(sweep, learned_from=tuple(chosen))


def model_of(ledger: Ledger, sweep: SweepRecord) -> Model:
    """The model that judges this job."""
    base = load_model(sweep.model_source) if sweep.model_source else blank_model()
    earlier = filter(None, map(ledger.sweep, sweep.learned_from))
    return base.with_jobs(past_jobs(ledger, earlier, sweep))


def past_jobs(
    ledger: Ledger, sweeps: Iterable[SweepRecord], now: SweepRecord | None = None
) -> list[PastJob]:
    """Those of these jobs that have outcomes. `now` is the job that is to learn from them."""
    return [
        PastJob(f"{past.name} ({past.id})", bool(now and _same_series(past, now)), runs)
        for past in sweeps
        if (runs := [_run(row[0]) for row in ledger.query(_GRADED, past.id)])
    ]


def _run(row: str) -> Run:
    task, outcome, checksum, chance, finish, cost, seconds, sent, written, steps = json.loads(row)
    return Run(
        task=task,
        run="",
        resolved=outcome,
        checksum=checksum,
        chance=chance,
        finish_chance=finish or 1.0,
        cost=cost,
        seconds=seconds,
        input_tokens=sent,
        output_tokens=written,
        step_count=steps,
    )


def _same_series(past: SweepRecord, sweep: SweepRecord) -> bool:
    """Hosts name most jobs by their time, so an agent's label links them too."""
    return past.name == sweep.name or (past.agent == sweep.agent != "")


def _same_benchmark(ledger: Ledger, past: SweepRecord, sweep: SweepRecord, run: RunRecord) -> bool:
    """Two benchmarks can use the same ids for different tasks."""
    if past.model_source == sweep.model_source != "":
        return True
    names = {re.sub(r"[\W_]", "", job.benchmark.lower()) for job in (past, sweep)}
    if names != {""}:
        return len(names) == 1
    if past.name == sweep.name:
        return True
    # With no names to go by, the task must be the same. A bare number does not show that.
    return any(
        old.prompt == run.prompt != "" or (old.checksum == run.checksum and not run.task.isdigit())
        for old in ledger.records("task = ? AND sweep = ?", task_key(run.task), past.id)
    )
