"""Writes the user's files as the shell's `>` would, but never in part, and never over an input."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from reverie.engine.errors import InputError
from reverie.engine.files import drafting, followed, is_there

_STANDARD_INPUT, _STANDARD_OUTPUT = 0, 1
_PICTURES = (".png", ".gif")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which goes to `path` once it is complete. A failure is told in plain words."""
    require_writable(path)
    try:
        if _needs_writing_in_place(path):
            with TemporaryDirectory() as folder:
                draft = Path(folder, path.name)
                yield draft
                # The shell has already emptied standard output, unless it is to be added to.
                mode = "ab" if _same_file(path, _STANDARD_OUTPUT) else "wb"
                with draft.open("rb") as content, path.open(mode) as file:
                    shutil.copyfileobj(content, file)
        else:
            followed(path).parent.mkdir(parents=True, exist_ok=True)
            with drafting(followed(path)) as draft:
                yield draft
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def format_of(path: Path, formats: Sequence[str]) -> str:
    """The extension that decides what is written. A pipe or a device needs none, and gets the first format."""
    if path.suffix.lower() in formats:
        return path.suffix.lower()
    if _is_stream(path):
        return formats[0]
    raise InputError(f"The file's name must end in {', '.join(formats[:-1])} or {formats[-1]}; got {path.name!r}.")


def encoding_file(onnx: Path) -> Path:
    """It is written beside an ONNX graph that takes encoded rows."""
    return onnx.with_suffix(".encoding.json")


def require_writable(path: Path) -> None:
    if not (found := _status(path)):
        if os.path.lexists(followed(path)):
            raise InputError(f"Cannot write {path}: its links go round in a loop.")
        folder = next(filter(is_there, followed(path).parents))
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"Cannot write {path}: {folder} is not a folder that takes new files.")
    elif stat.S_ISDIR(found.st_mode):
        raise InputError(f"Cannot write {path}: it is a folder.")
    elif not (found.st_mode & 0o222 and os.access(path, os.W_OK)):  # The mode counts for root too.
        raise InputError(f"Cannot write {path}: it is read-only.")


def would_change(path: Path, source: str | Path) -> bool:
    """Whether writing `path` would change a file, a folder of pictures, or the file behind standard input ("-")."""
    if str(source) == "-":
        return path.is_file() and _same_file(path, _STANDARD_INPUT)
    place = followed(source)
    if not os.path.isdir(place):  # noqa: PTH112
        return not _is_stream(place) and (followed(path) == place or _same_file(path, place))
    if followed(path).is_relative_to(place):
        return followed(path).suffix.lower() in _PICTURES
    return is_there(path) and any(_same_file(path, each) for each in place.rglob("*"))


def _needs_writing_in_place(path: Path) -> bool:
    """A new file under the same name would not reach a pipe or a hard link, and would not keep another's ownership."""
    if not (found := _status(path)):
        return False
    if _is_stream(path) or found.st_nlink != 1 or not os.access(followed(path).parent, os.W_OK):
        return True
    return hasattr(os, "geteuid") and (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid())


def _is_stream(path: Path) -> bool:
    if not (found := _status(path)):
        return False
    if stat.S_ISREG(found.st_mode):
        return path.is_symlink() and _same_file(path, _STANDARD_OUTPUT)
    return not stat.S_ISDIR(found.st_mode)


def _same_file(path: Path, other: Path | int) -> bool:
    first, second = _status(path), _status(other)
    return bool(first and second and os.path.samestat(first, second))


def _status(file: Path | int) -> os.stat_result | None:
    try:
        return os.stat(file)  # noqa: PTH116
    except OSError:
        return None
