"""Ratings that nobody gave, of films that do not exist."""

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array

_GENRES = ("Space", "Love", "Ghost", "Heist", "Farce", "Cowboy")
_USERS, _FILMS = 600, 300


def made_up_ratings(rng: Generator) -> dict[str, Array]:
    """One to five stars from a taste for each genre, a film's quality, a user's generosity and noise."""
    genre = np.arange(_FILMS) % len(_GENRES)
    titles = np.array([f"{_GENRES[g]} {film // len(_GENRES) + 1}" for film, g in enumerate(genre)])
    taste, generosity = rng.normal(0, 0.8, (_USERS, len(_GENRES))), rng.normal(0, 0.3, _USERS)
    quality = rng.normal(0, 0.4, _FILMS)
    seen = rng.random((_USERS, _FILMS)) < 0.14 * rng.lognormal(0, 0.5, (_USERS, 1)) * rng.lognormal(0, 0.6, _FILMS)
    user, film = np.nonzero(seen)
    liking = 3.3 + taste[user, genre[film]] + generosity[user] + quality[film] + rng.normal(0, 0.5, len(user))
    return {"user": user + 1, "item": titles[film], "rating": liking.round().clip(1, 5)}


def film_club(rng: Generator) -> dict[str, Array]:
    """Six films in two genres. Each member likes one genre better than the other, and has seen about four films."""
    titles = np.array([f"{genre} {number}" for genre in _GENRES[:2] for number in (1, 2, 3)])
    leaning = rng.choice([-1.3, 1.3], _USERS)
    user, film = np.nonzero(rng.random((_USERS, len(titles))) < 0.7)
    liking = 3 + np.where(film < 3, 1, -1) * leaning[user] + rng.normal(0, 0.6, len(user))
    return {"user": user + 1, "item": titles[film], "rating": liking.round().clip(1, 5)}


SETS = {"made-up-ratings": made_up_ratings, "film-club": film_club}
