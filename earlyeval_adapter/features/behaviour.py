"""How a run has behaved so far: counts, timings, ratios, repetition, errors and tests."""

from __future__ import annotations

from math import nan

from earlyeval_adapter.features.parse import ACTIONS, ERRORS, Parsed

#: A step is a set of events: its actions, its errors, and these, which sum several up.
_SUMMARIES = ("change", "look", "no_call", "error", "tests_failed", "tests_passed")
_REPETITION = ("repeat", "repeated_look", "repeated_error", "seen_before")
_ORDER = ("tests_improved", "untested_submit", "change_after_submit", "test_after_submit")
_COUNTED = (*ACTIONS, *ERRORS, *_SUMMARIES, *_REPETITION, *_ORDER)
_TIMED = ("look", "change", "script", "test", "submit", "error", "traceback", "tests_passed")
_STREAKS = ("look", "error", "repeat", "no_change")
_LAST = (*ACTIONS, "error", "traceback", "tests_failed", "tests_passed")
_SIZES = ("calls", "action_chars", "feedback_chars", "thought_chars")
_RATES = (*_SIZES[1:], "thoughts", "tools", "errors", "changes", "submits", "seen_before")
NAMES = (
    *(f"{event}_steps" for event in _COUNTED),
    *(f"{when}_{event}" for when in ("first", "steps_since") for event in _TIMED),
    *(f"{which}{event}_streak" for which in ("", "longest_") for event in _STREAKS),
    *(f"last_is_{event}" for event in _LAST),
    *("steps", "prompt_chars", "tools", *_SIZES, *(f"last_{size}" for size in _SIZES)),
    *(f"{total}_per_step" for total in _RATES),
    *("thought_action_overlap", "looks_per_change", "changes_per_test"),
    *("failing_tests", "fewest_failing_tests", "failing_tests_change", "passing_tests"),
)

#: Share of words in common above which an action repeats the one before it. Set by judgement.
_ALIKE = 0.85
#: How many distinct actions and tools a run remembers.
_MEMORY = 4096


class Behaviour:
    """The state of one run. A step costs the same however many came before it."""

    def __init__(self, prompt: str) -> None:
        self._prompt_chars = len(prompt)
        self._steps = self._thoughts = 0
        self._sizes = [0] * len(_SIZES)
        self._thought_overlap = 0.0
        self._counts = dict.fromkeys(_COUNTED, 0)
        self._first = dict.fromkeys(_TIMED, nan)
        self._latest = dict.fromkeys(_TIMED, nan)
        self._streaks = dict.fromkeys(_STREAKS, 0)
        self._longest = dict.fromkeys(_STREAKS, 0)
        self._tools: set[str] = set()
        self._seen: set[int] = set()
        self._words: set[str] = set()
        self._errors: frozenset[str] = frozenset()
        self._failing = self._fewest_failing = self._failing_change = self._passing = nan

    def update(self, step: Parsed) -> list[float]:
        """The features after this next step, in the order of `NAMES`. NaN means "not yet"."""
        words = set(step.action.split())
        events = self._events(step)
        # Waiting for a build is neither looping nor progress, so it leaves streaks as they are.
        if step.actions[:1] != ("wait",):
            events.update(self._repetition(step, words, events))
            for name, length in self._streaks.items():
                holds = "change" not in events if name == "no_change" else name in events
                self._streaks[name] = length + 1 if holds else 0
                self._longest[name] = max(self._longest[name], self._streaks[name])
        sizes = (len(step.tools), step.action_chars, step.feedback_chars, step.thought_chars)
        self._sizes = [total + size for total, size in zip(self._sizes, sizes, strict=True)]
        self._add(step, words, events)
        steps, counts, tools = self._steps, self._counts, len(self._tools)
        counted = (counts[event] for event in ("error", "change", "submit", "seen_before"))
        return [
            *counts.values(),
            *self._first.values(),
            *[steps - latest for latest in self._latest.values()],
            *self._streaks.values(),
            *self._longest.values(),
            *[event in events for event in _LAST],
            *(steps, self._prompt_chars, tools, *self._sizes, *sizes),
            *[total / steps for total in (*self._sizes[1:], self._thoughts, tools, *counted)],
            self._thought_overlap / steps,
            counts["look"] / (counts["change"] or 1),
            counts["change"] / (counts["test"] or 1),
            *(self._failing, self._fewest_failing, self._failing_change, self._passing),
        ]

    def _events(self, step: Parsed) -> set[str]:
        events = {*step.actions, *step.errors}
        counts, failing = self._counts, step.failing_tests
        changed = "edit" in events or "create" in events
        holds = {
            "change": changed,
            "look": step.actions[:1] in (("read",), ("search",)),
            "no_call": not step.actions,
            "error": step.failed,
            "tests_failed": failing,
            "tests_passed": failing == 0,
            "tests_improved": failing is not None and failing < self._failing,
            "untested_submit": "submit" in events and not counts["test"],
            "change_after_submit": changed and counts["submit"],
            "test_after_submit": "test" in events and counts["submit"],
        }
        return events.union([event for event, held in holds.items() if held])

    def _repetition(self, step: Parsed, words: set[str], events: set[str]) -> list[str]:
        shared = len(words & self._words)
        repeat = shared > _ALIKE * (len(words) + len(self._words) - shared)
        action = hash(step.action)  # never leaves the process, so it need not be stable
        holds = {
            "repeat": repeat,
            "repeated_look": repeat and "look" in events,
            "repeated_error": step.errors and step.errors == self._errors,
            "seen_before": step.actions and action in self._seen,
        }
        self._words, self._errors = words, step.errors
        if len(self._seen) < _MEMORY:
            self._seen.add(action)
        return [event for event, held in holds.items() if held]

    def _add(self, step: Parsed, words: set[str], events: set[str]) -> None:
        self._steps += 1
        for event in events:
            self._counts[event] += 1
            if event in self._latest:
                self._latest[event] = self._steps
                if self._counts[event] == 1:
                    self._first[event] = self._steps
        if len(self._tools) < _MEMORY:
            self._tools.update(step.tools)
        self._thoughts += bool(step.thought)
        if words:
            self._thought_overlap += len(words.intersection(step.thought.split())) / len(words)
        if step.failing_tests is not None:
            self._failing_change = step.failing_tests - self._failing
            self._failing, self._passing = step.failing_tests, step.passing_tests or 0
            # NaN compares false, so the first count wins over it.
            self._fewest_failing = min(self._failing, self._fewest_failing)
