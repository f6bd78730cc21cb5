"""Stands in for Toolathlon's agent where its checkout is missing. The SDK under it is real.

It has the attributes that the hook uses, and writes the files that the reader reads.
"""

import asyncio
import json
from enum import Enum
from pathlib import Path
from types import SimpleNamespace as Bag

import agents
from openai import AsyncOpenAI

agents.set_tracing_disabled(True)

TaskStatus = Enum("TaskStatus", {word.upper(): word for word in ("success", "interrupted", "cap")})


@agents.function_tool
def notes_add(text: str) -> str:
    return json.dumps({"type": "text", "text": f"added {text}", "annotations": None})


class TaskAgent:
    def __init__(self, task, root, url, *, cap=100, user_turns=1, model="scripted"):
        self.root, self.url, self.user_turns = Path(root), url, user_turns
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / "eval_res.json").unlink(missing_ok=True)
        self.single_turn_mode = user_turns == 1
        self.task_config = Bag(
            task_dir=f"finalpool/{task}",
            task_root=str(root),
            task_str="Take notes.",
            max_steps_under_single_turn_mode=cap,
            single_turn_mode=self.single_turn_mode,
            cn_mode=False,
        )
        self.agent_config = Bag(
            model=Bag(short_name=model), generation=Bag(reasoning=None), to_dict=lambda: model
        )
        self.status_manager = Bag(
            update_running=lambda state: self.write("status.json", {"running": state})
        )
        self.termination_checker = lambda content, tools, target: False
        self.task_status, self.stats = TaskStatus.SUCCESS, {}

    async def setup_agent(self):
        client = AsyncOpenAI(base_url=self.url, api_key="none")
        model = agents.OpenAIChatCompletionsModel("scripted", client)
        self.agent = agents.Agent("Assistant", model=model, tools=[notes_add])

    async def converse(self):
        await self.setup_agent()
        self.items = []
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
        await self.save_results()

    async def save_results(self):
        log = {
            "config": {"task_dir": self.task_config.task_dir},
            "status": self.task_status.value,
            "messages": agents.models.chatcmpl_converter.Converter.items_to_messages(self.items),
            "key_stats": self.stats,
        }
        self.write("traj_log.json", log)

    def run(self, passes=False):
        asyncio.run(self.converse())
        finished = self.task_status is TaskStatus.SUCCESS
        self.write("eval_res.json", {"pass": passes if finished else None})

    def write(self, name, value):
        (self.root / name).write_text(json.dumps(value))
