"""OpenHands events, in their JSON form, as steps. Live runs and saved logs both come this way."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, TypedDict

from attrs import Factory, define

from earlyeval_adapter.runs.chat import call_of, join, text_of
from earlyeval_adapter.schema import Call, Step, first_failure

Event = Mapping[str, Any]

#: Opens the text of the V0 event that holds our stamp.
STAMP_PREFIX = "earlyeval: "

_SDK_RESULTS = {"ObservationEvent", "AgentErrorEvent", "UserRejectObservation"}
_V0_NOT_STEPS = {"system", "recall", "null", "change_agent_state", "condensation", "initialize"}
_V0_UNANSWERED = {"finish", "reject"}
_COUNTS = ("prompt_tokens", "cache_read_tokens", "completion_tokens")


class Usage(TypedDict, total=False):
    """The token and cost fields of a step or a run."""

    input_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    cost: float | None


@define
class Draft:
    """A model response whose results are still arriving."""

    response: str | None
    thoughts: list[str] = Factory(list)
    calls: list[Call] = Factory(list)
    #: The host's ids of the calls that have no result yet.
    waiting: list[Any] = Factory(list)
    observations: list[str] = Factory(list)
    exit_codes: list[int | None] = Factory(list)
    error: bool = False
    usage: Usage = Factory(Usage)

    def result(self, call: Any, text: str, exit_code: int | None, error: bool) -> None:
        self.waiting.remove(call)
        self.observations.append(text)
        self.exit_codes.append(None if exit_code == -1 else exit_code)  # -1: still running
        self.error |= error


class Steps:
    """Turns the events of one run into steps, each as soon as it is known to be complete.

    A plain message stays open: only what follows tells whether it was the run's last step.
    """

    def __init__(self, usage: Mapping[str, Usage] | None = None) -> None:
        self.prompt = ""
        self.draft: Draft | None = None
        #: By response id.
        self.usage = dict(usage or {})
        self.seen: set[Any] = set()

    def add(self, event: Event) -> list[Step]:
        """The steps that this event completes. A repeated event completes none."""
        if (key := event.get("id")) not in (None, -1):
            if key in self.seen:
                return []
            self.seen.add(key)
        return list(self._translate(event))

    def close(self) -> list[Step]:
        """The open step, as far as it got."""
        draft, self.draft = self.draft, None
        if draft is None:
            return []
        step = Step(
            thought=join(draft.thoughts),
            calls=draft.calls,
            observation=join(draft.observations),
            exit_code=first_failure(draft.exit_codes),
            error=draft.error,
            **self.usage.get(draft.response or "", {}) | draft.usage,
        )
        return [step]

    def read(self, events: Iterable[Event]) -> tuple[Step, ...]:
        return (*(step for event in events for step in self.add(event)), *self.close())

    def _translate(self, event: Event) -> Iterator[Step]:
        raise NotImplementedError


class SdkSteps(Steps):
    #: The latest response called the finish tool.
    finished = False
    _any_valid = False

    def _translate(self, event: Event) -> Iterator[Step]:
        kind = event["kind"]
        if kind == "MessageEvent":
            yield from self._message(event)
        elif kind == "ActionEvent":
            yield from self._action(event)
        elif kind in _SDK_RESULTS and self.draft and event["tool_call_id"] in self.draft.waiting:
            seen = event.get("observation") or {}
            texts = (seen.get("content"), seen.get("output"), event.get("error"))
            text = text_of(next(filter(None, texts), event.get("rejection_reason")))
            failed = kind != "ObservationEvent" or bool(seen.get("is_error"))
            self.draft.result(event["tool_call_id"], text, seen.get("exit_code"), failed)
            self.finished |= seen.get("kind") == "FinishObservation"
            # An invalid call is refused at once, before the response's later calls are announced.
            if self._any_valid and not self.draft.waiting:
                yield from self.close()

    def _message(self, event: Event) -> Iterator[Step]:
        message = event["llm_message"]
        if event["source"] == "agent":
            yield from self.close()
            thoughts = [text_of(message.get(key)) for key in ("reasoning_content", "content")]
            self.draft, self.finished = Draft(event.get("llm_response_id"), thoughts), False
        elif not (self.draft and self.draft.waiting):  # a user may speak while a tool runs
            yield from self.close()
            self.prompt = self.prompt or text_of(message["content"])

    def _action(self, event: Event) -> Iterator[Step]:
        response = event.get("llm_response_id")
        if not (self.draft and self.draft.calls and self.draft.response == response):
            yield from self.close()
            self._any_valid = self.finished = False
        self.draft = draft = self.draft or Draft(response)
        call = event["tool_call"]
        given = call_of(event["tool_name"], call.get("function", call)["arguments"])
        draft.thoughts += [text_of(event.get(key)) for key in ("reasoning_content", "thought")]
        draft.calls.append(without_notes(given))
        draft.waiting.append(event["tool_call_id"])
        self._any_valid |= event.get("action") is not None


class V0Steps(Steps):
    """For `openhands-ai` up to 1.6."""

    #: From the run's events, if we watched it.
    stamp: Event | None = None
    _response: str | None = None
    _calls_due = 0
    _spent = 0.0
    _refusals: tuple[str, ...] = ()

    def _translate(self, event: Event) -> Iterator[Step]:
        if "observation" in event:
            yield from self._observation(event)
        elif event["action"] in _V0_NOT_STEPS:
            return
        elif event.get("source") == "agent":
            yield from self._action(event)
        elif event["action"] == "message":
            self.prompt = self.prompt or event["args"]["content"]
            if not (self.draft and self.draft.waiting):
                yield from self.close()

    def _action(self, event: Event) -> Iterator[Step]:
        meta = event.get("tool_call_metadata") or {}
        response = meta.get("model_response") or {}
        if not (self.draft and self._calls_due and self.draft.response == response.get("id")):
            yield from self.close()
            self._calls_due = meta.get("total_calls_in_response", 1)
        self.draft = draft = self.draft or self._open(event, response)
        self._calls_due -= 1
        if event["action"] == "message":
            return
        draft.calls.append(without_notes(_v0_call(event, meta, response)))
        if event["action"] in _V0_UNANSWERED:
            yield from self.close()
        else:
            draft.waiting.append(event.get("id"))

    def _open(self, event: Event, response: Event) -> Draft:
        said = _v0_message(response) or event["args"]
        thoughts = [text_of(said.get(key)) for key in ("reasoning_content", "thought")]
        if response or event["action"] == "message":  # otherwise the content of a written file
            thoughts.append(text_of(said.get("content")))
        # A plain message names no response, so it takes the next one in the run's metrics.
        following = response.get("id") or dict(pairwise([None, *self.usage])).get(self._response)
        self._response = following or self._response
        draft = Draft(following, thoughts)
        draft.usage = response_usage(response) if response.get("usage") else {}
        if spent := (event.get("llm_metrics") or {}).get("accumulated_cost"):
            draft.usage["cost"], self._spent = max(spent - self._spent, 0), spent
        draft.observations, draft.error = list(self._refusals), bool(self._refusals)
        self._refusals = ()
        return draft

    def _observation(self, event: Event) -> Iterator[Step]:
        kind, text, draft = event["observation"], text_of(event.get("content")), self.draft
        if kind == "think" and text.startswith(STAMP_PREFIX):
            self.stamp = json.loads(text.removeprefix(STAMP_PREFIX))
            return
        waiting = draft.waiting if draft and kind != "agent_state_changed" else []
        cause = event.get("cause")
        if cause in (None, -1) and waiting:  # early releases pair by position
            cause = waiting[0]
        if draft and cause in waiting:
            extras = event.get("extras") or {}
            code = (extras.get("metadata") or extras).get("exit_code")
            draft.result(cause, text, code, kind in ("error", "user_rejected"))
            if not (draft.waiting or self._calls_due):
                yield from self.close()
        elif kind == "error":
            # A response that V0 could not parse leaves only this. It goes to the next step,
            # because the one before has been judged already.
            self._refusals += (text,)


def _v0_message(response: Event) -> Event:
    message: Event = response["choices"][0]["message"] if response.get("choices") else {}
    return message


def _v0_call(event: Event, meta: Event, response: Event) -> Call:
    """As the model wrote it, where the log has that, or else as V0 understood it."""
    for call in _v0_message(response).get("tool_calls") or ():
        if call["id"] == meta["tool_call_id"]:
            return call_of(call["function"]["name"], call["function"]["arguments"])
    arguments = {key: value for key, value in event["args"].items() if value and key != "thought"}
    return Call(event["action"], arguments)


def without_notes(call: Call) -> Call:
    """OpenHands asks for these notes on every call. They would hide that a call is repeated."""
    notes = ("security_risk", "summary")
    return Call(call.tool, {k: v for k, v in call.arguments.items() if k not in notes})


def _tokens(prompt: int | None, cached: int | None, output: int | None) -> Usage:
    """Providers that count nothing report zeros, and some leave the cached part out."""
    if prompt and cached and cached > prompt:
        prompt += cached
    return {
        "input_tokens": prompt or None,
        "cached_tokens": (cached or 0) if prompt else None,
        "output_tokens": output or None,
    }


def response_usage(response: Event) -> Usage:
    """From a chat completion."""
    usage = response.get("usage") or {}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    return _tokens(usage.get("prompt_tokens"), cached, usage.get("completion_tokens"))


def usage_by_response(*metrics: Event) -> dict[str, Usage]:
    """Positions would not do: titles and condensers are booked among the agent's own requests."""
    found = {}
    for each in metrics:
        used, costs = each.get("token_usages") or (), each.get("costs") or ()
        for index, row in enumerate(used):
            # Costs name no response, and a free request has none.
            cost = costs[index]["cost"] if len(costs) == len(used) else None
            found[row.get("response_id")] = _tokens(*map(row.get, _COUNTS)) | {"cost": cost}
    return {response: usage for response, usage in found.items() if response}


def total_usage(*metrics: Event) -> Usage:
    """The host's own totals, which include requests that are no step."""
    rows: list[Event] = []
    for each in metrics:
        total = each.get("accumulated_token_usage")
        rows += [total] if total else each.get("token_usages") or ()
    cost = sum(each.get("accumulated_cost") or 0 for each in metrics) or None
    return _tokens(*(sum(row.get(key) or 0 for row in rows) for key in _COUNTS)) | {"cost": cost}
