"""The end of a launch: each job's score, in the last lines and in a file beside the host's own."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress

from attrs import Factory, define

from earlyeval_adapter.errors import EarlyEvalError, SetupError
from earlyeval_adapter.ledger.changes import open_ledger
from earlyeval_adapter.ledger.marker import folders_of, token_of
from earlyeval_adapter.live.monitor import Monitor
from earlyeval_adapter.report.sweep import Report, read_report
from earlyeval_adapter.report.text import closing_lines, faults_line, report_json
from earlyeval_adapter.runs.files import replacing
from earlyeval_adapter.text import plain, plural

SCORE_FILE = "earlyeval-score.json"


@define
class Summary:
    lines: list[str] = Factory(list)
    reports: list[Report] = Factory(list)
    faults: int = 0


def close(monitor: Monitor) -> Summary:
    """It never raises, so that the command's exit code is passed on."""
    summary = Summary()
    try:
        own = [fault for fault in monitor.home.faults() if fault.launch == monitor.launch]
        summary.faults = len(own)
        with open_ledger(monitor.home) as ledger:
            summary.reports = [read_report(ledger, job) for job in monitor.jobs()]
    except SetupError as error:
        summary.lines = [plain(f"No summary, after {plural(summary.faults, 'fault')}: {error}")]
        return summary
    for report in summary.reports:
        summary.lines += map(plain, closing_lines(report))
        write_score(report)
    if own and not summary.reports:  # else they are among a job's lines
        summary.lines.append(plain(faults_line(Counter(fault.kind for fault in own))))
    return summary


def write_score(report: Report) -> None:
    """Into the job's folder, if it has just one and that is still the job's."""
    folders = folders_of(report.records)
    if len(folders) != 1:
        return
    [(shard, folder)] = folders.items()
    with suppress(OSError, EarlyEvalError):  # the ledger has the score all the same
        if token_of(folder) == shard:
            with replacing(folder / SCORE_FILE) as file:
                file.write(json.dumps(report_json(report), indent=2).encode())
