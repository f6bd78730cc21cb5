"""What the hook for OpenHands/benchmarks decides without running an agent."""

import sys
from types import ModuleType

import pytest

from earlyeval_adapter.errors import SetupError
from earlyeval_openhands import benchmarks


def test_a_checkout_without_the_methods_that_we_wrap_is_refused(monkeypatch):
    for name in ("benchmarks", "benchmarks.utils", "benchmarks.utils.evaluation"):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    module.EvalOutput, module.Evaluation = object, type("Evaluation", (), {})
    with pytest.raises(SetupError, match="has no _get_instances_for_attempt"):
        benchmarks.hook()
