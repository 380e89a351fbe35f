"""Finds files, and writes them so that a crash leaves either all of the old one or all of the new."""

import errno
import json
import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

_WINDOWS_REFUSALS = (5, 32)
"""Access denied, and sharing violation."""
_PATIENCE_SECONDS = 3.0


class InUseError(PermissionError):
    """Windows does not replace, rename or remove a file while any process has it open."""


def once_closed(change: Callable[[], object], path: Path) -> None:
    """Make a change to a file, waiting out a reader such as the app, a virus scanner or a backup."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            change()
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_REFUSALS:
                raise
            if time.monotonic() > deadline:
                raise InUseError(errno.EACCES, "another program has it open, or it is protected", str(path)) from None
        time.sleep(0.005)


def is_there(path: Path) -> bool:
    """`Path.exists` raises for a file in a folder that this user may not enter."""
    return os.path.exists(path)  # noqa: PTH110


def is_rooted(path: str | Path) -> bool:
    """Whether it is absolute on any system. A run may have come from another."""
    return bool(PureWindowsPath(path).root)


def followed(path: str | Path) -> Path:
    """Where a path leads, through any links. `Path.resolve` raises for a loop of them."""
    return Path(os.path.realpath(Path(path).expanduser()))


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place and the mode of `path` only once it is complete and on the disk."""
    draft = path.with_name(f".{os.getpid()}-{threading.get_native_id()}.partial.{path.name[-40:]}")
    try:
        replaces = is_there(path)
        if replaces:
            draft.touch(0o600)  # The old file may be private.
        yield draft
        with draft.open("rb+") as file:
            if replaces:
                shutil.copymode(path, draft)
            os.fsync(file.fileno())
        once_closed(lambda: draft.replace(path), path)
        _sync_folder(path.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


def replace_file(path: Path, content: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)


def strict_json(value: Any, indent: int | None = None) -> str:
    """JSON that any parser takes: a number that is not finite becomes null."""

    def finite(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: finite(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [finite(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), allow_nan=False, indent=indent, default=str)


def _sync_folder(folder: Path) -> None:
    """A file's new name is on the disk only once its folder is."""
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
