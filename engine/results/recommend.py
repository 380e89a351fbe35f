"""The items that a user has not rated and is expected to like best."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.layouts.ratings import ITEM, RATING, USER, RatingEncoding, Ratings, latest
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array, to_tensor
from reverie.engine.models.ratings.base import RatingModel
from reverie.engine.results.answers import Answer

Expected = tuple[Array, Array]
"""For one user, the encoded rating expected for every item, and the items that they have rated."""


def recommend(
    model: Model[Any] | Sequence[Model[Any]], user: object = None, data: Any = None, count: int = 10
) -> Answer:
    """For a `user` of the training data, or for whoever gave the ratings in `data`. Best first.

    `data` holds items and ratings, and may name several users. Ratings of a known user join those that they had.
    The predictions of several models are averaged.
    """
    raters = [_rating_model(each) for each in (model if isinstance(model, Sequence) else [model])]
    encodings = [rater.ratings for rater in raters]
    if any(encoding.names[ITEM] != encodings[0].names[ITEM] for encoding in encodings):
        raise InputError("These runs know different items, so their recommendations cannot be averaged.")
    if (user is None) == (data is None):
        raise InputError("Give either --user, for someone in the training data, or --data with someone's ratings.")
    if count < 1:
        raise InputError(f"The number of items must be at least 1; got {count}.")
    rows = None if data is None else encodings[0].read(data, (ITEM, RATING), (ITEM, RATING))
    notes = list(rows.notes) if rows else []
    by_model = [_from_ratings(each, rows, notes) if rows else _of_user(each, user) for each in raters]
    lists = [_best(encodings, each, count) for each in zip(*by_model, strict=True)]
    items, values = (np.concatenate(column) for column in zip(*lists, strict=True))
    if not len(items):
        raise InputError("Every item has been rated already, so there is none to recommend.")
    names = np.array(native(encodings[0].names[ITEM]))[items]
    keys = {}
    if rows and rows.users:
        keys[encodings[0].headings[USER]] = np.repeat(rows.users.names, [len(found) for found, _ in lists])
    return Answer(names, {"item": names, "prediction": values}, keys, notes=tuple(dict.fromkeys(notes)))


def _rating_model(model: Model[Any]) -> RatingModel[Any]:
    if not isinstance(model, RatingModel):
        raise InputError(f"The {model.config.kind} model cannot recommend. Train rbm-ratings or matrix-factorization.")
    return model


def _of_user(model: RatingModel[Any], user: object) -> Iterator[Expected]:
    encoding = model.ratings
    number = int(encoding.number(USER, Labels(np.zeros(1, int), [spell(user)]))[0])
    if number == len(encoding.names[USER]):
        raise InputError(f"There is no user {spell(user)!r} in the data. For a new user, give --data their ratings.")
    yield to_array(model.expect(model.pairs_of(number))), encoding.pairs[encoding.pairs[:, USER] == number, ITEM]


def _from_ratings(model: RatingModel[Any], rows: Ratings, notes: list[str]) -> Iterator[Expected]:
    encoding = model.ratings
    assert rows.items is not None and rows.values is not None
    items, values = encoding.number(ITEM, rows.items), encoding.code(rows.values)
    known = items < len(encoding.names[ITEM])
    usable = known & ~np.isnan(values)
    if not usable.any():
        example = encoding.names[ITEM][0]
        raise InputError(f"No row rates an item that the run knows. Its items have names such as {example!r}.")
    low, high = encoding.ends
    slack = (high - low) / 4
    outside = usable & ((values < low - slack) | (values > high + slack))
    if outside.any():
        scale = " to ".join(f"{end:.4g}" for end in encoding.restore_target(np.array(encoding.ends)))
        raise InputError(f"The rating {rows.values[outside][0]:g} is off the scale that the run learned, {scale}.")
    if not usable.all():
        notes.append(
            Caveat(f"Left out rows with no rating, or an item that the run does not know: {(~usable).sum():,}.")
        )
    users = rows.users or Labels(np.zeros(len(items), int), [""])
    if (users.codes < 0).any():
        raise InputError(f"Row {np.argmax(users.codes < 0) + 1:,} names no user.")
    before = _grouped(encoding.pairs[:, USER], len(encoding.names[USER]) + 1)
    numbers = encoding.number(USER, Labels(np.arange(len(users.names)), users.names))
    if returning := np.count_nonzero(numbers < len(encoding.names[USER])):
        notes.append(f"Users that the run knows, whose earlier ratings count too: {returning:,}.")
    for number, own in zip(numbers, _grouped(users.codes, len(numbers)), strict=True):
        old, new = before[number], own[usable[own]]
        rated = np.concatenate([encoding.pairs[old, ITEM], items[new]])
        last = latest(np.column_stack([0 * rated, rated]))
        given = rated[last], np.concatenate([encoding.values[old], values[new]])[last]
        expected = model.fold_in(*(to_tensor(array, model.device, model.dtype) for array in given))
        yield to_array(expected), np.concatenate([rated, items[own[known[own]]]])


def _grouped(owners: Array, count: int) -> list[Array]:
    """The rows of each owner, in order."""
    return np.split(np.argsort(owners, kind="stable"), np.bincount(owners, minlength=count).cumsum()[:-1])


def _best(encodings: Sequence[RatingEncoding], by_model: Sequence[Expected], count: int) -> tuple[Array, Array]:
    """The items and their predictions. Those that tie at the top of the scale go by how far beyond it they lie."""
    unseen = np.ones(len(encodings[0].names[ITEM]), bool)
    unseen[np.concatenate([seen for _, seen in by_model])] = False
    items = np.flatnonzero(unseen)
    expected = [each[items] for each, _ in by_model]
    held = [
        encoding.restore_target(each.clip(encoding.ends[0], encoding.ends[1]))
        for encoding, each in zip(encodings, expected, strict=True)
    ]
    predicted = np.mean(held, axis=0).round(6)
    near = np.flatnonzero(predicted >= (np.partition(predicted, -count)[-count] if count < len(items) else -np.inf))
    best = near[np.lexsort((-np.sum(expected, axis=0)[near], -predicted[near]))[:count]]
    return items[best], predicted[best]
