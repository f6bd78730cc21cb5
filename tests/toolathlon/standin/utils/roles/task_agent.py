"""Stands in for Toolathlon's agent where its checkout is missing. The SDK under it is real.

It has the attributes that the hook uses, and writes the files that the reader reads.
"""

import asyncio
import json
from enum import Enum
from pathlib import Path
from types import SimpleNamespace as Bag

import agents
from openai import AsyncOpenAI, OpenAIError
from utils.data_structures.agent_config import AgentConfig

agents.set_tracing_disabled(True)

TaskStatus = Enum(
    "TaskStatus", {word.upper(): word for word in ("success", "interrupted", "failed", "cap")}
)


@agents.function_tool
def notes_add(text: str) -> str:
    return json.dumps({"type": "text", "text": f"added {text}", "annotations": None})


class TaskAgent:
    def __init__(self, task, root, url, *, cap=100, user_turns=1, model="scripted"):
        self.root, self.url, self.user_turns = Path(root), url, user_turns
        self.root.mkdir(parents=True, exist_ok=True)
        self.single_turn_mode = user_turns == 1
        self.task_config = Bag(
            task_dir=f"finalpool/{task}",
            task_root=str(root),
            task_str=f"Take notes on {task}.",
            max_steps_under_single_turn_mode=cap,
            single_turn_mode=self.single_turn_mode,
            cn_mode=False,
        )
        self.agent_config = AgentConfig.from_dict({"model": {"short_name": model}})
        self.status = {"preprocess": None, "running": None}
        self.status_manager = Bag(
            update_preprocess=lambda state: self.update(preprocess=state),
            update_running=lambda state: self.update(running=state),
        )
        self.termination_checker = lambda content, tools, target: False
        self.task_status, self.stats = TaskStatus.FAILED, {}
        self.items = []

    async def setup_agent(self):
        client = AsyncOpenAI(base_url=self.url, api_key="none", max_retries=0)
        model = agents.OpenAIChatCompletionsModel("scripted", client)
        self.agent = agents.Agent("Assistant", model=model, tools=[notes_add])

    async def run(self):
        try:
            if Path("tasks", self.task_config.task_dir, "preprocess/main.py").exists():
                self.update(preprocess="fail")
                return
            self.update(preprocess="done")
            await self.setup_agent()
            await self.run_interaction_loop()
            if self.task_status is TaskStatus.FAILED:
                self.task_status = TaskStatus.SUCCESS
                self.update(running="done")
        except OpenAIError:
            self.update(running="fail")
        finally:
            self.user_cost, self.agent_cost = self.get_cost_summary()
            await self.save_results()

    def get_cost_summary(self):
        return {}, {"total_cost": 0, "total_requests": 0}

    async def run_interaction_loop(self):
        cap = self.task_config.max_steps_under_single_turn_mode
        for _ in range(self.user_turns):
            self.items.append({"role": "user", "content": self.task_config.task_str})
            try:
                result = await agents.Runner.run(self.agent, self.items, max_turns=cap)
            except agents.MaxTurnsExceeded:
                self.task_status = TaskStatus.CAP
                break
            self.items = result.to_input_list()
            if self.termination_checker(result.final_output, [], "agent"):
                break

    async def save_results(self):
        log = {
            "config": {"task_dir": self.task_config.task_dir},
            "status": self.task_status.value,
            "messages": agents.models.chatcmpl_converter.Converter.items_to_messages(self.items),
            "key_stats": self.stats,
        }
        self.write("traj_log.json", log)

    def play(self):
        async def main():  # as in Toolathlon, `run` is looked up once the loop has begun
            await self.run()

        asyncio.run(main())
        finished, passed = self.task_status is TaskStatus.SUCCESS, "note 7" in str(self.items)
        self.write("eval_res.json", {"pass": passed if finished else None})

    def update(self, **status):
        self.status |= status
        self.write("status.json", self.status)

    def write(self, name, value):
        (self.root / name).write_text(json.dumps(value))
