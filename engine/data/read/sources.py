"""From whatever the user gave (a name, a path, standard input, an object) to arrays or a table."""

from __future__ import annotations

import io
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from reverie.engine.data.hashing import fingerprint
from reverie.engine.data.origin import Origin
from reverie.engine.data.read import arrays
from reverie.engine.data.read.base import NO_HINTS, Arrays, Hints
from reverie.engine.data.read.download import Progress
from reverie.engine.data.read.formats import read_file
from reverie.engine.data.seen import SeenRows
from reverie.engine.errors import InputError, unknown
from reverie.engine.output.files import replacing
from reverie.engine.settings.data import DataSettings

if TYPE_CHECKING:
    from reverie.engine.data.read.table import RawTable

STDIN = "-"


@dataclass(frozen=True)
class Loaded:
    data: Arrays | RawTable
    test: Arrays | RawTable | None = None
    target: str = ""
    """The column to predict, unless the user names another."""
    validation: Arrays | RawTable | None = None

    @classmethod
    def of(cls, data: Arrays | RawTable, target: str = "") -> Loaded:
        """`data`, with the test split that an archive holds as `x_test` and `y_test`, or a folder as `test`."""
        if isinstance(data, Arrays):
            extra = {name.lower(): array for name, array in data.extra.items()}
            if "x_test" in extra:
                return cls(data, arrays.checked(extra["x_test"], extra.get("y_test"), data.name))
            if data.test_rows:
                train, test = data[: -data.test_rows], data[-data.test_rows :]
                unlabelled = test.y is not None and not any(test.y)
                fate = "have no classes, and are left out" if unlabelled else "are the test split"
                note = f"The pictures of the held-out folder, such as {test.keys['file'][0]}, {fate}: {len(test):,}."
                return cls(replace(train, notes=(*data.notes, note)), None if unlabelled else test)
        return cls(data, None, target)

    def separate(self) -> dict[str, Arrays | RawTable]:
        """The splits that have a source of their own, by name."""
        named = {"validation": self.validation, "test": self.test}
        return {name: data for name, data in named.items() if data is not None}

    def fingerprints(self) -> dict[str, str]:
        """A hash of the "data" as read, and one of each separate split. No encoding changes them."""
        return {name: fingerprint(data.contents()) for name, data in {"data": self.data, **self.separate()}.items()}

    def rows(self) -> Arrays | RawTable:
        """The data, with an array of words or documents turned into the table that it is."""
        if not isinstance(self.data, Arrays) or self.data.x.dtype.kind != "U" or self.data.x.dtype == "U1":
            return self.data
        from reverie.engine.data.read.frames import from_arrays

        return from_arrays(self.data)


@dataclass(frozen=True)
class Sources:
    """Names, paths or objects in memory."""

    data: Any
    test: Any
    """None if there is no separate test data."""
    validation: Any
    progress: Progress | None
    origin: Origin | None

    @property
    def seen_earlier(self) -> SeenRows | None:
        return self.origin.seen if self.origin else None

    @classmethod
    def of(
        cls, settings: DataSettings, data: Any, test: Any, progress: Progress | None, origin: Origin | None = None
    ) -> Sources:
        """Objects take the place of the settings' paths."""
        return cls(
            settings.source if data is None else data,
            (settings.test_source or None) if test is None else test,
            settings.validation_source or None,
            progress,
            origin,
        )


def load(settings: DataSettings, sources: Sources, *, aligned: bool = True) -> Loaded:
    """The data and its separate splits, if it has any."""
    names = [name for name in (settings.target, settings.weight, *settings.roles) if name]
    verbatim = [name for name, role in settings.roles.items() if role in ("category", "date", "text")]
    format_1 = settings.readers == "format-1"
    hints = Hints(names, verbatim, settings.picture, settings.decimal == "comma", aligned=aligned, format_1=format_1)
    if sources.origin and not format_1:
        hints = sources.origin.encoding.hints() or hints
    loaded = _load(sources.data, hints, settings.seed, sources.progress)
    if sources.test is None and sources.validation is None:
        return loaded
    if isinstance(loaded.data, Arrays):
        picture = settings.picture or loaded.data.x.shape[1:] if "file" in loaded.data.keys else ()
        hints = Hints(picture=picture, width=loaded.data.x[0].size, first_index=loaded.data.first_index)
    else:
        hints = Hints(list(loaded.data.cells), verbatim, comma=hints.comma or loaded.data.detected_mark == "comma")
    hints = replace(hints, aligned=aligned, format_1=format_1)
    if sources.test is not None:
        test = _load(sources.test, hints, settings.seed, sources.progress)
        loaded = replace(loaded, test=test.test or test.data)
    if sources.validation is not None:
        loaded = replace(loaded, validation=_load(sources.validation, hints, settings.seed, sources.progress).data)
    return loaded


def _load(source: Any, hints: Hints, seed: int, progress: Progress | None) -> Loaded:
    from reverie.engine.data.read import named

    if isinstance(source, str) and source in named.names():
        return named.load_named(source, seed, progress)
    return Loaded.of(read(source, hints))


def locate(source: str) -> str:
    """A source that means the same from any folder: a name stays a name, and a path becomes absolute."""
    from reverie.engine.data.read import named

    if source in ("", STDIN) or source in named.names():
        return source
    return str(_existing(source).absolute())


def _existing(source: str | PathLike[str]) -> Path:
    from reverie.engine.data.read import named

    path = Path(source).expanduser()
    try:
        if str(source) and path.exists():
            return path
        if not path.suffix and len(path.parts) <= 1:
            raise unknown("data set or file", str(source), named.names())
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from None
    if re.match(r"\w+://", str(source)):
        raise InputError(f"{source} is an address. Download it, and give the file.")
    raise InputError(f"There is no file or folder {path}.")


def read(source: Any, hints: Hints = NO_HINTS) -> Arrays | RawTable:
    """One source as arrays or a table. A named set gives its test split, if it has one."""
    from reverie.engine.data.read import named

    if isinstance(source, Arrays) or hasattr(source, "cells"):
        return source  # type: ignore[no-any-return]
    if isinstance(source, str) and source in named.names():
        loaded = named.load_named(source)
        return loaded.test or loaded.data
    if is_stream(source):
        with rereadable(source) as path:
            return read_file(path, hints)
    if isinstance(source, str | PathLike):
        return read_file(_existing(source), hints)
    if _is_frame(source):
        from reverie.engine.data.read.frames import from_frame, to_polars

        return from_frame(to_polars(source), "the data frame")
    x, y = source if _is_pair(source) else (source, None)
    return arrays.checked(x, y, "the array")


def is_stream(source: Any) -> bool:
    """Whether it can be read only once: standard input, a pipe, or an open file."""
    if isinstance(source, str | PathLike):
        return str(source) == STDIN or Path(source).is_fifo()
    return isinstance(source, io.BufferedIOBase)


def _is_pair(source: Any) -> bool:
    return isinstance(source, tuple) and len(source) == 2


def _is_frame(source: Any) -> bool:
    first = source[0] if _is_pair(source) else source
    if hasattr(first, "toarray"):  # One of SciPy's sparse formats is a dict.
        return False
    if isinstance(first, list):  # In an array, every document would take the room of the longest.
        return all(isinstance(each, str) for each in first) and max(map(len, first), default=0) > 1
    return isinstance(first, Mapping) or hasattr(first, "columns") or hasattr(first, "to_frame")


def keep(source: Any, folder: Path, stem: str = "data") -> Path:
    """Store an object or standard input in `folder`, as a file that reads back as the same data."""
    if is_stream(source):
        if isinstance(source, str) and source == STDIN and (sys.stdin is None or sys.stdin.isatty()):
            raise InputError("The data is to come from standard input, but nothing is piped in.")
        path = folder / stem
        with replacing(path) as draft, draft.open("wb") as file:
            if isinstance(source, io.BufferedIOBase):
                shutil.copyfileobj(source, file)
            elif str(source) == STDIN:
                shutil.copyfileobj(sys.stdin.buffer, file)
            else:
                file.write(Path(source).read_bytes())
        return path
    if _is_frame(source):
        from reverie.engine.data.read.frames import to_polars

        path = folder / f"{stem}.parquet"
        with replacing(path) as draft, draft.open("wb") as file:
            to_polars(source).write_parquet(file)
        return path
    path = folder / f"{stem}.npz"
    data = read(source)
    assert isinstance(data, Arrays)
    with replacing(path) as draft:
        np.savez(draft, allow_pickle=False, x=data.x, **({} if data.y is None else {"y": data.y}))
    return path


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """A stream as a temporary file, and any other source as it is."""
    if not is_stream(source):
        yield source
        return
    with TemporaryDirectory() as folder:
        yield keep(source, Path(folder), "input")
