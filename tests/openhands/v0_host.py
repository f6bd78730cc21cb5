"""V0 set up to run with no container and no browser."""

from functools import partial

from openhands.core.config import AgentConfig, LLMConfig, OpenHandsConfig
from openhands.core.main import run_controller
from openhands.events.action import MessageAction

from tests.openhands import support


def command(number):
    return "execute_bash", {**support.command(number)[1], "security_risk": "LOW"}


script = partial(support.script, command=command)


def llm_config(url):
    return LLMConfig(model="openai/gpt-4o", base_url=url, api_key="x", num_retries=0)


async def run_agent(url, session, folder, **options):
    folder.mkdir(parents=True, exist_ok=True)
    config = OpenHandsConfig(
        runtime="cli",
        file_store="local",
        file_store_path=str(folder / "store"),
        workspace_base=str(folder),
        enable_browser=False,
        save_trajectory_path=str(folder / "trajectory.json"),
    )
    config.set_llm_config(llm_config(url))
    off = ("browsing", "jupyter", "mcp", "prompt_extensions")
    config.set_agent_config(AgentConfig(**{f"enable_{name}": False for name in off}))
    return await run_controller(config, MessageAction("Fix the bug"), sid=session, **options)
