"""Any source of plain text as one string."""

import unicodedata
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine.data.read import named
from reverie.engine.data.read.archives import unpacked
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.formats import TEXT, identify, reading
from reverie.engine.data.read.sources import is_stream, locate, read, rereadable
from reverie.engine.data.read.text import read_text
from reverie.engine.errors import InputError


def read_prose(source: Any) -> str:
    """A file, a folder of .txt files, standard input, or a list of strings, with one kind of line end."""
    return unicodedata.normalize("NFC", _text(source).replace("\r\n", "\n").replace("\r", "\n"))


def _text(source: Any) -> str:
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        return "\n".join(source)
    if is_stream(source):
        with rereadable(source) as path:
            return _text(path)
    if isinstance(source, str) and named.EMBEDDED.get(source, ("",))[0].endswith(".txt"):
        source = named.embedded(named.EMBEDDED[source][0])
    if isinstance(source, str | PathLike) and source not in named.names():
        path = Path(locate(str(source)))
        with reading(path):
            if path.is_dir():
                return "\n".join(map(read_text, sorted(path.rglob("*.[tT][xX][tT]"))))
            kind = identify(path)
            if kind in (TEXT, "fasta"):
                return read_text(path)
            if kind == "zip":
                with unpacked(path) as (inside, _):
                    if identify(inside) == TEXT:
                        return read_text(inside)
    data = read(source)
    if isinstance(data, Arrays) and data.x.dtype.kind == "U":
        return "\n".join(data.x.ravel().tolist())
    if not isinstance(data, Arrays):
        (name, cells), *others = data.cells.items()
        if not others and not isinstance(cells, np.ndarray):
            return "\n".join(data.written(name))
    raise InputError(f"This model takes plain text, and {data.name} is not text.")
