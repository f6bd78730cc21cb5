"""V0's evaluation scripts, which say what the task is and where its row goes."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.live.patch import around
from earlyeval_openhands.host import HOST, Slot, llm_settings, within
from earlyeval_openhands.output import STAMP, attempt_files, lines

_MODULE = "evaluation.utils.shared"


def hook() -> None:
    shared = import_module(_MODULE)
    if hasattr(shared, "_process_instance_wrapper"):  # else another package with this name
        around(shared, "_process_instance_wrapper", _instance)


def _instance(
    process: Callable[..., Any],
    process_instance_func: Any,
    instance: Any,
    metadata: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    monitor, slot, stamp = launched(), None, None
    with monitor.guard("instance"):
        name, folder = str(instance["instance_id"]), Path(metadata.eval_output_dir)
        # The iterative mode runs again whatever did not finish. A stopped row is its own retry.
        earlier = (line for line in lines(*attempt_files(folder)[:1]) if line.instance == name)
        if first := next((line.row() for line in earlier), None):
            stamp = first["test_result"].get(STAMP)
            if stamp and stamp["stopped"]:
                return import_module(_MODULE).EvalOutput.model_validate(first)
        elif monitor.watching:
            agent = metadata.llm_config.model
            sweep = monitor.sweep(
                host=HOST, folder=folder, config=_config(metadata), agent=agent, graded=False
            )
            slot = Slot(sweep, name, name)
    with within(slot or False):
        row = process(process_instance_func, instance, metadata, *args, **kwargs)
    with monitor.guard("stamp"):
        if stamp := slot.finish() if slot else stamp:
            row.test_result[STAMP] = stamp
    return row


def _config(metadata: Any) -> dict[str, Any]:
    return {
        "agent": metadata.agent_class,
        "llm": llm_settings(metadata.llm_config),
        "prompt": getattr(metadata, "instruction_template_name", None),
        "commit": metadata.git_commit,  # the prompts and tools are in the checkout
        "dataset": metadata.dataset,
        "max_iterations": metadata.max_iterations,
    }
