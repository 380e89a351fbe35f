"""Revises the roles of a table's columns for one model: which are its targets, and which it can use."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from reverie.engine.data.infer import names
from reverie.engine.data.infer.column import Column
from reverie.engine.data.infer.roles import CONSTANT, FREE_TEXT, ROW_NUMBER, named_targets
from reverie.engine.data.infer.schema import MNIST_PIXELS, MOST_STATES, PIXEL_RANGE, are_classes
from reverie.engine.data.read import numbers
from reverie.engine.data.read.frames import Y_COLUMN
from reverie.engine.data.read.missing import NO_NUMBER
from reverie.engine.data.read.table import RawTable
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs, Role

_USUAL_TARGETS = ("target", "label", "class", "y")
_WORD = re.compile(rf"(?i)(?!({NO_NUMBER})$)[a-z]")


def inputs_among(columns: Sequence[Column]) -> list[Column]:
    return [column for column in columns if column.kind and column.role not in ("target", "ignored")]


def find_targets(
    table: RawTable, free: Mapping[str, Column], settings: DataSettings, needs: Needs, usual: str
) -> list[str]:
    """Those that the user names, or else a likely one among the `free` columns, to which the user gave no role."""
    if named := named_targets(table, settings):
        return named
    likely = [usual, Y_COLUMN] if usual else [Y_COLUMN]
    if needs.target != "unused" or len(table.cells) == MNIST_PIXELS + 1:
        likely += _USUAL_TARGETS
    for name in map(table.find, likely):
        if name and name in free:
            return [name]
    # Among columns of bits, a lone column of text that differs in every row names the patterns.
    worded = [name for name, column in free.items() if column.kind == "category"]
    takes_patterns = needs.inputs in (("bits",), ("bits", "states"))
    if takes_patterns and len(worded) == 1 < len(free) and table.text(worded[0]).n_unique() == len(table):
        return worded
    return []


def make_target(table: RawTable, column: Column, given: Role | None, needs: Needs, alone: bool) -> None:
    """Decide whether it holds classes or real values. It is `alone` if there is no other target."""
    worded = column.kind == "category" and any(map(_WORD.match, table.labels(column.name, column.spellings).names))
    has_text = worded or len(_parsed(table, column).invalid)
    if column.kind == "date" and has_text:
        raise InputError(f"The target {column.name!r} holds dates, which cannot be predicted.")
    real = column.kind == "number" or (given != "category" and not has_text)
    if real and given != "number" and alone:
        parsed = _parsed(table, column)
        values = parsed.values(column.style or parsed.mark, column.spellings)
        real = not are_classes(values, wanted=needs.target == "classes")
        if not real and column.kind == "number" and np.isnan(values).any():
            # A dash or a typing error among numbered classes is not one more class.
            strays = table.present(column.name, column.spellings).filter(np.isnan(values)).drop_nulls()
            column.spellings = [*column.spellings, *strays.unique().sort()]
    if not real and not alone:
        raise InputError(f"Several targets must all be numbers, and {column.name!r} is not.")
    column.use_as("number" if real else "category")
    column.role = "target"
    column.reason = "real values" if real else "classes"


def keep_constant_units(
    table: RawTable, columns: Sequence[Column], free: Sequence[Column], needs: Needs, picture: list[int]
) -> list[int]:
    """A pixel or a unit that never changes is still part of each pattern. Gives the shape of a picture, if any."""
    inputs = inputs_among(columns)
    if any(column.kind != "number" for column in inputs):
        return picture
    constants = [column for column in free if column.reason == CONSTANT and not len(_parsed(table, column).invalid)]
    units = inputs + constants
    if len(units) == MNIST_PIXELS and not picture and _are_within(table, units, *PIXEL_RANGE):
        picture = [28, 28]
    discrete = needs.inputs[0] not in ("real", "unit") and are_whole(table, units)
    most = np.inf if "counts" in needs.inputs else MOST_STATES
    if picture or (discrete and _are_within(table, units, -MOST_STATES, most)):
        for column in constants:
            column.role = column.kind = "number"
            column.reason = ""
    return picture


def use_last_resorts(columns: Sequence[Column], free: Sequence[Column], needs: Needs) -> None:
    """Use free text, or else a counter, if there is no other input. A model of counts prefers text to the rest."""
    if not inputs_among(columns) or needs.inputs[0] == "counts":
        for column in free:
            if column.reason == FREE_TEXT:
                column.use_as("text")
    if not inputs_among(columns):
        for column in free:
            if column.reason == ROW_NUMBER:
                column.use_as("number")
    if "counts" in needs.inputs and any(column.role == "text" for column in columns):
        for column in free:
            if column.role in ("number", "category"):
                column.ignore("only the text is modelled")


def ignore_group_id(group: Column, columns: Sequence[Column]) -> None:
    """No held-out row has a group's id that was trained on, so there is nothing to learn from it."""
    inputs = inputs_among(columns)
    named = names.is_id(group.name) or group.name.lower().endswith("id")
    numbered = group.kind == "number" and names.is_subject(group.name)
    if (named or numbered) and group in inputs and len(inputs) > 1:
        group.ignore("the id of a group")
        group.key = True


def are_whole(table: RawTable, columns: Sequence[Column]) -> bool:
    return not any((_parsed(table, each).point[:2000] % 1 > 0).any() for each in columns if each.kind != "text")


def _are_within(table: RawTable, columns: Sequence[Column], low: float, high: float) -> bool:
    values = (_parsed(table, each).values(each.style, each.spellings) for each in columns)
    return not any(((column < low) | (column > high)).any() for column in values)


def _parsed(table: RawTable, column: Column) -> numbers.Parsed:
    return numbers.parse(table, column.name, column.spellings)
