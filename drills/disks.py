"""A disk that fills, and a folder that cannot be written: by mounts where those are allowed, and without."""

import ctypes
import json
import os
import resource
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from drills import kills
from drills.commands import LIBC, Preparation, assert_same, reverie, untouched
from drills.faults import RUN, killed_midway
from reverie.engine.runs.folder import RunFolder

_NEW_MOUNT_NAMESPACE = 0x20000
_CAPABILITIES_VERSION = 0x20080522


class Unavailable(Exception):
    """This machine does not allow the test."""


@contextmanager
def _small_disk() -> Iterator[Path]:
    """A tmpfs that only this process and its children see, so that it goes when they do."""
    disk = Path("disk")
    disk.mkdir()
    if not hasattr(LIBC, "unshare") or LIBC.unshare(_NEW_MOUNT_NAMESPACE):
        raise Unavailable("mounting is not allowed")
    try:
        subprocess.run(["mount", "--make-rprivate", "/"], check=True, capture_output=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable("mounting is not allowed") from None
    try:
        yield disk
    finally:
        subprocess.run(["umount", disk], check=True)


def _before_save(number: int, act: Callable[[], object]) -> Preparation:
    saves = iter(range(number + 1))

    def visit(moment: str, call: Callable[[], Any]) -> Any:
        if moment == "saving" and next(saves, None) == number:
            act()
        return call()

    return lambda _: kills.watch(visit)


def _fills(run: Path, fill: Callable[[], object], free: Callable[[], object], reason: str, unbroken: Path) -> None:
    """At the first checkpoint, which leaves no folder, and then at a later one."""
    reverie(*RUN, "--out", run, prepare=_before_save(0, fill)).expect(1, reason)
    assert not run.exists(), "A run that could not start left a folder"
    free()
    ending = reverie(*RUN, "--out", run, "--json", prepare=_before_save(2, fill)).expect(1, reason, "reverie resume")
    assert json.loads(ending.out)["status"] == "failed"
    reverie("predict", run, "--data", "data/table.csv").expect(0)
    reverie("resume", run, prepare=_before_save(0, fill)).expect(1, reason)
    free()
    reverie("resume", run).expect(0)
    assert_same(run, unbroken)


def full_disk(unbroken: Path) -> None:
    with _small_disk() as disk:

        def fill() -> None:
            with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
                while filler.write(bytes(4096)):
                    pass

        _fills(disk / "run", fill, (disk / "filler").unlink, "No space left", unbroken)


def file_size_limit(unbroken: Path) -> None:
    """The system cuts a write short and refuses the rest, as on a full disk. Anyone may set such a limit."""

    def fill() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))

    _fills(Path("run"), fill, lambda: None, "File too large", unbroken)


def _only_reads(run: Path, unbroken: Path, prepare: Preparation = lambda _: None) -> None:
    with untouched(run.parent):
        reverie(*RUN, "--out", run.parent / "new", prepare=prepare).expect(2, "Cannot make the run folder")
        reverie("resume", run, prepare=prepare).expect(2, "read-only", "--out")
        reverie("predict", run, "--data", "data/table.csv", "--out", run / "p.csv", prepare=prepare).expect(2, "Cannot")
        reverie("predict", run, "--data", "data/table.csv", prepare=prepare).expect(0)
        reverie("stop", run, prepare=prepare).expect(0, "not running")
        reverie("resume", run, "--out", "copy", prepare=prepare).expect(0)
    assert RunFolder(run).summary().status == "stopped"
    assert_same("copy", unbroken)


def read_only_disk(unbroken: Path) -> None:
    with _small_disk() as disk:
        shutil.copytree(killed_midway(), disk / "run")
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        _only_reads(disk / "run", unbroken)


def read_only_folder(unbroken: Path) -> None:
    def obey_permissions(_: ExitStack) -> None:
        """Root does not, until it gives up its capabilities."""
        if os.geteuid() == 0:
            assert not LIBC.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)())

    shutil.copytree(killed_midway(), "shelf/run")
    subprocess.run(["chmod", "-R", "a-w", "shelf"], check=True)
    try:
        _only_reads(Path("shelf/run"), unbroken, obey_permissions)
    finally:
        subprocess.run(["chmod", "-R", "u+w", "shelf"], check=True)
