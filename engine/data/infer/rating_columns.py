"""Finds the user, item and rating columns of a table, or that it holds choices with no rating."""

import re
from collections.abc import Sequence

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.infer.names import is_identifier, is_timestamp
from reverie.engine.data.infer.roles import given_roles
from reverie.engine.data.read import numbers
from reverie.engine.data.read.missing import spellings_for
from reverie.engine.data.read.table import RawTable
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings

_USUAL_NAMES = (
    (r"(user|u|customer|cust|reviewer|member|viewer|person|critic|rater)[\W_]*(id)?", r"(user|customer|visitor).*"),
    (
        r"(item|i|movie|film|product|book|song|track|anime|game|business)[\W_]*(id)?|isbn|asin",
        r"title|(item|movie|film|product|book|song).*(id|name|title)|(sku|stockcode|article|artist|video)[\W_]*(id)?",
    ),
    (r"target|ratings?", r"(.*[\W_])?(rating|score|stars|overall|grade)"),
)
"""For the user, the item and the rating: the likeliest names, and then the next."""
_is_time = re.compile(r"(?i)time(?!s([\W_]|$))|date|_at$").search
_is_count = re.compile(
    r"(?i)^(n|num|times)([\W_]|$)|((?<!dis)(?<!ac)counts?|clicks|plays|views|visits|purchases|quantity|qty)$"
).search
_is_detail = re.compile(r"(?i)price|amount|cost|revenue|event|action|category|country|device|brand").search
"""What a log of clicks or orders also holds."""
_MOST_STEPS = 12
"""On a scale that could be written in words."""


def by_usual_names(headings: Sequence[str]) -> list[str | None]:
    """The user, item and rating among these headings, with None for one that has no usual name."""
    return [
        next((name for form in forms for name in headings if re.fullmatch(rf"(?i)[\W_]*({form})[\W_]*", name)), None)
        for forms in _USUAL_NAMES
    ]


def find_rating_columns(table: RawTable, settings: DataSettings) -> tuple[list[str], bool]:
    """The user, item and rating, and whether there are ratings. If not, the third is a count's name, or is empty.

    They come from the settings, then the usual names, and then the order of the columns if that leaves no doubt.
    """
    roles = given_roles(table, settings)
    if settings.target:
        roles[table.require(settings.target, "--target")] = "target"
    free = [name for name in table.cells if roles.get(name) not in ("ignored", "target", "date")]
    if table.headed:  # A column with no name among named ones is a data frame's index.
        free = [name for name in free if name not in ("column_1", "Unnamed: 0")]
    user, item, rating = by_usual_names(free)
    rating = next((name for name, role in roles.items() if role == "target"), rating)
    marked = [name for name in free if roles.get(name) == "category"]
    if len(marked) == 2:
        user, item, _ = by_usual_names(marked)
        free = marked + [name for name in free if name not in marked]
    left = [name for name in free if name not in (user, item, rating)]
    unnamed = [user, item].count(None)
    if table.headed and len(left) > unnamed:
        left = [name for name in left if not (_is_time(name) or is_timestamp(name))]
    if len(left) < unnamed:
        raise _unclear(table)
    ids = [name or left.pop(0) for name in (user, item)]
    are_guessed = unnamed > 0 and len(marked) != 2
    most_left = (0 if rating else 1) + (0 if table.headed else 1)
    if are_guessed and len(left) > most_left:
        raise _unclear(table)
    if rating and roles.get(rating) == "target":
        return [*ids, rating], True
    last, rated = (rating, True) if rating else _rating_or_count(table, left, settings.missing)
    values = _numbers(table, last, settings.missing) if last else np.empty(0)
    if len(values) and values.min() == values.max() > 0:  # Such as a column of ones.
        return [*ids, ""], False
    return [*ids, last], rated


def _rating_or_count(table: RawTable, names: Sequence[str], missing: Sequence[str]) -> tuple[str, bool]:
    """The one among these columns that gives a pair its value, if any does, and whether it is a rating."""
    for name in filter(_is_count, names):
        if len(_numbers(table, name, missing)):
            return name, False
    possible = [name for name in names if _may_be_a_value(table, name, missing)]
    if len(possible) > 1 and table.headed:
        raise _unclear(table)
    if not possible:
        return "", False
    return possible[0], not _are_counts(_numbers(table, possible[0], missing))


def _numbers(table: RawTable, name: str, missing: Sequence[str]) -> Array:
    """Empty if the column is mostly words."""
    spellings = spellings_for(name, missing, table.find)
    parsed = numbers.parse(table, name, spellings)
    values = parsed.values(parsed.mark, spellings)
    values = values[~np.isnan(values)]
    return values if len(values) > len(parsed.invalid) else values[:0]


def _may_be_a_value(table: RawTable, name: str, missing: Sequence[str]) -> bool:
    """A few different words may be ratings, such as like and dislike, and must not pass as choices."""
    if is_identifier(name) or _is_detail(name):
        return False
    values = _numbers(table, name, missing)
    if not len(values):
        return len(table.distinct(name)) <= _MOST_STEPS
    return not 1e7 < np.median(values) < 1e19  # From 20240131 to a Unix time in nanoseconds.


def _are_counts(values: Array) -> bool:
    """Whole numbers that are mostly 1, or have a long tail."""
    if not len(values) or values.min() < 1 or (values % 1).any():
        return False
    median = np.median(values)
    has_tail = values.max() > 10 * median and len(np.unique(values)) > _MOST_STEPS
    return bool(has_tail or (median == 1 and values.max() > 2))


def _unclear(table: RawTable) -> InputError:
    return InputError(
        f"Ratings come as rows of user, item and rating, and it is not clear which those are among the "
        f"{len(table.cells):,} columns of {table.name} ({', '.join(list(table.cells)[:12])}). Name the rating with "
        "--target, and the other two, user first, with --set data.roles.COLUMN=category. If there is no rating, "
        "leave the other columns out with --set data.roles.COLUMN=ignored."
    )
