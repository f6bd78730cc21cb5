"""The real `tb` command, with a temporary folder in place of each container."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from terminal_bench.cli.tb.main import app
from terminal_bench.harness import harness
from terminal_bench.terminal.tmux_session import TmuxSession


class Folder:
    def __init__(self, root):
        self.root = root
        self.attrs = {"Config": {"User": ""}}

    def exec_run(self, command, user=""):
        words = command.split() if isinstance(command, str) else command
        for path in ("/logs", "/tests"):
            words = [word.replace(path, f"{self.root}{path}") for word in words]
        env = {
            "PATH": os.defpath,
            "HOME": self.root,
            "TMUX_TMPDIR": self.root,
            "SHELL": "/bin/bash",
        }
        done = subprocess.run(words, cwd=self.root, env=env, capture_output=True, check=False)
        return SimpleNamespace(exit_code=done.returncode, output=done.stdout)

    def put_archive(self, path, data):
        pass  # a script for recordings, which are off

    def create_session(self, name, **_):
        session = TmuxSession(name, self, disable_recording=True)
        session.start()
        return session

    def copy_to_container(self, paths, container_dir):
        shutil.copy(paths[0], Path(self.root, "tests"))


@contextmanager
def spin_up_terminal(client_container_name, **_):
    with Path("starts").open("a") as starts:
        print(client_container_name, file=starts)
    if client_container_name.startswith("no-sandbox"):
        raise RuntimeError("the image could not be built")
    with tempfile.TemporaryDirectory(prefix="box", ignore_cleanup_errors=True) as root:
        for name in ("logs", "tests"):
            Path(root, name).mkdir()
        try:
            yield Folder(root)
        finally:
            Folder(root).exec_run("tmux kill-server")  # this folder's own


harness.spin_up_terminal = spin_up_terminal
app()
