"""main.py URL DUMPS TASK... runs each task, in the order of imports that Toolathlon has."""

import sys
from importlib import import_module

import_module("configs.global_configs")
TaskAgent = import_module("utils.roles.task_agent").TaskAgent

url, dumps, *tasks = sys.argv[1:]
for task in tasks:
    TaskAgent(task, f"{dumps}/finalpool/{task}", url).play()
