"""JSON and JSON Lines: records, columns or rows, on their own or wrapped in an object."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.arrays import checked
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.frames import from_frame
from reverie.engine.data.read.header import HEAD_ROWS, find_header
from reverie.engine.data.read.table import RawTable, column_names
from reverie.engine.data.read.text import read_text
from reverie.engine.data.wording import listed, spell
from reverie.engine.errors import InputError

_USUAL_KEYS = ("data", "records", "rows", "results", "items", "features")
_SPACE = re.compile(r"\s*")


def read_json(path: Path, hints: Hints) -> RawTable | Arrays:
    values = list(_values(read_text(path), path.name))
    notes = []
    rows = values
    if len(values) == 1 and not _is_record(values[0], path, hints):
        key, rows = _only_table(dict(_tables(values[0], "")), path.name)
        if key and len(values[0]) > 1:
            notes.append(f"Read the table under {key!r}.")
    kinds = set(map(type, rows)) - {type(None)}
    if kinds == {list} and isinstance(next(chain.from_iterable(filter(None, rows)), None), list):
        return checked(rows, None, path.name)
    if kinds == {list}:
        rows = _from_grid(rows, path.name, hints)
    elif len(kinds) > 1 and kinds & {dict, list}:
        raise InputError(f"The rows of {path.name} are not all of one kind: objects, lists or plain values.")
    found = dict(_columns("", rows, path.name))
    names = column_names(list(found))
    frame = pl.DataFrame([column.alias(name) for name, column in zip(names, found.values(), strict=True)])
    table = from_frame(frame, path.name)
    return replace(table, notes=[*notes, *table.notes])


def _values(text: str, source: str) -> Iterator[Any]:
    """One value for a document, and one a line for JSON Lines."""
    decoder = json.JSONDecoder()
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise InputError(f"{source}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
        yield value


def _is_record(value: Any, path: Path, hints: Hints) -> bool:
    """Whether a lone value is one row, as a single case to be answered is."""
    if not isinstance(value, dict):
        return not isinstance(value, list)
    plain = [key for key, cell in value.items() if not isinstance(cell, dict | list)]
    nested = [f"{key}.{field}" for key, cell in value.items() if isinstance(cell, dict) for field in cell]
    lines = path.suffix.lower() in (".jsonl", ".ndjson")
    return lines or len(plain) == len(value) or bool({*plain, *nested} & set(hints.names))


def _tables(value: Any, key: str) -> Iterator[tuple[str, list[Any]]]:
    """Each table in a document, as its rows, with the keys that lead to it."""
    if isinstance(value, list) and set(map(type, value)) != {dict, list}:
        yield key, value
    elif isinstance(value, dict) and (rows := _rows(value)) is not None:
        yield key, rows
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from (table for table in _tables(inner, f"{key}.{name}".lstrip(".")) if table[1])


def _rows(value: dict[str, Any]) -> list[Any] | None:
    """An object that is itself a table: of names and rows, of columns, or of columns or records by their index."""
    lists = {key: each for key, each in value.items() if isinstance(each, list) and each}
    if any(isinstance(each[0], dict) for each in lists.values()):
        return None
    if "columns" in lists and all(isinstance(row, list) for row in lists.get("data", [None])):
        return [dict(zip(column_names(list(map(str, lists["columns"]))), row, strict=True)) for row in lists["data"]]
    if len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(lists) == 1 and not isinstance(next(iter(lists.values()))[0], list) and len(value) == 1:
        return [{key: cell} for key, cells in lists.items() for cell in cells]
    if not value or not all(isinstance(each, dict) for each in value.values()):
        return None
    inner = list(next(iter(value.values())))
    if any(isinstance(cell, dict | list) for cell in next(iter(value.values())).values()) and len(value) < 3:
        return None
    numbered = [all(key[:1].isdigit() for key in keys) for keys in (value, inner)]
    if numbered == [False, True] or (numbered[0] == numbered[1] and len(inner) > len(value)):
        index = dict.fromkeys(chain.from_iterable(value.values()))
        value = {row: {name: cells.get(row) for name, cells in value.items()} for row in index}
    counted = all(key.isdigit() and len(key) < 9 for key in value)
    return [record if counted else {"index": key, **record} for key, record in value.items()]


def _only_table(tables: dict[str, list[Any]], source: str) -> tuple[str, list[Any]]:
    """Beside records or rows, a plain list is only a remark on them."""
    nested = {key: rows for key, rows in tables.items() if rows and isinstance(rows[0], dict | list)}
    usual = {key: rows for key, rows in nested.items() if key.rpartition(".")[2].lower() in _USUAL_KEYS}
    for found in (tables, nested, usual):
        if len(found) == 1:
            return next(iter(found.items()))
    if not tables:
        raise InputError(f"{source} is JSON, but holds no table: no list of records, and no columns.")
    held = listed([f"{key!r} ({len(rows):,})" for key, rows in tables.items()], 6)
    raise InputError(f"{source} holds several lists that do not make one table: {held}. Save one table in a file.")


def _from_grid(rows: Sequence[Any], source: str, hints: Hints) -> list[dict[str, Any]]:
    """Lists as records. The first may hold the names."""
    rows = [row for row in rows if row]
    if len(set(map(len, rows))) != 1:
        raise InputError(f"The rows of {source} are not all of one length.")
    names = [""] * len(rows[0])
    if all(isinstance(cell, str) for cell in rows[0]):
        head = [(line, [_text(cell) or "" for cell in row]) for line, row in enumerate(rows[:HEAD_ROWS], 1)]
        if find_header(head, source, hints).headed:
            names, *rows = rows
    names = column_names(names)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _columns(name: str, cells: list[Any], source: str) -> Iterator[tuple[str, pl.Series]]:
    """An object gives a column for each key, and a list of numbers that has one length gives one for each index."""
    kinds = set(map(type, cells)) - {type(None)}
    if dict in kinds and all(isinstance(cell, dict) for cell in cells if cell):
        keys = dict.fromkeys(chain.from_iterable(filter(None, cells)))
        require_memory(24 * len(keys) * len(cells), f"Reading {source}")
        for key in keys:
            inner = [cell.get(key) if cell else None for cell in cells]
            yield from _columns(f"{name}.{key}" if name else key, inner, source)
    elif kinds == {list} and _are_vectors([cell for cell in cells if cell is not None]):
        for index in range(max(len(cell) for cell in cells if cell)):
            yield from _columns(f"{name}.{index + 1}", [cell[index] if cell else None for cell in cells], source)
    elif kinds & {dict, list}:
        yield name, pl.Series([None] * len(cells), dtype=pl.List(pl.Null))  # Skipped with a note, as in any frame.
    elif kinds <= {int, float} and not any(isinstance(cell, int) and abs(cell) >= 2**53 for cell in cells):
        yield name, pl.Series(cells, dtype=pl.Float64)
    else:
        yield name, pl.Series(cells if kinds == {str} else list(map(_text, cells)), dtype=pl.String)


def _are_vectors(lists: Sequence[list[Any]]) -> bool:
    kinds = set(map(type, chain.from_iterable(lists))) - {type(None)}
    return len(set(map(len, lists))) == 1 and bool(kinds) and kinds <= {int, float}


def _text(cell: Any) -> str | None:
    return None if cell is None else spell(cell)
