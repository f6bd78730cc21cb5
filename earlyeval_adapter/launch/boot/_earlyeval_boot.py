"""Waits for a host to be imported, hooks it, and then takes the launcher out of the environment.

Every Python under `earlyeval run` loads this, whatever its version and packages. So it needs only
the standard library of Python 3.7, and imports none of ours until a host turns up.
"""

from __future__ import annotations

import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, NoReturn

FOLDER = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
#: JSON. "modules": the host modules to wait for. "before": what the launcher's variables replaced.
#: "refusal": the file that tells the launcher why a host cannot be watched.
VARIABLE = "EARLYEVAL_BOOT"
#: The launcher's variables, once they are out of the environment. `settings.variable` reads this.
HIDDEN: dict[str, str] = {}


def start() -> None:
    if VARIABLE in os.environ:
        boot = _Boot(json.loads(os.environ[VARIABLE]))
        sys.meta_path.insert(0, boot)
        if boot.plan.get("worker"):
            boot.withdraw()


class _Boot:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.waiting = set(plan["modules"])
        self.withdrawn = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = spec.loader and _Loader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None

    def hook(self, module: str) -> None:
        if module not in self.waiting:
            return
        self.waiting.remove(module)
        # A hook may import another hooked module. Only the outermost call withdraws.
        outermost = not HIDDEN or VARIABLE not in os.environ
        os.environ.update(HIDDEN)
        self._keep()
        try:
            from earlyeval_adapter.launch.environment import install

            install(module)
        except Exception as error:
            self._refuse(module, error)
        if outermost:
            self.withdraw()

    def withdraw(self) -> None:
        """From now on, this process may start an agent's programs. They must see nothing of us."""
        self._keep()
        for name, value in self.plan["before"].items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        path = [entry for entry in _python_path(os.environ) if entry != FOLDER]
        os.environ.pop("PYTHONPATH", None)
        if path:
            os.environ["PYTHONPATH"] = os.pathsep.join(path)
        if not self.withdrawn:
            self.withdrawn = True
            self._reach_workers()

    def _keep(self) -> None:
        if not HIDDEN:
            HIDDEN.update(
                {key: os.environ[key] for key in self.plan["before"] if key in os.environ}
            )
            HIDDEN[VARIABLE] = json.dumps({**self.plan, "worker": True})

    def _for_worker(self, env: Mapping[str, str] | None) -> dict[str, str]:
        env = os.environ if env is None else env
        path = os.pathsep.join([FOLDER, *_python_path(env)])
        return {**env, **HIDDEN, "PYTHONPATH": path}

    def _reach_workers(self) -> None:
        """Hand the variables back to the Pythons that the host itself starts."""
        import _posixsubprocess
        import subprocess
        from functools import wraps

        # multiprocessing and joblib call this directly. subprocess has its own reference by now.
        fork_exec: Any = _posixsubprocess.fork_exec
        init: Any = subprocess.Popen.__init__

        def fork_exec_worker(*args: Any) -> Any:
            if not _is_python(args[0]):
                return fork_exec(*args)
            given = dict(os.fsdecode(pair).split("=", 1) for pair in args[5]) if args[5] else None
            env = [os.fsencode("=".join(pair)) for pair in self._for_worker(given).items()]
            return fork_exec(*args[:5], env, *args[6:])

        @wraps(init)
        def init_worker(popen: Any, args: Any, *more: Any, **options: Any) -> None:
            # Once this process runs agents, a Python that it starts is taken for their tool.
            monitor = getattr(sys.modules.get("earlyeval_adapter.live.monitor"), "Monitor", None)
            runs_agents = monitor and monitor.in_use
            if not (runs_agents or more or options.get("shell")) and _is_python(args):
                options["env"] = self._for_worker(options.get("env"))
            init(popen, args, *more, **options)

        _posixsubprocess.fork_exec = fork_exec_worker
        subprocess.Popen.__init__ = init_worker  # type: ignore[method-assign,assignment]

    def _refuse(self, module: str, error: Exception) -> NoReturn:
        if any(kind.__name__ == "EarlyEvalError" for kind in type(error).__mro__):
            message = str(error)
        elif "earlyeval_adapter.launch.environment" in sys.modules:
            message = f"{module} cannot be watched: {type(error).__name__}: {error}"
        else:
            message = (
                f"{sys.executable} imports {module}, but cannot import earlyeval-adapter "
                f"({error}). Install it there, or use `uv run --with earlyeval-adapter`"
            )
        line = f"{' '.join(message.splitlines())}\n".encode(errors="replace")
        try:
            # The launcher prints it: a host may be hiding this process's stderr.
            os.write(os.open(self.plan["refusal"], os.O_CREAT | os.O_WRONLY | os.O_APPEND), line)
            sys.stdout.flush()
        except OSError:
            os.write(2, b"earlyeval: " + line)
        finally:
            # Not an exception: hosts catch those, and SystemExit in a thread ends only the thread.
            os._exit(2)


class _Loader:
    """Stands in for a host module's loader until the module runs."""

    def __init__(self, loader: Any, boot: _Boot) -> None:
        self._loader, self._boot = loader, boot

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._boot.hook(name)


def _python_path(env: Mapping[str, str]) -> list[str]:
    return env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []


def _is_python(command: Any) -> bool:
    if not (isinstance(command, (list, tuple)) and command):
        return False
    program = os.fsdecode(command[0])
    name = program.rpartition(os.sep)[2].rstrip("0123456789.")
    return program == sys.executable or name in ("python", "uv")
