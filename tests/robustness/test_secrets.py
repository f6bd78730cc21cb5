"""What a run says or sees stays out of everything that we write."""

import io
import logging
import zipfile

import pytest

from earlyeval_adapter import Call, Monitor, Step
from earlyeval_adapter.runs.common import to_json
from earlyeval_adapter.schema import Run
from earlyeval_adapter.testing import EAGER
from tests.robustness.samples import encode, write

SECRET = "plantedsecret9f3k"
TASKS = [f"task-{number}" for number in range(12)]


def steps(passed):
    # In every place, and only in failing runs, so that a model has every reason to learn it.
    word = "fine" if passed else SECRET
    call = Call(word, {word: word, "command": f"{word} --key {word} > /{word}/{word}.py"})
    return (Step(thought=word, calls=[call], observation=f"{word}Error: {word}"),) * 12


def unpacked(path):
    """A file's bytes, with those of any archives in it."""
    waiting = [path.read_bytes()]
    while waiting:
        yield (data := waiting.pop())
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            waiting += map(archive.read, archive.namelist())


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.slow
def test_a_planted_secret_goes_nowhere(recipe, cli, tmp_path, home, monkeypatch, request):
    monkeypatch.delenv("EARLYEVAL_STRICT")
    logs, model, log = tmp_path / "logs", home / "m.model", io.StringIO()
    handler, logger = logging.StreamHandler(log), logging.getLogger("earlyeval")
    logger.addHandler(handler)
    request.addfinalizer(lambda: logger.removeHandler(handler))
    for sweep in range(6):
        runs = (
            Run(
                task=task,
                run=task,
                resolved=n > sweep + 3,
                prompt=SECRET,
                steps=steps(n > sweep + 3),
            )
            for n, task in enumerate(TASKS)
        )
        write(logs, {f"{sweep}.jsonl": b"".join(encode(".jsonl", to_json(run)) for run in runs)})

    said = [cli("train", logs, "-o", model, "--recipe", recipe, "--json")]
    said.append(cli("replay", logs, "--model", model, "--json", "--html", home / "replay.html"))
    settings = [*EAGER, "failure_threshold=0.01", "enforce=0.5"]
    sweep = Monitor(model, "failure-only", settings=settings).sweep("s", config={"key": SECRET})
    for task in TASKS:
        with sweep.watch(task, prompt=SECRET) as watch:
            said += [watch.feed(step) for step in steps(passed=False)]
            with watch.guard("planted"):
                raise ValueError(SECRET)
        watch.grade(True)
        said.append(watch.stamp())
    said += [cli("report", "--json"), cli("report", "--html", home / "report.html")]

    assert any(run.flag for run in sweep.records())
    assert "planted" in log.getvalue()
    files = {path.name: path for path in home.iterdir()}
    assert {"m.model", "ledger.sqlite", "faults.jsonl", "replay.html", "report.html"} <= set(files)
    for text in (log.getvalue(), *(getattr(item, "output", repr(item)) for item in said)):
        assert SECRET not in text
    for name, path in files.items():
        for data in unpacked(path):
            assert SECRET.encode() not in data.replace(b"\0", b""), name  # also as UTF-32
