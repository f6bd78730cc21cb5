"""What a step did and what came of it, read once and within bounds, for every feature.

All scaffolds' tools map to one set of actions, so that a model carries across them. Shell commands
may be clipped or malformed, so they are not parsed but judged by the programs that they name.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import Literal, get_args
from zlib import crc32

from attrs import frozen

from earlyeval_adapter.schema import Call, Step

#: Most telling first: a step that does several is named after the earliest here.
Action = Literal[
    "submit",
    "test",
    "edit",  # change a file or record that exists
    "create",  # write a whole file, or add a record
    "script",  # run code through an interpreter
    "install",
    "run",  # any other program
    "git",
    "delete",
    "web",
    "wait",  # sleep, or poll something that is running
    "search",
    "read",
    "think",
    "other",
]
ACTIONS: tuple[Action, ...] = get_args(Action)

#: What a tool's name says. The last three leave it to the arguments.
_Kind = Action | Literal["shell", "editor", "interpreter"]
#: The first pattern that is in the name wins, once its words are joined by spaces. The verbs
#: cover the MCP tools that nobody has listed.
_NAMES: tuple[tuple[_Kind, str], ...] = (
    ("submit", "^finish$|^submit$|.*(claim done|task complete|attempt completion)$"),
    ("shell", "^run$|^write stdin$|.*run command$"),
    ("editor", ".*based edit tool$"),
    ("wait", "^process$|.*(bash|background|task) output$|wait|sleep|poll"),
    ("think", "think|thinking|plan|todo|todos|tracker"),
    ("web", "web|browser|browse|fetch"),
    ("editor", "editor"),
    ("run", "kill"),
    ("interpreter", "python|ipython"),
    ("shell", "bash|shell|terminal|exec"),
    ("search", "search|grep|glob|find|list|ls|tree"),
    ("read", "read|get|view|retrieve|describe"),
    ("delete", "delete|remove"),
    ("edit", "edit|replace|update|patch|set|insert|append|apply|format|rename|move|merge"),
    ("create", "write|create|add|send|upload|submit|push|enroll"),
    ("git", "git"),
    ("read", "query|info|details|open|download|extract"),
    ("create", "post"),
    ("run", "run|execute"),
)
_EDITOR_COMMANDS: dict[str, Action] = {"view": "read", "create": "create"}

_ROWS: dict[Action, str] = {
    "read": "cat head tail less more nl wc od xxd hexdump strings file stat diff cmp awk sed cut "
    "sort uniq jq pwd du df readelf objdump md5sum sha256sum",
    "search": "grep egrep fgrep rg ag find fd ls tree which whereis type command locate",
    "edit": "patch apply_patch applypatch ed ex vi vim nano mv",
    "create": "touch tee cp",
    "delete": "rm rmdir",
    "script": "python pypy node ruby perl php Rscript R lua julia bash sh",
    "test": "pytest py.test tox nox nosetests unittest jest vitest mocha rspec ctest phpunit",
    "install": "pip apt apt-get dpkg apk yum dnf conda mamba gem opam brew",
    "git": "git",
    "web": "curl wget",
    "wait": "sleep wait ps pgrep jobs top watch",
}
_PROGRAMS = {program: action for action, row in _ROWS.items() for program in row.split()}
#: Words that come before the program.
_PREFIXES = {"sudo", "env", "time", "timeout", "nohup", "nice", "exec", "xargs", "stdbuf", "npx"}
_PREFIXES |= {"if", "then", "else", "elif", "do", "while", "until", "!", "{"}
#: Nothing worth counting, unless the output goes to a file. `_` stands for a quote or comment.
_IDLE = re.compile(
    r"_|cd|echo|printf|export|set|unset|source|\.|true|false|:|mkdir|chmod|clear"
    r"|\[|\[\[|test|for|done|fi|case|esac|}|exit|break|continue"
)
#: Programs whose next words say what they do.
_RUNNERS = re.compile("make|npm|yarn|pnpm|go|cargo|mvn|gradle|dotnet|uv|poetry|mix|dune")

_HEREDOC = re.compile(r"<<-?\s*['\"\\]?([A-Za-z_]\w*)[^\n]*")
_QUOTED = re.compile(r"""'[^']*'|"[^"\\]*(?:\\.[^"\\]*)*"|\\.|#[^\n]*""", re.DOTALL)
_NOT_TO_A_FILE = re.compile(r">(?:&[\d-]|>?\s*/dev/\w+)")
_SEPARATOR = re.compile(r"(\|\||&&|[;&|\n()])")
_TEST_FILE = re.compile(r"(?:^|[/_.-])(?:run)?tests?(?:[_.-][^/]*)?$")
#: Agents without an edit tool often edit through a throwaway script.
_WRITES = re.compile(r"\.write(_text|lines)?\(|writeFileSync\(")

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
_MAX_CALLS, _MAX_VALUES, _MAX_COMMANDS = 16, 48, 24
#: Lower case, with a space for every ASCII character that cannot be part of a word.
_WORD_BYTES = bytes(
    byte if byte > 127 or chr(byte).isalnum() or chr(byte) == "_" else 32 for byte in range(256)
).lower()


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


def clip(text: str, end: int = 1000) -> str:
    """Features see only the ends of a text, so that its size does not set their cost."""
    return text if len(text) <= 2 * end + 1 else f"{text[:end]}\n{text[-end:]}"


def word_hashes(text: str) -> list[int]:
    """Of each word of two or more characters, in order. Stored models depend on these."""
    words = text.encode(errors="replace").translate(_WORD_BYTES).split()
    return [crc32(word) for word in words if len(word) > 1]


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


def actions_of(call: Call) -> set[Action]:
    """What the call does. A shell command can do several things."""
    kind = _kind(call.tool[-200:])
    if kind == "shell":
        return _shell_actions(_command(call.arguments))
    if kind == "interpreter":
        writes = _WRITES.search(_text(call.arguments.get("code")))
        return {"script", "edit"} if writes else {"script"}
    if kind == "editor":
        return {_EDITOR_COMMANDS.get(_text(call.arguments.get("command")), "edit")}
    return {kind}


@lru_cache(maxsize=2048)
def _kind(tool: str) -> _Kind:
    # In `mcp__server__tool`, the server's name says nothing of the action.
    bare = tool.rpartition("__")[2]
    name = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", bare)).lower()
    return next((kind for kind, words in _NAMES if re.search(rf"\b({words})\b", name)), "other")


def _command(arguments: Mapping[str, object]) -> str:
    for key in ("command", "keystrokes", "cmd", "chars", "raw"):
        if (command := arguments.get(key)) and isinstance(command, list):
            words = [_text(word) for word in command[:32]]
            wrapped = len(words) == 3 and words[1] in ("-c", "-lc") and words[0].endswith("sh")
            return words[2] if wrapped else clip(" ".join(words))
        if command:
            return _text(command)
    return ""


def _text(value: object) -> str:
    return clip(value) if isinstance(value, str) else ""


def _shell_actions(command: str) -> set[Action]:
    if "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" in command or "MINI_SWE_AGENT_FINAL" in command:
        return {"submit"}
    if not command.strip():
        return {"wait"}  # how a terminal is asked for more output
    bare = _QUOTED.sub("_", _without_heredocs(command))
    parts = ["", *_SEPARATOR.split(_NOT_TO_A_FILE.sub("", bare.replace("&>", ">")))]
    commands = [pair for pair in zip(parts[::2], parts[1::2], strict=True) if pair[1].strip()]
    actions: set[Action] = set()
    for separator, text in commands[:_MAX_COMMANDS]:
        action = None if separator == ")" else _action(text)
        # In `make | tail`, the second program only trims the output of the first.
        if action and not (separator == "|" and action in ("read", "search")):
            actions.add(action)
    if "script" in actions and "create" not in actions and _WRITES.search(command):
        actions.add("edit")
    return actions or {"other"}


def _without_heredocs(command: str) -> str:
    kept, start = [], 0
    while opening := _HEREDOC.search(command, start):
        kept.append(command[start : opening.end()])
        closing = command.find(f"\n{opening[1]}", opening.end())
        start = len(command) if closing < 0 else closing + 1 + len(opening[1])
    return "".join(kept) + command[start:]


def _action(text: str) -> Action | None:
    words = text.split(None, 12)
    while words and (words[0] in _PREFIXES or "=" in words[0] or words[0][0] in "-0123456789"):
        del words[0]
    if not words:
        return None
    path, *rest = words
    program = path.rpartition("/")[2].rstrip("0123456789.") or path
    action = _PROGRAMS.get(program)
    if program in ("sed", "perl") and any(w.startswith(("-i", "-pi", "--in-place")) for w in rest):
        return "edit"
    if action == "read" or _IDLE.fullmatch(path):
        return "edit" if ">>" in text else "create" if ">" in text.replace("2>", "") else action
    if action == "script":
        return _interpreted(rest)
    if action == "git" and rest:
        return "edit" if rest[0] == "apply" else "search" if rest[0] == "grep" else "git"
    if _RUNNERS.fullmatch(program):
        if not {"test", "check", "pytest"}.isdisjoint(rest):
            return "test"
        return "run" if {"install", "add", "sync", "ci"}.isdisjoint(rest) else "install"
    return action or ("test" if _TEST_FILE.search(path) else "run")


def _interpreted(words: list[str]) -> Action:
    """`python -m pytest`, `python manage.py test` and `bash run_tests.sh` are all tests."""
    targets = [word for word in words if word[0] not in "-<>"][:2]
    if "-m" in words and targets and (action := _PROGRAMS.get(targets[0])):
        return action
    is_test = targets and (_TEST_FILE.search(targets[0]) or targets[-1] == "test")
    return "test" if is_test else "script"
