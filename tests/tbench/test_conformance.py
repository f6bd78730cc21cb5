"""The checks that every adapter must pass, on Terminus-2 through Harbor's Python API."""

import asyncio

import pytest

from earlyeval_adapter.testing import conformance
from earlyeval_adapter.testing.llm import ScriptedLLM
from earlyeval_terminal_bench.plugin import EarlyEvalPlugin
from tests.tbench.rig import SANDBOX, script

pytest.importorskip("harbor")
pytestmark = pytest.mark.slow


def play(task, folder):
    from harbor.job import Job
    from harbor.models.job.config import JobConfig

    from examples.harbor_sandbox import write_task

    async def run(url):
        options = {"record_terminal_session": False, "api_base": url}
        config = JobConfig(
            jobs_dir=folder,
            quiet=True,
            tasks=[{"path": folder.parent / task}],
            agents=[{"name": "terminus-2", "model_name": "openai/scripted", "kwargs": options}],
            environment={"import_path": SANDBOX[1]},
        )
        job = await Job.create(config)
        await EarlyEvalPlugin().on_job_start(job)
        await job.run()

    write_task(folder.parent / task)
    with ScriptedLLM(script) as llm:
        asyncio.run(run(llm.url))
    return len(llm.requests)


@pytest.mark.parametrize("check", conformance.CHECKS)
def test_conforms(check, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    check(play, tmp_path)


def test_a_release_that_lacks_what_we_wrap_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.delattr("harbor.agents.terminus_2.Terminus2._handle_llm_interaction")
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    with pytest.raises(SystemExit, match="2"):
        play("task", tmp_path / "jobs")
    assert "Terminus2 has no _handle_llm_interaction" in capsys.readouterr().err
