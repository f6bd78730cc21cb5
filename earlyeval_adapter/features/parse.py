"""A step, read once and within bounds, for every feature that needs it."""

from __future__ import annotations

import re
from itertools import islice

from attrs import frozen

from earlyeval_adapter.features.actions import ACTIONS, Action, actions_of
from earlyeval_adapter.features.terms import clip
from earlyeval_adapter.schema import Call, Step

#: Plain phrases, since searching for each is many times faster than one pattern for all.
ERRORS = {
    "traceback": "Traceback (most recent",
    "missing_file": "No such file or directory|no such file or directory",
    "missing_command": "command not found",
    "timeout": "timed out|TimeoutError",
    "permission_error": "Permission denied",
    "assertion_error": "AssertionError",
    "type_error": "TypeError:",
    "value_error": "ValueError:",
    "name_error": "NameError:|AttributeError:",
    "syntax_error": "SyntaxError:|IndentationError:",
    "import_error": "ImportError:|ModuleNotFoundError:",
    "edit_refused": "No replacement was performed|String to replace not found|Could not find"
    "|Invalid Context|does not apply|FAILED at",
}
_PHRASES = {phrase: kind for kind, row in ERRORS.items() for phrase in row.split("|")}
_UNITTEST_FAILURES = re.compile(r"FAILED \((?:failures=(\d{1,6}))?(?:, )?(?:errors=(\d{1,6}))?")
_UNITTEST_TOTAL = re.compile(r"Ran (\d{1,6}) tests? in")
_LOOKING = frozenset({"read", "search", "web", "think"})
#: These bound the time that one step takes.
_MAX_CALLS, _MAX_VALUES = 16, 48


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
        done |= actions_of(call)
        values = _values(call)
        action_chars += sum(map(len, values))
        tools.append(clip(call.tool, 100))
        texts += [tools[-1], *map(clip, values)]

    feedback = clip(step.observation)
    failed = bool(step.error or step.exit_code)
    # Source code and web pages mention errors too. A read that fails says so at its start.
    looking = bool(done) and done <= _LOOKING and not failed
    output = feedback[:200] if looking else feedback
    errors = {kind for phrase, kind in _PHRASES.items() if phrase in output}
    if "edit" not in done:
        errors.discard("edit_refused")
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


def _values(call: Call) -> list[str]:
    """The first strings and numbers in its nested arguments, breadth first."""
    queue = list(islice(call.arguments.values(), _MAX_VALUES))
    for value in queue:
        if isinstance(value, dict | list | tuple):
            inner = value.values() if isinstance(value, dict) else value
            queue.extend(islice(inner, _MAX_VALUES - len(queue)))
    kept = (
        v for v in queue if isinstance(v, str) or (isinstance(v, int | float) and abs(v) < 1e18)
    )
    return list(map(str, kept))


def _test_counts(output: str) -> tuple[int | None, int | None]:
    """Failing and passing tests, as unittest or pytest and its many imitators sum them up."""
    if total := _UNITTEST_TOTAL.search(output):
        failures = _UNITTEST_FAILURES.search(output, total.end())
        failing = sum(map(int, failures.groups("0"))) if failures else 0
        return failing, max(int(total[1]) - failing, 0)
    failed, passed = _count_before(" failed", output), _count_before(" passed", output)
    return (int(failed or 0), int(passed or 0)) if failed or passed else (None, None)


def _count_before(word: str, output: str) -> str:
    before = output.rpartition(word)[0][-6:]
    return before[len(before.rstrip("0123456789")) :]
