"""Aligned sequences, as [sequences, positions] of capital letters with "-" for a gap."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.text import read_text
from reverie.engine.errors import InputError

if TYPE_CHECKING:
    from reverie.engine.data.read.table import RawTable

_INSERTS = str.maketrans("", "", "abcdefghijklmnopqrstuvwxyz.")


class UnalignedError(InputError):
    """Sequences differ in length, where an alignment is needed."""

    def __init__(self, source: str, names: Sequence[str], lengths: Sequence[int]) -> None:
        odd = next(place for place, length in enumerate(lengths) if length != lengths[0])
        super().__init__(
            f"The sequences in {source} are not aligned: {names[odd]!r} has {lengths[odd]:,} positions, "
            f"and the first has {lengths[0]:,}. Only the hmm preset takes sequences of different lengths."
        )
        self.source = source
        self.names = names
        self.lengths = lengths

    def __reduce__(self) -> tuple[Any, ...]:
        """An error passes between processes by pickle."""
        return type(self), (self.source, self.names, self.lengths)


def read_fasta(path: Path, hints: Hints) -> Arrays | RawTable:
    """In A2M and A3M, lower case and dots are inserts between the aligned positions. Elsewhere they are not."""
    records = [record.partition("\n") for record in re.split(r"(?m)^\s*>", _text(path))[1:]]
    names = [title.strip() for title, _, _ in records]
    written = ["".join(letters.split()) for _, _, letters in records]
    if not any(written):
        raise InputError(f"{path.name} has names, but no sequences.")
    if not hints.aligned:
        from reverie.engine.data.read.frames import from_frame, to_polars

        return from_frame(to_polars({"name": names, "sequence": written}), path.name)
    if hints.format_1:
        written = [sequence.upper().replace(".", "-") for sequence in written]
    matches = [sequence.translate(_INSERTS) for sequence in written]
    inserted = _one_length(matches) and bool(matches[0].strip("-"))
    if _one_length(written):
        letters = _letters(written)
        inserts = np.strings.islower(letters) | (letters == ".")
        in_columns = bool((inserts == inserts[0]).all())
        if in_columns or not inserted or not np.strings.islower(letters).any():
            return _alignment(letters, inserts[0] & in_columns, names, path.name, hints)
    if inserted:
        note = "Left out the inserts, which are in lower case."
        sites = tuple(range(1, len(matches[0]) + 1))
        return Arrays(_letters(matches), None, path.name, {"name": np.array(names)}, notes=(note,), sites=sites)
    raise UnalignedError(path.name, names, [len(sequence) for sequence in written])


def read_stockholm(path: Path, hints: Hints) -> Arrays:
    from Bio import AlignIO

    # Of the markup, only the line that marks the aligned positions is needed, so a fault in the rest does no harm.
    text = re.sub(r"(?m)^#(?! STOCKHOLM|=GC RF ).*", "", _text(path).lstrip().expandtabs())
    try:
        found = list(AlignIO.parse(io.StringIO(text), "stockholm"))
    except AssertionError:
        raise InputError(f"Cannot read {path.name} as Stockholm: a sequence follows the closing //.") from None
    if len(found) != 1:
        raise InputError(f"{path.name} holds {len(found):,} alignments. Give a file with one.")
    (alignment,) = found
    letters = _letters([str(record.seq) for record in alignment])
    inserts: Array = np.asarray(np.strings.islower(letters).any(axis=0))
    if reference := alignment.column_annotations.get("reference_annotation"):
        inserts = np.isin(list(reference), list(".-~_"))
    inserts &= ~np.strings.isupper(letters).any(axis=0)
    return _alignment(letters, inserts, [record.id for record in alignment], path.name, hints)


def _alignment(letters: Array, inserts: Array, names: Sequence[str], source: str, hints: Hints) -> Arrays:
    """The insert columns go, unless the whole is in lower case or the model was trained with them."""
    notes: tuple[str, ...] = ()
    sites = np.arange(1, letters.shape[1] + 1)
    if inserts.any() and np.strings.isupper(letters).any() and letters.shape[1] != hints.width:
        letters = letters[:, ~inserts]
        sites = sites[~inserts]
        notes = (f"Left out the columns of inserts, which are in lower case: {np.count_nonzero(inserts):,}.",)
    sequences = np.ascontiguousarray(letters).view(f"U{letters.shape[1]}").ravel().tolist()
    capitals = _letters([sequence.upper().replace(".", "-") for sequence in sequences])
    return Arrays(capitals, None, source, {"name": np.array(names)}, notes=notes, sites=tuple(sites.tolist()))


def _text(path: Path) -> str:
    return io.StringIO(read_text(path), None).read()


def _one_length(sequences: Sequence[str]) -> bool:
    return len(set(map(len, sequences))) == 1


def _letters(sequences: Sequence[str]) -> Array:
    return np.array(sequences).view("U1").reshape(len(sequences), -1)
