import os
import pty
import signal
import sys

import pytest

COUNTING = """
import signal, sys, time
seen = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
    signal.signal(number, lambda number, _: (seen.append(number), print("seen", flush=True)))
print("ready", flush=True)
while signal.SIGUSR1 not in seen:
    time.sleep(0.01)
sys.exit(10 + len(seen) - 1)
"""


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts background jobs with SIGINT ignored, and children inherit that."""
    old = {n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGINT, signal.SIGHUP)}
    yield
    for number, handler in old.items():
        signal.signal(number, handler)


def count(process):
    # The launcher handles signals in order, so any second copy arrives before this one.
    process.send_signal(signal.SIGUSR1)
    process.communicate(timeout=60)
    return process.returncode - 10


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.slow
def test_each_signal_arrives_once(launch, send):
    process = launch(COUNTING, background=True, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        send(process.pid, number)
        assert process.stdout.readline() == "seen\n"
    assert count(process) == 3


def test_ctrl_c_on_a_terminal_arrives_once_and_the_command_can_read_it(launch):
    keyboard, terminal = pty.openpty()
    process = launch(
        "input()\n" + COUNTING,
        background=True,
        stdin=terminal,
        preexec_fn=lambda: (os.setsid(), os.close(os.open(os.ttyname(0), os.O_RDWR))),
    )
    os.write(keyboard, b"yes\n")
    assert process.stdout.readline() == "ready\n"
    os.write(keyboard, b"\x03")
    assert process.stdout.readline() == "seen\n"
    assert count(process) == 1
    os.close(keyboard), os.close(terminal)


@pytest.mark.parametrize(("name", "code"), [("TERM", -15), ("INT", -2), ("KILL", 137)])
def test_death_by_a_signal_is_passed_on(launch, name, code):
    done = launch(["sh", "-c", f"kill -{name} $$"])
    assert done.returncode == code
    assert "Traceback" not in done.stderr


def test_nohup_still_protects_the_command(launch):
    done = launch(
        [sys.executable, "-c", "import signal; print(signal.getsignal(signal.SIGHUP).name)"],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    assert done.stdout == "SIG_IGN\n"


def test_killing_the_group_leaves_nothing_running(launch):
    script = "import os, time; print(os.getpgrp(), flush=True); time.sleep(600)"
    process = launch(script, background=True, start_new_session=True)
    assert int(process.stdout.readline()) == process.pid
    os.killpg(process.pid, signal.SIGKILL)
    # This returns only once no process holds the pipes, and the command holds them while it lives.
    assert process.communicate(timeout=60) == ("", "")
