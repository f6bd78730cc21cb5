"""The protocol's requests, and what each does. Every one is safe to repeat."""

from __future__ import annotations

import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from attrs import asdict, define, fields_dict

from earlyeval_adapter.client import Json, Refused
from earlyeval_adapter.ledger.jobs import IDLE_SECONDS, Opening
from earlyeval_adapter.ledger.store import converter
from earlyeval_adapter.live.monitor import Monitor, job_key
from earlyeval_adapter.live.sweep import Sweep, Watch
from earlyeval_adapter.records import End, Start, SweepRecord
from earlyeval_adapter.runs.common import step_from_json
from earlyeval_adapter.runs.files import UNREADABLE, reason
from earlyeval_adapter.schema import Step

#: Beyond this, the oldest run is forgotten. If its client comes back, it sends it again.
MAX_OPEN_RUNS = 10_000

#: The type of each key. A request lists those that it needs, and then those that it may have.
_TYPES: Mapping[str, type | tuple[type, ...]] = {
    **dict.fromkeys(["sweep", "config", "step"], dict),
    **dict.fromkeys(["run", "task", "prompt", "checksum", "name", "host", "agent"], str),
    **dict.fromkeys(["benchmark", "shard", "launch", "job"], str),
    **dict.fromkeys(["graded", "fresh", "steps", "resume", "judge", "details"], bool),
    **dict.fromkeys(["completed", "error", "resolved"], bool),
    **dict.fromkeys(["number", "input_tokens", "cached_tokens", "output_tokens"], int),
    **dict.fromkeys(["cost", "seconds"], (int, float)),
    "tasks": list,
}


@define
class _Open:
    watch: Watch
    steps: int = 0
    ended: bool = False


def handlers(monitor: Monitor) -> dict[str, Callable[[Json], Json]]:
    """The whole protocol."""
    if monitor.watching and monitor.policy.reads_steps:
        import_module("lightgbm")  # it takes a second, which the first client would not wait
    service = Service(_Sweeps(monitor).find)
    return {
        "about": lambda _: monitor.check(),
        "start": service.start,
        "step": service.step,
        "end": service.end,
        "grade": service.grade,
        "discard": service.discard,
        "records": service.records,
    }


class _Sweeps:
    """Clients that give the same name and configuration are shards of one job, while it lasts."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._used: dict[tuple[str, str, str], tuple[Sweep, float]] = {}

    def find(self, given: Json) -> Sweep:
        optional = "config host agent graded benchmark shard launch job tasks"
        named = _checked(given, "name", optional)
        name, host, job = named["name"], named.get("host", ""), named.get("job")
        key = job_key(["name", name, *filter(None, [job])], host, named.get("config"))
        shard, launch = named.get("shard", ""), named.get("launch", "")
        sweep, used = self._used.get((key, shard, launch), (None, 0.0))
        # For a client that names no launch, a long silence ends one.
        if sweep is None or (not launch and time.monotonic() - used > IDLE_SECONDS):
            about = {field: named.get(field, "") for field in ("host", "agent", "benchmark")}
            opening = Opening(
                job=SweepRecord(id="", name=name, key=key, **about),
                launch=launch or uuid.uuid4().hex,
                process=0,
                shard=shard,
                named=bool(job),
            )
            tasks, graded = named.get("tasks", ()), named.get("graded", True)
            sweep = self._monitor.open(opening, tasks=tasks, graded=graded)
        self._used[key, shard, launch] = sweep, time.monotonic()
        return sweep


class Service:
    """Each public method takes a request's body and returns its reply, or raises `Refused`."""

    def __init__(
        self,
        find: Callable[[Json], Sweep],
        translate: Callable[[Json], Step] = step_from_json,
        *,
        details: bool = True,
    ) -> None:
        """`find` reads a request's `sweep`, and `translate` its `step`."""
        self._tells_details = details
        self._find = find
        self._translate = translate
        self._open: OrderedDict[tuple[Sweep, str], _Open] = OrderedDict()

    def start(self, body: Json) -> Json:
        request = _checked(
            body, "sweep run task", "prompt checksum steps resume judge fresh details"
        )
        sweep, start = self._find(request["sweep"]), Start(**_fields_of(Start, request))
        if request.get("fresh"):
            self._discard(sweep, start.run)
        run = self._open.get((sweep, start.run))
        if run is None or run.watch.task != start.task or (run.ended and not start.resume):
            run = self._open[sweep, start.run] = _Open(sweep.start(start))
            if len(self._open) > MAX_OPEN_RUNS:
                self._open.popitem(last=False)
        elif start.prompt and not run.steps:
            run.watch.begin(start.prompt)
        return {"steps": run.steps, "stop": run.watch.stopped, **self._details(request, run.watch)}

    def step(self, body: Json) -> Json:
        request = _checked(body, "sweep run number step", "judge details")
        run, number = self._started(request), request["number"]
        if number < 1:
            raise Refused(400, "number must be 1 or more")
        if number > run.steps + 1:
            raise Refused(409, f"step {run.steps + 1} is missing")
        if number > run.steps:
            with _refusing():
                step = self._translate(request["step"])
            run.steps, run.ended = number, False
            run.watch.feed(step, last=not request.get("judge", True))
        return {"stop": run.watch.stopped, **self._details(request, run.watch)}

    def end(self, body: Json) -> Json:
        request = _checked(body, "sweep run", " ".join([*fields_dict(End), "details"]))
        run = self._started(request)
        run.watch.end(**_fields_of(End, request))
        run.ended = True
        return {"stamp": run.watch.stamp(), **self._details(request, run.watch)}

    def grade(self, body: Json) -> Json:
        request = _checked(body, "sweep run resolved", "error")
        sweep, name = self._find(request["sweep"]), request["run"]
        # An open run's start may still be waiting for the ledger.
        if not (self._open.pop((sweep, name), None) or sweep.record(name)):
            raise Refused(409, "this run has not been started")
        sweep.grade(name, request["resolved"], error=request.get("error", False))
        return {}

    def discard(self, body: Json) -> Json:
        request = _checked(body, "sweep run")
        self._discard(self._find(request["sweep"]), request["run"])
        return {}

    def records(self, body: Json) -> Json:
        request = _checked(body, "sweep", "run")
        records = self._find(request["sweep"]).records(request.get("run"))
        return {"records": converter.unstructure(records)}

    def _details(self, request: Json, watch: Watch) -> Json:
        wanted = self._tells_details and request.get("details")
        return {"decision": asdict(watch.decision), "stamp": watch.stamp()} if wanted else {}

    def _discard(self, sweep: Sweep, run: str) -> None:
        self._open.pop((sweep, run), None)
        sweep.discard(run)

    def _started(self, request: Json) -> _Open:
        if found := self._open.get((self._find(request["sweep"]), request["run"])):
            return found
        raise Refused(409, "this run has not been started")


def _checked(body: Json, needed: str, optional: str = "") -> Json:
    """Without its nulls. Anything unknown, missing or of the wrong type is refused by name."""
    given = {key: value for key, value in body.items() if value is not None}
    for key in needed.split():
        if given.get(key, "") == "" and (key != "task" or key not in given):
            raise Refused(400, f"{key} is missing")
    for key, value in given.items():
        if key not in (*needed.split(), *optional.split()):
            raise Refused(400, f"unknown key {key!r:.100}")
        if not isinstance(value, _TYPES[key]):
            raise Refused(400, f"{key} must not be of type {type(value).__name__}")
    return given


def _fields_of(kind: type[Start | End], request: Json) -> Json:
    return {key: request[key] for key in fields_dict(kind) if key in request}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise Refused(400, reason(error)[:200]) from error
