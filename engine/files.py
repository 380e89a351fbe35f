"""Finds files, and writes them so that a crash leaves either all of the old one or all of the new."""

import json
import math
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


def is_there(path: Path) -> bool:
    """`Path.exists` raises for a file in a folder that this user may not enter."""
    return os.path.exists(path)  # noqa: PTH110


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
        draft.replace(path)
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
