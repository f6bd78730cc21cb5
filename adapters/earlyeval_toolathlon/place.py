"""Puts the container's client into a Toolathlon checkout, touching only what git ignores."""

from __future__ import annotations

import re
from pathlib import Path

from earlyeval_adapter import client
from earlyeval_adapter.errors import InputError
from earlyeval_adapter.runs.files import replacing
from earlyeval_toolathlon import container, hook

# Toolathlon copies `configs/` into each container, and every entry point imports this file.
_CONFIG = "configs/global_configs.py"
_CLIENT = "configs/earlyeval"
_IMPORT = b"""

# Lets `earlyeval run` watch tasks in their containers, and does nothing otherwise.
try:
    import configs.earlyeval
except Exception:
    pass
"""
_INIT = """\
from pathlib import Path

from .container import activate

activate(Path(__file__).parent)
"""


def is_checkout(folder: Path) -> bool:
    return (folder / "utils/roles/task_agent.py").is_file()


def is_placed(checkout: Path) -> bool:
    config = checkout / _CONFIG
    return config.is_file() and b"import configs.earlyeval" in config.read_bytes()


def place(checkout: Path) -> Path:
    if not is_checkout(checkout):
        raise InputError(f"{checkout}: not a Toolathlon checkout")
    if not (checkout / _CONFIG).is_file():
        raise InputError(f"{checkout / _CONFIG}: make this from global_configs_example.py first")
    folder = copy_client(checkout)
    if not is_placed(checkout):
        with (checkout / _CONFIG).open("ab") as config:
            config.write(_IMPORT)
    return folder


def copy_client(checkout: Path) -> Path:
    """Done again at each launch, so that client and server are always of one release."""
    files = {".gitignore": "*\n", "__init__.py": _INIT}
    for module in (client, container, hook):
        source = Path(str(module.__file__))
        files[source.name] = re.sub(r"(?m)^from earlyeval_[\w.]+\.", "from .", source.read_text())
    folder = checkout / _CLIENT
    try:
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            with replacing(folder / name) as file:
                file.write(text.encode())
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    return folder
