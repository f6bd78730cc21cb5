"""The real `swebench-infer`, with folders on a local agent server in place of containers.

Usage: swebench_infer.py SERVER REPOSITORY OUTPUT[,OUTPUT...] ARGUMENT...
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.swebench import run_infer
from openhands.sdk import Workspace


def main(server, repository, outputs, *arguments):
    folders = {}

    def workspace(self, instance, **_):
        with Path(repository).with_name("sandboxes.txt").open("a") as starts:
            starts.write(instance.id + "\n")
        if instance.id.startswith("broken"):
            raise RuntimeError("The image could not be pulled")
        folders[instance.id] = tempfile.mkdtemp(dir=Path(repository).parent)
        return Workspace(host=server, working_dir=folders[instance.id])

    run_infer.SWEBenchEvaluation.prepare_workspace = workspace
    run_infer.SWEBenchEvaluation.get_repo_path = lambda self, instance: folders[instance.id]
    run_infer.SWEBenchEvaluation.get_source_repo_path = lambda self, instance: repository
    run_infer.create_agent_context = lambda: None  # it would clone the public skills
    if part := os.environ.get("TEST_FAULT"):
        from support import inject  # the checkout has a `tests` of its own

        from earlyeval_adapter.live.monitor import launched

        inject(part, launched(), setattr)
    for output in outputs.split(","):
        sys.argv[1:] = [*arguments, "--output-dir", output]
        run_infer.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
