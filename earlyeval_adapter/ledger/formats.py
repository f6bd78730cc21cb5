"""The ledger's tables, and the migration from each earlier format."""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict
from typing import Any

from earlyeval_adapter.policy.policy import Policy
from earlyeval_adapter.schema import task_key
from earlyeval_adapter.text import digest

FORMAT = 2

_Row = dict[str, Any]
_TABLES = (
    """CREATE TABLE sweeps (
        id TEXT NOT NULL UNIQUE, key TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL)""",
    # Each write takes the next revision, so a process reads only what changed since it last looked.
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY, revision INTEGER NOT NULL UNIQUE, sweep TEXT NOT NULL,
        run TEXT NOT NULL, task TEXT NOT NULL, record TEXT NOT NULL)""",
    # The job that each folder, shard or launch is known to belong to.
    "CREATE TABLE members (key TEXT, member TEXT, sweep TEXT NOT NULL, PRIMARY KEY (key, member))",
    # The pending changes that were made, so that none is made twice.
    "CREATE TABLE applied (name TEXT PRIMARY KEY)",
    "CREATE INDEX keys ON sweeps (key)",
    "CREATE INDEX changes ON runs (sweep, revision)",
    "CREATE INDEX attempts ON runs (task, sweep)",
    "CREATE INDEX names ON runs (sweep, run)",
    f"PRAGMA user_version = {FORMAT}",
)


def version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def upgrade(db: sqlite3.Connection) -> None:
    """Make the tables, or migrate those of format 1. It all happens, or none of it does."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        if (found := version(db)) >= FORMAT:  # another process came first
            return
        old: dict[str, list[_Row]] = {"sweeps": [], "runs": []}
        for table in old if found else ():
            old[table] = [json.loads(row[0]) for row in db.execute(f"SELECT record FROM {table}")]
            db.execute(f"DROP TABLE {table}")
        for statement in _TABLES:
            db.execute(statement)
        jobs: dict[str, dict[str, list[_Row]]] = defaultdict(lambda: defaultdict(list))
        for run in old["runs"]:
            jobs[run["sweep"]][run.pop("job", "")].append(run)
        for sweep in sorted(old["sweeps"], key=lambda sweep: sweep.get("opened", 0)):
            _split(db, sweep, jobs[sweep["id"]] or {"": []})


def bound(*values: object) -> list[object]:
    """SQLite refuses the lone surrogates that a file's name may hold. The JSON keeps them."""
    return [
        v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values
    ]


def _split(db: sqlite3.Connection, sweep: _Row, jobs: dict[str, list[_Row]]) -> None:
    """Format 1 pooled the jobs of one name. Each becomes a sweep, and the latest keeps the id."""
    key, policy = sweep["id"], Policy(**sweep["policy"])
    shards = sorted(jobs, key=lambda shard: max((run["id"] for run in jobs[shard]), default=0))
    for shard in shards:
        job = sweep | {"key": key, "salt": policy.salt}
        if shard != shards[-1]:
            job |= {"id": digest([key, shard])[:12], "opened": jobs[shard][0].get("started", 0)}
        row = bound(job["id"], key, job["name"], json.dumps(job))
        db.execute("INSERT INTO sweeps VALUES (?, ?, ?, ?)", row)
        db.execute("INSERT INTO members VALUES (?, ?, ?)", (key, shard, job["id"]))
        for run in jobs[shard]:
            rule = policy.rule if run.get("policy") == policy.id else ""
            run |= {"sweep": job["id"], "shard": shard, "rule": rule}
            if flag := run.pop("flag", None):
                run["draw"] = _draw(flag)
            row = bound(run["id"], job["id"], run["run"], task_key(run["task"]), json.dumps(run))
            db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)", [run["id"], *row])


def _draw(flag: _Row) -> _Row:
    verdict, risk, action = flag.pop("verdict"), flag.pop("risk"), flag.pop("action")
    return flag | {
        "head": verdict,
        "chance": 1 - risk if verdict == "success" else risk,
        "finished": action != "stop",
        "hold": None if action in ("stop", "audit") else action,
    }
