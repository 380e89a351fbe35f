"""Bytes into text, and the kinds of text that are neither a table nor prose."""

import re
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from reverie.engine.data.read.arrays import read_bytes
from reverie.engine.errors import InputError

_HEAD = 1 << 14
_STRUCTURES = {
    "XML or HTML": r"(?s)\s*<([?!]|[A-Za-z].*(</[A-Za-z]|/>))",
    "YAML": r"\s*(%YAML|---\s+(- )?[\w-]+:\s)",
    "SQL": r"(?is)(\s*+(--[^\n]*+|/\*.*?\*/;?))*+\s*"
    r"(create table \S+ ?\(|insert into \S+ ?(\(|values)|drop table if|pragma \w+=)",
    "a Matrix Market file": r"%%MatrixMarket",
    "Octave's text format": r"# Created by Octave",
    "FASTQ": r"@\S.*\s+[A-Za-z]+\s+\+",
    "a Clustal, NEXUS, PHYLIP or GenBank file": r"CLUSTAL|MUSCLE \(|#NEXUS|LOCUS {3}|\s*\d+ +\d+\s*\n\S+ +[A-Z -]{20}",
    "BibTeX": r"\s*@[A-Za-z]+\{",
}
_SETTING = re.compile(r"""\s*(- |---|\[.+\]\s*$|[\w."'-]+(:\s|:$| ?=))""")
_NESTING = re.compile(r"(\s+|\s*- )[\w.-]+:(\s|$)|\[+[\w. -]+\]+\s*$")


def decode(content: bytes, name: str) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""
    # A table is not prose. Left to judge which reading looks most like it, the library garbles some good UTF-8.
    unjudged: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": 1e9, "preemptive_behaviour": False}
    found = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], **unjudged).best()
    if found is None or 10 * str(found).count("\0", 0, 4096) > min(len(content), 4096):
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor any other format that is read.")
    return str(found)


def read_text(path: Path) -> str:
    """A whole file, compressed or not."""
    return decode(read_bytes(path), path.name)


def refuse_structure(text: str, path: Path) -> None:
    """Stop at the start of a structured file that has no reader, which would otherwise pass for prose or a table."""
    for what, opening in _STRUCTURES.items():
        if re.match(opening, text[:_HEAD]):
            raise InputError(f"{path.name} looks like {what}, which is not read. Save the data as CSV or JSON.")
    lines = [line for line in text[:_HEAD].splitlines() if line.strip() and not line.lstrip().startswith(("#", ";"))]
    nested = any(map(_NESTING.match, lines)) and sum(map(bool, map(_SETTING.match, lines))) > 0.8 * len(lines)
    if nested or {".yaml", ".yml", ".toml", ".ini"} & set(map(str.lower, path.suffixes)):
        raise InputError(f"{path.name} looks like YAML, TOML or INI, which is not read. Save the data as CSV or JSON.")
