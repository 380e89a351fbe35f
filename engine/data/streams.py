"""Lets data that can be read only once be read several times."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reverie.engine.data.sources import is_stream, keep


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """A stream as a temporary file, and any other source as it is."""
    if not is_stream(source):
        yield source
        return
    with TemporaryDirectory() as folder:
        yield keep(source, Path(folder), "input")
