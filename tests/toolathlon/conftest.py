import os

import pytest

from earlyeval_adapter.testing.llm import ScriptedLLM
from tests.support import settle
from tests.toolathlon import support


@pytest.fixture
def llm(monkeypatch, tmp_path):
    """Also puts the programs of a checkout in `tmp_path` first, so that no real Docker is asked."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'checkout/bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    settle(monkeypatch, tmp_path)
    with ScriptedLLM(support.take_notes) as llm:
        monkeypatch.setenv("TOOLATHLON_OPENAI_BASE_URL", llm.url)
        monkeypatch.setenv("TOOLATHLON_OPENAI_API_KEY", "none")
        yield llm
