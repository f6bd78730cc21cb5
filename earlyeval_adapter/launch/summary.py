"""The launcher's last words."""

from __future__ import annotations

from collections import Counter
from typing import Any

from attrs import asdict

from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.launch.launcher import Launch
from earlyeval_adapter.report.sweep import read_report
from earlyeval_adapter.report.words import faults_line, launch_lines, some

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
        own = [fault for fault in monitor.home.faults() if fault.launch == monitor.launch]
        result["faults"] = len(own)
        watched = [] if launch.server else launch.watched()
        reports = [read_report(monitor.home, sweep) for sweep, _ in watched]
    except SetupError as error:  # the command's exit code must still be passed on
        return result | {"lines": [f"No summary, after {some(result['faults'], 'fault')}: {error}"]}
    for (sweep, runs), report in zip(watched, reports, strict=True):
        result["runs"] += sum(run.launch == monitor.launch for run in runs)
        result["sweeps"].append(
            {"id": sweep.id, "name": sweep.name, "counts": asdict(report.counts)}
            | {"score": report.score and asdict(report.score), "jobs": [*map(asdict, report.jobs)]}
        )
        lines += launch_lines(report, monitor.launch)
    if launch.server:
        result |= {"runs": None}
        lines.append(f"For the score, run `earlyeval report` where {launch.server} is served.")
    elif not watched:
        lines += _UNWATCHED
    # A sweep's lines count its own faults.
    shown = {sweep.id for sweep, _ in watched} | ({""} if watched else set())
    if kinds := Counter(fault.kind for fault in own if fault.sweep not in shown):
        lines.append(faults_line(kinds))
    if launch.refusal:
        lines.append(f"Some runs never started: {launch.refusal}")
    if grading:
        result["grader"] = {"graded": grading.graded, "failures": grading.failures}
        if failures := grading.failures:
            lines.append(f"Grading failed {some(len(failures), 'time')}. Last, {failures[-1]}")
    return result | {"lines": lines}
