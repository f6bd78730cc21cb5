"""The runners of OpenHands/benchmarks. One instance is one run, judged on its first attempt."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from earlyeval_adapter import Sweep
from earlyeval_adapter.errors import SetupError
from earlyeval_adapter.live.monitor import launched
from earlyeval_adapter.live.patch import around, require
from earlyeval_openhands.host import HOST, Slot, llm_settings, within
from earlyeval_openhands.output import STAMP, attempt_files, lines, stamp_of

# These choose instances or machines. A pilot and the rest of its sweep differ only in them.
_NOT_THE_AGENT = {
    "eval_limit",
    "selected_instances_file",
    "eval_output_dir",
    "workspace_type",
    "base_resource_factor",
    "max_resource_factor",
    "max_retries",
    "lmnr",
}
# These set other work under SWE-bench's instance ids, so what a model knows of those is no guide.
_BORROWERS = ("swtbench", "swefficiency", "hybridgym")

#: By output folder.
_sweeps: dict[str, Sweep] = {}
_stamps: dict[str, dict[str, dict[str, Any]]] = {}


def hook() -> None:
    from benchmarks.utils import evaluation

    if not hasattr(evaluation, "EvalOutput"):  # another package with this name
        return
    private = ("_get_instances_for_attempt", "_execute_single_attempt")
    require(evaluation.Evaluation, *private, tested="OpenHands/benchmarks at 4e5469e0")
    around(evaluation.Evaluation, "run", _run)
    around(evaluation.Evaluation, "_get_instances_for_attempt", _instances)
    around(evaluation.Evaluation, "_execute_single_attempt", _attempt)


def _run(run: Callable[..., Any], evaluation: Any, **kwargs: Any) -> Any:
    monitor, metadata = launched(), evaluation.metadata
    if monitor.watching and metadata.agent_type != "default":
        raise SetupError(
            f"{metadata.agent_type} cannot be watched: OpenHands does not see its steps"
        )
    with monitor.guard("sweep"):
        if monitor.watching:
            config = metadata.model_dump(mode="json", exclude=_NOT_THE_AGENT)
            config["llm"] = llm_settings(metadata.llm)
            config["prompt_path"] = metadata.prompt_path and Path(metadata.prompt_path).read_text()
            folder, agent = metadata.eval_output_dir, metadata.llm.model
            _sweeps[folder] = monitor.sweep(
                host=HOST, folder=folder, config=config, agent=agent, graded=False
            )
    return run(evaluation, **kwargs)


def _instances(
    choose: Callable[..., list[Any]], evaluation: Any, attempt: int, *args: Any, **kwargs: Any
) -> list[Any]:
    """The critic takes a stopped instance for a failed one, and would have it run twice more."""
    instances = choose(evaluation, attempt, *args, **kwargs)
    if attempt > 1:
        with launched().guard("retries"):
            # From the rows, not from memory, so that it holds after a restart.
            folder = evaluation.metadata.eval_output_dir
            first = lines(*attempt_files(Path(folder))[:1])
            _stamps[folder] = stamps = {line.instance: stamp_of(line.row()) for line in first}
            return [each for each in instances if not stamps.get(each.id, {}).get("stopped")]
    return instances


def _attempt(execute: Callable[..., Any], evaluation: Any, *args: Any, **kwargs: Any) -> Any:
    from benchmarks.utils.critics import evaluate_output

    metadata, slot, stamp = evaluation.metadata, None, None
    with launched().guard("instance"):
        given = signature(execute).bind(evaluation, *args, **kwargs).arguments
        name, attempt = given["instance"].id, given["critic_attempt"]
        if attempt > 1:
            stamp = _stamps.get(metadata.eval_output_dir, {}).get(name)
        elif sweep := _sweeps.get(metadata.eval_output_dir):
            sweep.discard(name)  # what is left of a try that crashed or was killed
            slot = Slot(sweep, _task(evaluation, name), name)
    with within(slot or False):
        result = execute(evaluation, *args, **kwargs)
    with launched().guard("stamp"):
        row = result[0]
        if row is not None and (stamp := slot.finish() if slot else stamp):
            row.test_result[STAMP] = stamp = {**stamp, "final": True}
            if attempt < metadata.n_critic_runs and not stamp["stopped"]:
                stamp["final"] = evaluate_output(metadata.critic, row)
    return result


def _task(evaluation: Any, instance: str) -> str:
    # From the file, since the module may be running as `__main__`.
    runner = Path(type(evaluation).evaluate_instance.__code__.co_filename).parent.name
    return f"{runner}/{instance}" if runner.startswith(_BORROWERS) else instance
