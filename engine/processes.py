"""Starts and interrupts other processes of Reverie, in the ways of each system."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

INTERRUPTIBLE: int = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
"""The `creationflags` of a process that `interrupt` is to reach. Windows interrupts only a whole group."""


def python(module: str, *arguments: object) -> list[str]:
    """The command that runs a module. -P keeps the working directory's files from shadowing a library."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def start_apart(command: list[str], **streams: Any) -> subprocess.Popen[bytes]:
    """Neither ctrl+c nor the closing of this terminal reaches the process."""
    if sys.platform == "win32":
        hidden_console = subprocess.CREATE_NO_WINDOW
        # An SSH server ends all of the session's job, so the process leaves that, unless the job forbids it.
        with suppress(PermissionError):
            flags = hidden_console | subprocess.CREATE_BREAKAWAY_FROM_JOB
            return subprocess.Popen(command, creationflags=flags, **streams)
        return subprocess.Popen(command, creationflags=hidden_console, **streams)
    return subprocess.Popen(command, start_new_session=True, **streams)


def interrupt(pid: int) -> None:
    """As ctrl+c would. Windows needs a console to carry that, and without one the process is ended outright."""
    with suppress(OSError):  # It has ended already.
        if sys.platform != "win32":
            os.kill(pid, signal.SIGINT)
        elif not ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_BREAK_EVENT, pid):
            os.kill(pid, signal.SIGTERM)


def heed_interrupts() -> None:
    """Windows sends `interrupt` as ctrl+break, which would otherwise end this process on the spot."""
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, lambda *_: signal.raise_signal(signal.SIGINT))
