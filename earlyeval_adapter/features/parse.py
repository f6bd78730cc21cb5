"""A step, read once and within bounds, for every feature that needs it."""

from __future__ import annotations

import re

from attrs import frozen

from earlyeval_adapter.features.actions import actions_of
from earlyeval_adapter.features.bounds import clip, leaves
from earlyeval_adapter.features.vocabulary import ACTIONS, Action
from earlyeval_adapter.schema import Step

#: Plain phrases, since searching for each is many times faster than one pattern for all.
_EXCEPTIONS = {
    "assertion_error": ("AssertionError",),
    "type_error": ("TypeError:",),
    "value_error": ("ValueError:",),
    "name_error": ("NameError:", "AttributeError:"),
    "syntax_error": ("SyntaxError:", "IndentationError:"),
    "import_error": ("ImportError:", "ModuleNotFoundError:"),
}
_COMPLAINTS = {
    "traceback": ("Traceback (most recent",),
    "missing_file": ("No such file or directory", "no such file or directory"),
    "missing_command": ("command not found",),
    "timeout": ("timed out", "TimeoutError"),
    "permission_error": ("Permission denied",),
}
_EDIT_REFUSALS = (
    "No replacement was performed",
    "String to replace not found",
    "Could not find",
    "Invalid Context",
    "does not apply",
    "FAILED at",
)
ERRORS = (*_COMPLAINTS, *_EXCEPTIONS, "edit_refused")

_COMPLAINT_KINDS = {phrase: kind for kind, row in _COMPLAINTS.items() for phrase in row}
_ERROR_KINDS = _COMPLAINT_KINDS | {phrase: k for k, row in _EXCEPTIONS.items() for phrase in row}
_UNITTEST_FAILURES = re.compile(r"FAILED \((?:failures=(\d{1,6}))?(?:, )?(?:errors=(\d{1,6}))?")
_UNITTEST_TOTAL = re.compile(r"Ran (\d{1,6}) tests? in")
_LOOKING = frozenset({"read", "search", "web", "think"})
_MAX_CALLS = 16


@frozen
class Parsed:
    #: Most telling first. Empty when the step called no tool.
    actions: tuple[Action, ...]
    tools: tuple[str, ...]
    #: The head and tail of the calls' arguments, the observation and the thought.
    action: str
    feedback: str
    thought: str
    #: Their lengths before clipping.
    action_chars: int
    feedback_chars: int
    thought_chars: int
    #: Out of `ERRORS`.
    errors: frozenset[str]
    #: The host, the exit code or the output says that something went wrong.
    failed: bool
    #: From a test runner's summary, when the output has one.
    failing_tests: int | None
    passing_tests: int | None


def parse(step: Step) -> Parsed:
    done: set[Action] = set()
    texts: list[str] = []
    tools, action_chars = [], 0
    for call in step.calls[:_MAX_CALLS]:
        actions = actions_of(call)
        done |= actions
        values = leaves(call.arguments)
        action_chars += sum(map(len, values))
        tools.append(clip(call.tool, 100))
        texts += [tools[-1], *map(clip, values)]

    feedback = clip(step.observation)
    failed = bool(step.error or step.exit_code)
    # Source code and web pages mention errors too. A look that went wrong says so at once.
    looking = bool(done) and done <= _LOOKING and not failed
    output = feedback[:200] if looking else feedback
    kinds = _ERROR_KINDS if "Error" in output else _COMPLAINT_KINDS
    errors = {kind for phrase, kind in kinds.items() if phrase in output}
    if "edit" in done and any(phrase in output for phrase in _EDIT_REFUSALS):
        errors.add("edit_refused")
    failing, passing = (None, None) if looking else _test_counts(output)
    return Parsed(
        actions=tuple(sorted(done, key=ACTIONS.index)),
        tools=tuple(tools),
        action=clip("\n".join(texts)),
        feedback=feedback,
        thought=clip(step.thought),
        action_chars=action_chars,
        feedback_chars=len(step.observation),
        thought_chars=len(step.thought),
        errors=frozenset(errors),
        failed=failed or bool(errors) or output[:5].lower() == "error",
        failing_tests=failing,
        passing_tests=passing,
    )


def _test_counts(output: str) -> tuple[int | None, int | None]:
    """Failing and passing tests, as unittest or pytest and its many imitators sum them up."""
    if total := _UNITTEST_TOTAL.search(output):
        failures = _UNITTEST_FAILURES.search(output, total.end())
        failing = sum(map(int, failures.groups("0"))) if failures else 0
        return failing, max(int(total[1]) - failing, 0)
    failed, passed = _count_before(" failed", output), _count_before(" passed", output)
    if failed is None and passed is None:
        return None, None
    return failed or 0, passed or 0


def _count_before(word: str, output: str) -> int | None:
    at = output.rfind(word)
    before = output[max(at - 6, 0) : max(at, 0)]
    digits = before[len(before.rstrip("0123456789")) :]
    return int(digits) if digits else None
