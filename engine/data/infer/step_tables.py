"""Turns an array, or strings of letters, into a table of one step a row."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.frames import from_arrays, from_frame, to_polars
from reverie.engine.data.read.table import RawTable
from reverie.engine.errors import InputError

SEQUENCE = "sequence"
"""The column that tells apart the sequences of such a table."""
LETTER = "letter"
_SHORTEST_STRING = 16
"""Letters. Anything shorter may be a word, which is one symbol."""
_names_letters = re.compile(r"(?i)seq(uence)?|dna|rna|protein").fullmatch


def table_of_array(data: Arrays | RawTable) -> RawTable:
    """An array is [steps], [steps, columns] or [sequences, steps, columns]. Letters are [sequences, steps] too."""
    if not isinstance(data, Arrays):
        return data
    if data.x.dtype == "U1" and data.x.ndim == 2 and data.x.shape[1] > 1:
        return from_frame(to_polars({SEQUENCE: ["".join(row) for row in data.x.tolist()]}), data.name)
    if data.x.ndim < 3:
        return from_arrays(replace(data, y=None))
    x = data.x
    if x.ndim > 3:
        raise InputError(f"This model takes an array of [sequences, steps, columns], and {data.name} is {x.shape}.")
    is_blank = np.asarray((x == "" if x.dtype.kind == "U" else np.isnan(x)).all(2))
    is_padding = np.logical_and.accumulate(is_blank[:, ::-1], 1)[:, ::-1]
    columns = {f"column_{number}": column for number, column in enumerate(x[~is_padding].T, 1)}
    return from_frame(to_polars({SEQUENCE: np.nonzero(~is_padding)[0]} | columns), data.name)


def column_of_strings(table: RawTable) -> str:
    """The column in which each cell is a whole sequence of letters, such as a gene. Empty if there is none."""
    if list(table.cells) == ["name", SEQUENCE] and table.text("name").n_unique() == len(table):
        return SEQUENCE  # These are FASTA's records, which may be copies, or be empty, or hold any character.
    for name, cells in table.cells.items():
        if isinstance(cells, pl.Series) and 2 * cells.n_unique() > len(cells):
            lengths = cells.str.len_chars().fill_null(0).to_numpy()
            is_likely = _names_letters(name) or (len(table.cells) == 1 and np.median(lengths) >= _SHORTEST_STRING)
            if is_likely and lengths.max() > 1 and cells.str.contains(r"^[A-Za-z*.-]+$").all():
                return name
    return ""


def spelled_out(table: RawTable, column: str) -> RawTable:
    """A row for each letter, in capitals. A sequence is called by the table's first column, or else by its number."""
    found = table.find(LETTER) or table.find(column) or column_of_strings(table) or next(reversed(table.cells))
    strings = table.text(found).str.strip_chars().str.to_uppercase()
    if strings.str.len_chars().max() == 1:  # It has one letter a row already.
        keys = {SEQUENCE: table.text(SEQUENCE)} if SEQUENCE in table.cells and found != SEQUENCE else {}
        return from_frame(pl.DataFrame(keys | {LETTER: strings}), table.name)
    require_memory(200 * int(strings.str.len_chars().sum()), f"The letters of {table.name}")
    first = next(iter(table.cells))
    names = table.text(first)
    if first == found or names.drop_nulls().n_unique() < len(names):
        names = pl.Series(np.arange(1, len(table) + 1))
    letters = pl.DataFrame({SEQUENCE: names, LETTER: strings.str.extract_all(".")})
    return from_frame(letters.filter(strings.str.len_chars() > 0).explode(LETTER), table.name)
