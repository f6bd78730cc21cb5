"""The launcher's last words."""

from __future__ import annotations

from collections import Counter
from typing import Any

from attrs import asdict

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.launch.launcher import Launch
from earlyeval_adapter.report.sweep import summarise
from earlyeval_adapter.report.words import closing_lines, some

_UNWATCHED = (
    "NO RUN WAS WATCHED, so nothing was stopped or recorded.",
    "The command started no run of a supported host, or started it out of reach: in a container, "
    "on another machine, under `python -I` or `-E`, or with PYTHONPATH replaced.",
)


def summary(launch: Launch) -> dict[str, Any]:
    """What came of a launch. "lines" says it in words, which are not yet safe to print."""
    monitor, grading = launch.monitor, launch.grading
    lines: list[str] = []
    result: dict[str, Any] = {"launch": monitor.launch, "runs": 0, "faults": 0, "sweeps": []}
    if not monitor.watching:
        return result | {"lines": lines}
    try:
        faults = monitor.home.faults()
        own = [fault for fault in faults if fault.launch == monitor.launch]
        result["faults"] = len(own)
        watched = [] if launch.server else launch.watched()
    except SetupError as error:  # the command's exit code must still be passed on
        return result | {"lines": [f"No summary, after {some(result['faults'], 'fault')}: {error}"]}
    for sweep, runs in watched:
        report = summarise(sweep, runs, faults)
        result["runs"] += sum(run.launch == monitor.launch for run in runs)
        result["sweeps"].append(
            {"id": sweep.id, "name": sweep.name, "counts": asdict(report.counts)}
            | {"score": report.score and asdict(report.score)}
        )
        lines.append(f"Sweep {sweep.name} ({sweep.id}), under policy {monitor.policy.name}:")
        lines += (f"  {line}" for line in closing_lines(report))
    if launch.server:
        result |= {"runs": None}
        lines.append(f"For the score, run `earlyeval report` where {launch.server} is served.")
    elif not watched:
        lines += _UNWATCHED
    # A sweep's lines count its own faults.
    shown = {sweep.id for sweep, _ in watched} | ({""} if watched else set())
    if kinds := Counter(f"{f.where}: {f.error}" for f in own if f.sweep not in shown):
        listed = "; ".join(f"{kind} ({number})" for kind, number in kinds.items())
        lines.append(f"{some(kinds.total(), 'fault')} of ours (the runs went on): {listed}.")
    if launch.refusal:
        lines.append(f"Some runs never started: {launch.refusal}")
    if grading:
        result["grader"] = {"graded": grading.graded, "failures": grading.failures}
        if failures := grading.failures:
            lines.append(f"Grading failed {some(len(failures), 'time')}. Last, {failures[-1]}")
    return result | {"lines": lines}
