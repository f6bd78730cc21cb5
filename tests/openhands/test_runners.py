"""What the hook for OpenHands/benchmarks decides without running an agent."""

import sys
from types import ModuleType

import pytest

from earlyeval_adapter.errors import SetupError
from earlyeval_openhands import benchmarks


@pytest.mark.parametrize(
    ("runner", "task"),
    [("swebench", "django__django-1"), ("swtbench", "swtbench/django__django-1")],
)
def test_other_work_under_a_swe_bench_id_is_another_task(runner, task):
    scope = {}
    source = "class Runner:\n def evaluate_instance(self): ..."
    exec(compile(source, f"benchmarks/{runner}/run_infer.py", "exec"), scope)
    assert benchmarks._task(scope["Runner"](), "django__django-1") == task


def test_a_checkout_without_the_methods_that_we_wrap_is_refused(monkeypatch):
    for name in ("benchmarks", "benchmarks.utils", "benchmarks.utils.evaluation"):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    module.EvalOutput, module.Evaluation = object, type("Evaluation", (), {})
    with pytest.raises(SetupError, match="has no _get_instances_for_attempt"):
        benchmarks.hook()
