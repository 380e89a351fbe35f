"""The items that a user has not had, and is likeliest to choose and like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.layouts.ratings import ITEM, RATING, USER, Ratings, latest
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array, to_tensor
from reverie.engine.models.ratings.base import RatingModel
from reverie.engine.models.ratings.recommender import Recommender
from reverie.engine.results.answers import Answer


@dataclass(frozen=True)
class Scored:
    """One model's view of every item, for one user."""

    scores: Array
    expected: Array | None
    """The encoded ratings, if the model has any."""
    seen: Array
    """The items that the user has had."""


def recommend(
    model: Model[Any] | Sequence[Model[Any]], user: object = None, data: Any = None, count: int = 10
) -> Answer:
    """For a `user` of the training data, or for whoever gave the ratings in `data`. Best first.

    `data` holds items and ratings, and may name several users. Ratings of a known user join those that they had.
    The scores and predictions of several models are averaged.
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
    lists = [_best(raters, each, count) for each in zip(*by_model, strict=True)]
    items, values = (np.concatenate(column) for column in zip(*lists, strict=True))
    if not len(items):
        raise InputError("Every item has been rated already, so there is none to recommend.")
    names = np.array(native(encodings[0].names[ITEM]))[items]
    keys = {}
    if rows and rows.users:
        keys[encodings[0].headings[USER]] = np.repeat(rows.users.names, [len(found) for found, _ in lists])
    heading = "prediction" if encodings[0].rated else "score"
    return Answer(names, {"item": names, heading: values}, keys, notes=tuple(dict.fromkeys(notes)))


def _rating_model(model: Model[Any]) -> Recommender[Any]:
    if not isinstance(model, Recommender):
        raise InputError(f"The {model.config.kind} model cannot recommend. Train rbm-ratings or matrix-factorization.")
    return model


def _of_user(model: Recommender[Any], user: object) -> Iterator[Scored]:
    encoding = model.ratings
    number = int(encoding.number(USER, Labels(np.zeros(1, int), [spell(user)]))[0])
    if number == len(encoding.names[USER]):
        raise InputError(f"There is no user {spell(user)!r} in the data. For a new user, give --data their ratings.")
    own = encoding.pairs[:, USER] == number
    items = encoding.pairs[own, ITEM]
    yield _scored(model, items, encoding.values[own], items, number)


def _from_ratings(model: Recommender[Any], rows: Ratings, notes: list[str]) -> Iterator[Scored]:
    encoding = model.ratings
    assert rows.items is not None and rows.values is not None
    items, values = encoding.number(ITEM, rows.items), encoding.code(rows.values)
    known = items < len(encoding.names[ITEM])
    usable = known & ~np.isnan(values)
    if not usable.any():
        example = encoding.names[ITEM][0]
        verb = "rates" if encoding.rated else "names"
        raise InputError(f"No row {verb} an item that the run knows. Its items have names such as {example!r}.")
    low, high = encoding.ends
    slack = (high - low) / 4
    outside = usable & ((values < low - slack) | (values > high + slack))
    if encoding.rated and outside.any():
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
        given = np.concatenate([encoding.values[old], values[new]])
        yield _scored(model, rated[last], given[last], np.concatenate([rated, items[own[known[own]]]]))


def _scored(model: Recommender[Any], items: Array, values: Array, seen: Array, user: int | None = None) -> Scored:
    """For someone who gave the `items` these `values`. Unless they are a trained `user`, they are folded in."""
    chosen = to_tensor(items, model.device, model.dtype).long()
    given = to_tensor(values, model.device, model.dtype)
    shares = model.shares((torch.zeros_like(chosen), chosen, given), 1)[0]
    if not isinstance(model, RatingModel):
        return Scored(to_array(shares), None, seen)
    expected = model.fold_in(chosen, given) if user is None else model.expect(model.pairs_of(user))
    return Scored(to_array(shares * model.liking_of(expected)), to_array(expected), seen)


def _grouped(owners: Array, count: int) -> list[Array]:
    """The rows of each owner, in order."""
    return np.split(np.argsort(owners, kind="stable"), np.bincount(owners, minlength=count).cumsum()[:-1])


def _best(models: Sequence[Recommender[Any]], by_model: Sequence[Scored], count: int) -> tuple[Array, Array]:
    """The items, and their predicted ratings or else their scores."""
    unseen = np.ones(len(by_model[0].scores), bool)
    unseen[np.concatenate([each.seen for each in by_model])] = False
    items = np.flatnonzero(unseen)
    scores = np.mean([each.scores[items] for each in by_model], axis=0)
    ratings = [
        model.ratings.restore_target(each.expected[items].clip(model.ratings.ends[0], model.ratings.ends[1]))
        for model, each in zip(models, by_model, strict=True)
        if each.expected is not None
    ]
    shown = np.mean(ratings, axis=0).round(6) if ratings else scores
    rank = scores if all(model.choice_model for model in models) else shown
    near = np.flatnonzero(rank >= (np.partition(rank, -count)[-count] if count < len(items) else -np.inf))
    best = near[np.lexsort((-scores[near], -rank[near]))[:count]]  # Ratings tie at the top of the scale.
    return items[best], shown[best]
