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

_USER = "user|u|customer|cust|reviewer|member|viewer|person|critic|rater"
_ITEM = "item|i|movie|film|product|book|song|track|anime|game|business"
_KEY = r"[\W_]*(id|no|nr|number|code|key)?"
_USUAL_NAMES = (
    (
        rf"({_USER})[\W_]*(id)?",
        rf"({_USER}|client|buyer|shopper|visitor|listener|reader|subscriber|account|household){_KEY}",
        r"(user|customer|visitor).*",
    ),
    (
        rf"({_ITEM})[\W_]*(id)?|isbn|asin",
        rf"title|({_ITEM})[\W_]*(name|title|no|number|code|key)|(sku|stockcode|article|artist|video){_KEY}",
        r"(item|movie|film|product|book|song).*(id|name|title)",
    ),
    (r"target|ratings?", r"(.*[\W_])?(rating|score|stars|overall|grade)"),
)
"""For the user, the item and the rating: the likeliest names, and then the next."""
_is_order = re.compile(rf"(?i)(order|invoice|transaction|receipt|basket){_KEY}").fullmatch
_is_time = re.compile(r"(?i)time(?!s([\W_]|$))|date|_at$").search
_is_count = re.compile(
    r"(?i)^(n|num|times)([\W_]|$)|((?<!dis)(?<!ac)counts?|clicks|plays|views|visits|purchases|quantity|qty)$"
).search
_is_detail = re.compile(
    r"(?i)price|amount|cost|revenue|total$|discount|payment|event|action|category|country|device|brand|channel|store$"
).search
"""What a log of clicks or orders also holds."""
_MOST_STEPS = 12
"""On a scale that could be written in words."""
_TELLING_REPEATS = 20
"""So many ratings would not all agree with their user's or their item's first."""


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
    left.sort(key=lambda name: bool(_is_order(name)))  # Orders stand for users only if nothing else can.
    ids = [name or left.pop(0) for name in (user, item)]
    are_guessed = unnamed > 0 and len(marked) != 2
    most_left = (0 if rating else 1) + (0 if table.headed else 1)
    if are_guessed and len(left) > most_left:
        raise _unclear(table)
    if rating and roles.get(rating) == "target":
        return [*ids, rating], True
    last, rated = (rating, True) if rating else _rating_or_count(table, left, ids, settings.missing)
    values = _numbers(table, last, settings.missing) if last else np.empty(0)
    if len(values) and values.min() == values.max() > 0:  # Such as a column of ones.
        return [*ids, ""], False
    return [*ids, last], rated


def _rating_or_count(
    table: RawTable, names: Sequence[str], ids: Sequence[str], missing: Sequence[str]
) -> tuple[str, bool]:
    """The one among these columns that gives a pair its value, if any does, and whether it is a rating."""
    for name in filter(_is_count, names):
        if len(_numbers(table, name, missing)):
            return name, False
    if any(map(_is_order, names)):
        return "", False
    possible = [name for name in names if _may_be_a_value(table, name, missing)]
    possible = [name for name in possible if not any(_describes(table, name, owner) for owner in ids)]
    if len(possible) > 1 and table.headed:
        raise _unclear(table)
    if not possible:
        return "", False
    values = _numbers(table, possible[0], missing)
    if not len(values) and len(table.distinct(possible[0])):
        raise InputError(
            f"{table.name}: the column {possible[0]!r} may be the rating, but is not a number. Write it as numbers or, "
            f"if it is no rating, leave it out with --set data.roles.{possible[0]}=ignored."
        )
    return possible[0], not _are_counts(values)


def _describes(table: RawTable, name: str, owner: str) -> bool:
    """Whether a column varies, yet never within one user or item, as an age or a year of release does."""
    owners, values = table.labels(owner), table.labels(name)
    given = (owners.codes >= 0) & (values.codes >= 0)
    count = len(np.unique(owners.codes[given]))
    pairs = np.unique(owners.codes[given].astype(np.int64) * len(values.names) + values.codes[given])
    return len(values.names) > 1 and len(pairs) == count and int(given.sum()) - count >= _TELLING_REPEATS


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
