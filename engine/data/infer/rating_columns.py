"""Finds the user, item and rating columns of a table."""

import re
from collections.abc import Sequence

from reverie.engine.data.infer.roles import given_roles
from reverie.engine.data.read.table import RawTable
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings

_USUAL_NAMES = (
    (r"(user|u|customer|cust|reviewer|member|viewer|person|critic|rater)[\W_]*(id)?", r"(user|customer).*"),
    (
        r"(item|i|movie|film|product|book|song|track|anime|game|business)[\W_]*(id)?|isbn|asin",
        r"title|(item|movie|film|product|book|song).*(id|name|title)",
    ),
    (r"target|ratings?", r"(.*[\W_])?(rating|score|stars|overall|grade)"),
)
"""For the user, the item and the rating: the likeliest names, and then the next."""


def by_usual_names(headings: Sequence[str]) -> list[str | None]:
    """The user, item and rating among these headings, with None for one that has no usual name."""
    return [
        next((name for form in forms for name in headings if re.fullmatch(rf"(?i)[\W_]*({form})[\W_]*", name)), None)
        for forms in _USUAL_NAMES
    ]


def find_rating_columns(table: RawTable, settings: DataSettings) -> list[str]:
    """What the settings say, then the usual names, and then the order of the columns if that leaves no doubt."""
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
    found = [user, item, rating]
    left = [name for name in free if name not in found]
    if len(left) > found.count(None) and table.headed:
        left = [name for name in left if not re.search("(?i)time|date", name)]
    spare = len(left) - found.count(None)
    is_clear = spare == 0 or (spare == 1 and not table.headed) or (len(marked) == 2 and rating is not None)
    if None in found and not is_clear:
        raise InputError(
            f"Ratings come as rows of user, item and rating, and it is not clear which those are among the "
            f"{len(table.cells):,} columns of {table.name} ({', '.join(list(table.cells)[:12])}). Name the rating with "
            "--target, and the other two, user first, with --set data.roles.COLUMN=category."
        )
    return [name or left.pop(0) for name in found]
