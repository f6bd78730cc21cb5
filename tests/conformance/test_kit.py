"""The kit passes the example adapter, and catches each mistake that it is there for."""

import json
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from attrs import evolve

from earlyeval_adapter import Run, Watch
from earlyeval_adapter.adapter import adapters
from earlyeval_adapter.testing import conformance
from tests.support import earlyeval, settle

EXAMPLE = Path(__file__).parents[2] / "examples" / "adapter"


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    module = import_module("earlyeval_toy")
    monkeypatch.setitem(adapters(), "toy", module.adapter)
    module.hook()
    yield module
    del sys.modules["earlyeval_toy"], sys.modules["toy_harness"]


def play(task, folder):
    return len(sys.modules["toy_harness"].Episode(task, folder).run()["turns"])


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_the_example_conforms(toy, check, tmp_path):
    check(play, tmp_path)


def test_the_example_is_under_60_lines():
    assert len((EXAMPLE / "earlyeval_toy.py").read_text().splitlines()) < 60


def test_the_example_is_found_by_its_entry_point_alone(tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    [(group, points)] = project["entry-points"].items()
    installed = tmp_path / "site/earlyeval_toy-0.1.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: earlyeval-toy\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\ntoy = {points['toy']}\n")
    monkeypatch.setenv("PYTHONPATH", f"{installed.parent}:{EXAMPLE}")
    settle(monkeypatch, tmp_path)

    code = "from toy_harness import Episode; Episode('hard', 'logs').run()"
    earlyeval("run", "--", sys.executable, "-c", code, cwd=tmp_path)
    [sweep] = json.loads(earlyeval("inspect", "logs", "--json", cwd=tmp_path).stdout)["sweeps"]
    assert (sweep["runs"], sweep["stopped"], sweep["steps"]) == (1, 1, 3)


def test_a_reader_that_translates_differently_is_caught(toy, tmp_path, monkeypatch):
    read = toy.read

    def without_results(path):
        for run in read(path):
            yield evolve(run, steps=tuple(evolve(step, observation="") for step in run.steps))

    monkeypatch.setattr(toy, "read", without_results)
    with pytest.raises(AssertionError, match="step 1 was fed as"):
        conformance.live_and_saved_steps_agree(play, tmp_path)


def act_on(monkeypatch, stop):
    feed = Watch.feed

    def mistaken(watch, step, *, last=False):
        decision = feed(watch, step, last=last)
        return evolve(decision, stop=stop(decision))

    monkeypatch.setattr(Watch, "feed", mistaken)


def test_a_stop_that_is_ignored_is_caught(toy, tmp_path, monkeypatch):
    act_on(monkeypatch, lambda decision: False)
    with pytest.raises(AssertionError, match="8 requests for 3 steps"):
        conformance.a_stop_sticks(play, tmp_path)


def test_a_skip_that_is_ignored_is_caught(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(Watch, "stopped", False)
    with pytest.raises(AssertionError, match="a skipped run made requests"):
        conformance.a_skip_starts_nothing(play, tmp_path)


def test_a_reader_that_ignores_the_stamp_is_caught(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "stamped", lambda run, stamp: run)
    with pytest.raises(AssertionError, match="no stamp"):
        conformance.a_stop_sticks(play, tmp_path)


def test_stopping_on_a_mere_flag_is_caught(toy, tmp_path, monkeypatch):
    act_on(monkeypatch, lambda decision: decision.verdict is not None)
    with pytest.raises(AssertionError, match="differs from one that nothing watched"):
        conformance.shadow_changes_nothing(play, tmp_path)


def test_translating_outside_the_guard_is_caught(toy, tmp_path):
    def careless(task, folder):
        toy.step_of({"guess": 1, "answer": ""})
        return play(task, folder)

    with pytest.raises(RuntimeError, match="planted"):
        conformance.a_fault_fails_open(careless, tmp_path)
