"""The runners of OpenHands/benchmarks, and V0's evaluation scripts.

An instance is one run, however often the host tries it. It is drawn before its workspace is made.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from attrs import asdict

from earlyeval_adapter import Sweep
from earlyeval_adapter.hosts import around, launched, require
from earlyeval_openhands import output
from earlyeval_openhands.instance import HOST, Instance, llm_settings, within
from earlyeval_openhands.logs import benchmark_of

# These choose instances or machines. A pilot and the rest of its job differ only in them.
_NOT_THE_AGENT = {
    *("eval_limit", "selected_instances_file", "eval_output_dir", "max_retries", "lmnr"),
    *("workspace_type", "base_resource_factor", "max_resource_factor"),
    *("acp_agent_name", "acp_agent_version"),
}
_V0_MODULE = "evaluation.utils.shared"
#: By output folder. They are opened once, because the critic's retries change the temperature.
_sweeps: dict[str, Sweep] = {}


def _play(
    sweep: Sweep | None,
    name: str,
    execute: Callable[[], Any],
    row_class: Any,
    *,
    steps: bool = True,
) -> Any:
    """The instance's row, with our stamp. A skipped instance gets one without being run."""
    if sweep is None:
        with within("unwatched"):
            return execute()
    instance, began = Instance(sweep, name, name, in_benchmark=True, steps=steps), time.monotonic()
    earlier = sweep.record(name)
    if earlier and earlier.ended and earlier.outcome is None:  # the critic wants another attempt
        instance.steps, instance.spent["earlier"] = False, asdict(earlier.usage)
    watch = instance.start(resume=bool(instance.spent))
    if watch.stopped:
        row = row_class(instance_id=name, test_result={"git_patch": ""}, history=[])
    else:
        with within(instance):
            row = execute()
        instance.spent["time"] = {"seconds": time.monotonic() - began}
    with sweep.guard("stamp"):
        instance.close()
        if watch.stopped:  # the host leaves a row with an error out of its results
            row.error = None
        instance.end(error=output.is_infrastructure(row.error))
        row.test_result[output.STAMP] = dict(watch.stamp())
    return row


def hook() -> None:
    from benchmarks.utils import evaluation

    if hasattr(evaluation, "EvalOutput"):  # else another package with this name
        private = ("_get_instances_for_attempt", "_process_one_sync")
        require(evaluation.Evaluation, *private, tested="OpenHands/benchmarks at 4e5469e0")
        around(evaluation.Evaluation, "run", _run)
        around(evaluation.Evaluation, "_get_instances_for_attempt", _round)
        around(evaluation.Evaluation, "_process_one_sync", _process)


def _run(run: Callable[..., Any], evaluation: Any, **kwargs: Any) -> Any:
    """No grader sees an instance that raised on every try, so its failure is recorded here."""
    rows, folder = run(evaluation, **kwargs), evaluation.metadata.eval_output_dir
    if sweep := _sweeps.pop(folder, None):
        with sweep.guard("errors"):
            for line in output.unlisted(Path(folder)):
                if output.is_lost(row := line.row()) and sweep.record(line.instance):
                    sweep.grade(line.instance, False, error=output.is_infrastructure(row["error"]))
    return rows


def _round(
    choose: Callable[..., list[Any]], evaluation: Any, attempt: int, planned: list[Any], critic: Any
) -> list[Any]:
    """The critic takes a stopped instance for a failed one, and would have it run twice more."""
    instances, stopped = choose(evaluation, attempt, planned, critic), set()
    folder = evaluation.metadata.eval_output_dir
    with launched().guard("sweep"):
        if attempt > 1:
            first = output.lines(*output.attempt_files(Path(folder))[:1])
            stopped = {
                line.instance for line in first if output.stamp_of(line.row()).get("stopped")
            }
        elif launched().watching:
            _sweeps[folder] = _sweep(evaluation, [each.id for each in planned])
    return [each for each in instances if each.id not in stopped]


def _sweep(evaluation: Any, tasks: list[str]) -> Sweep:
    metadata = evaluation.metadata
    config = metadata.model_dump(mode="json", exclude=_NOT_THE_AGENT)
    prompt = metadata.prompt_path and Path(metadata.prompt_path).read_text()
    # The runner's file, since its module may be running as `__main__`.
    runner = type(evaluation).evaluate_instance.__code__.co_filename
    return launched().sweep(
        host=HOST,
        folder=metadata.eval_output_dir,
        config=config | {"llm": llm_settings(metadata.llm), "prompt_path": prompt},
        agent=metadata.llm.model,
        graded=False,
        benchmark=benchmark_of(config, runner),
        tasks=tasks,
    )


def _process(
    process: Callable[..., Any], evaluation: Any, instance: Any, attempt: int, *args: Any, **kw: Any
) -> tuple[Any, Any]:
    from benchmarks.utils.critics import evaluate_output
    from benchmarks.utils.models import EvalOutput

    def execute() -> Any:
        return process(evaluation, instance, attempt, *args, **kw)[1]

    metadata = evaluation.metadata
    sweep = _sweeps.get(metadata.eval_output_dir)
    if sweep and attempt > 1 and not sweep.record(instance.id):
        sweep = None  # its first attempt was not part of this job
    row = _play(sweep, instance.id, execute, EvalOutput, steps=metadata.agent_type == "default")
    with launched().guard("stamp"):
        if stamp := output.stamp_of(vars(row)):
            stamp["final"] = stamp["stopped"] or evaluate_output(metadata.critic, row)
    return instance, row


def hook_v0() -> None:
    shared = import_module(_V0_MODULE)
    if hasattr(shared, "_process_instance_wrapper"):  # else another package with this name
        around(shared, "_process_instance_wrapper", _process_v0)


def _process_v0(process: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Its iterative mode asks again for a stopped instance, and gets another skipped row."""
    sweep, name, monitor = None, "", launched()
    with monitor.guard("sweep"):
        given = signature(process).bind(*args, **kwargs).arguments
        name, metadata = str(given["instance"]["instance_id"]), given["metadata"]
        # The commit stands for the prompts and tools, which are in the checkout.
        keys = (
            "agent_class",
            "instruction_template_name",
            "git_commit",
            "dataset",
            "max_iterations",
        )
        config = {key: getattr(metadata, key, None) for key in keys}
        if monitor.watching:
            sweep = monitor.sweep(
                host=HOST,
                folder=metadata.eval_output_dir,
                # Its retries raise a temperature of 0 to 0.1, in workers that know of no other.
                config=config | llm_settings(metadata.llm_config) | {"temperature": None},
                agent=metadata.llm_config.model,
                graded=False,
                benchmark=benchmark_of({"dataset": metadata.dataset, "details": metadata.details}),
            )
    row_class = import_module(_V0_MODULE).EvalOutput
    return _play(sweep, name, lambda: process(*args, **kwargs), row_class)
