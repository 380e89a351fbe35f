"""Tells a file's format from its first bytes, since standard input has no extension, and calls its reader."""

from __future__ import annotations

import codecs
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from reverie.engine.data.read import PICTURE_SUFFIXES, archives, arrays
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.errors import InputError

if TYPE_CHECKING:
    from reverie.engine.data.read.table import RawTable

TEXT = "text"
"""Separated values, prose, or structured text of a kind that has no reader."""

_READERS = {
    TEXT: "delimited:read_delimited",
    "npy": "arrays:read_npy",
    "npz": "arrays:read_npz",
    "idx": "arrays:read_idx",
    "sheet": "sheets:read_sheet",
    "parquet": "frames:read_parquet",
    "picture": "pictures:read_pictures",
    "matlab": "matlab:read_matlab",
    "json": "json_tables:read_json",
    "arff": "arff:read_arff",
    "libsvm": "libsvm:read_libsvm",
    "fasta": "alignments:read_fasta",
    "stockholm": "alignments:read_stockholm",
}
"""The module and function for each format. Some load large libraries, so each is imported when it is needed."""
_HEAD_BYTES = 1 << 18
_SIGNATURES = {
    "npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "idx": rb"\0\0[\x08\x09\x0b-\x0e][\x01-\xff].",
    "sheet": rb"\xd0\xcf\x11\xe0",
    "parquet": rb"PAR1",
    "picture": rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a|RIFF....WEBP",
    "matlab": rb"MATLAB \d\.\d MAT-file|.{124}(\0[\x01\x02]IM|[\x01\x02]\0MI)",
}
_SAVE_AS = "which is not read. Save the data as CSV, Parquet or .npz."
_REFUSALS = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code when loaded. Save it as .npz or CSV.",
    rb".{257}ustar(\0|  \0)|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "an archive that is not read. Unpack it first.",
    rb"\x89HDF|CDF[\x01\x02]": f"an HDF5 or NetCDF file, {_SAVE_AS}",
    rb"SQLite format 3\0": f"a database, {_SAVE_AS}",
    rb"ARROW1\0|FEA1": f"an Arrow file, {_SAVE_AS}",
    rb"RD[XA][23]\n|X\n\0\0\0|\$FL[23]@|<stata_dta>": f"a file of R, SPSS or Stata, {_SAVE_AS}",
    rb"%PDF-|\{\\rtf": f"a document, {_SAVE_AS}",
}
_JSON_VALUE = r'("[^"\n]*+"|-?\d[\d.eE+-]*+|true|false|null|NaN)'
_OPENINGS = {
    "json": r"(\s*+(//|#|/\*|```)[^\r\n]*+)*+"  # With a comment above, it is faulty JSON and still not prose.
    rf"""\s*+(\{{\s*+(["']|\}}|\Z)|\{{ *\r?\n|\[\s*+(\[\s*+[\[{{"\d-]|[{{\]]))"""
    rf"|\s*+\[\s*+{_JSON_VALUE}\s*+(,\s*+{_JSON_VALUE}\s*+)*+(\]\s*+(\Z|\[)|,?\s*+\S*\Z)",
    "arff": r"(?i)(\s*+[%#][^\r\n]*+)*+\s*+@(relation|attribute)\s",
    "stockholm": r"\s*+# STOCKHOLM",
    "fasta": r"(\s*+[#;][^\r\n]*+)*+\s*+>[^\r\n]*+\s++[A-Za-z*.-]++[ \t]*+([\r\n]|\Z)",
}
_FASTA_SUFFIXES = {".fasta", ".fas", ".fa", ".faa", ".fna", ".a2m", ".a3m"}
_LIBSVM_ROW = re.compile(r"([+-]?[\d.][\d.,eE+-]*+(?!:))?(\s*+(qid|\d++):[^\s:,;|]++)++")
_TIMES = re.compile(r"(\S+\s+)??(\d\d?:[0-5]\d\s*)+")


def identify(path: Path) -> str:
    if path.is_dir():
        return "picture"
    with arrays.open_bytes(path) as file:
        start = file.read(_HEAD_BYTES)
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return archives.identify_zip(path) if kind == "zip" else kind
    for signature, what in _REFUSALS.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{path.name} is {what}")
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        return "picture"
    if suffix == ".mat" and b"\0" in start[:20]:  # Version 4 has no signature.
        return "matlab"
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = start.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    for kind, opening in _OPENINGS.items():
        if re.match(opening, text):
            return kind
    if _FASTA_SUFFIXES.intersection(map(str.lower, path.suffixes)) and text.lstrip().startswith(">"):
        return "fasta"
    if suffix in (".json", ".jsonl", ".ndjson") and text.lstrip().startswith(("{", "[", '"', "/", "`")):
        return "json"
    return "libsvm" if _is_libsvm(text) else TEXT


def _is_libsvm(text: str) -> bool:
    """Whether most lines hold index:value pairs that are not times of day. A row of zeros is its label alone."""
    lines = [line.partition("#")[0].strip() for line in text.splitlines()[:200]]
    lines = [line for line in lines if ":" in line or len(line.split()) > 1]
    rows = [line for line in lines if _LIBSVM_ROW.fullmatch(line.removesuffix(":"))]
    return 2 * len(rows) > len(lines) and not all(map(_TIMES.fullmatch, rows))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A file that is unreadable or damaged is bad input."""
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path}: {reason}.") from None


def read_file(path: Path, hints: Hints) -> Arrays | RawTable:
    with reading(path):
        kind = identify(path)
        if hints.format_1 and kind in ("arff", "libsvm", "stockholm"):
            kind = TEXT
        if kind != "zip":
            return _read_as(kind, path, hints)
        with archives.unpacked(path) as (inside, notes):
            data = _read_as(identify(inside), inside, hints)
        if isinstance(data, Arrays):
            return replace(data, notes=(*notes, *data.notes))
        return replace(data, notes=[*notes, *data.notes])


def _read_as(kind: str, path: Path, hints: Hints) -> Arrays | RawTable:
    if kind == "zip":
        raise InputError(f"{path.name} is a zip archive inside another. Unpack the outer one first.")
    reader: Callable[[Path, Hints], Arrays | RawTable] = resolve_name(f"{__package__}.{_READERS[kind]}")
    return reader(path, hints)
