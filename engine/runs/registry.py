"""Remembers where this user's runs and sweeps are, so that the app's browser finds them from any folder."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from reverie.engine.files import is_there, replace_file

_MOST = {"runs.jsonl": 300, "temporary-runs.jsonl": 20}
"""The latest that are listed. Runs in the system's temporary folder have their own list, and so crowd out no other."""
_LONGEST = 200_000
"""In bytes. A list is then cut down to its latest runs that are still there."""


def remember(folder: Path) -> None:
    """A run is worth more than its entry, so a home that cannot be written is passed over."""
    with suppress(OSError, RuntimeError):
        is_temporary = folder.is_relative_to(Path(tempfile.gettempdir()).resolve())
        path = _list("temporary-runs.jsonl" if is_temporary else "runs.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > _LONGEST:
            replace_file(path, b"".join(map(_line, _latest(path.name)[::-1])))
        with path.open("ab") as file:
            file.write(_line(folder))


def remembered() -> list[Path]:
    """The folders that are still there."""
    return [folder for name in _MOST for folder in _latest(name)]


def _list(name: str) -> Path:
    return platformdirs.user_state_path("reverie") / name


def _line(folder: Path) -> bytes:
    return json.dumps(str(folder)).encode() + b"\n"


def _latest(name: str) -> list[Path]:
    folders = []
    with suppress(OSError, RuntimeError):
        for line in dict.fromkeys(_list(name).read_bytes().splitlines()[::-1]):
            with suppress(ValueError, TypeError):  # A spoilt line costs one entry.
                if is_there(folder := Path(json.loads(line))):
                    folders.append(folder)
            if len(folders) == _MOST[name]:
                break
    return folders
