"""Notes that bear on how far a result can be trusted, and how a Python caller hears of them."""

import inspect
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile


class Caveat(str):
    """A note that the user should act on, or know before trusting a result. Any other note is routine."""

    __slots__ = ()


class Verdict(Caveat):
    """A caveat about a trained model itself, which is repeated with every answer that it gives."""

    __slots__ = ()


class ReverieWarning(UserWarning):
    """A caveat, as a Python caller gets it."""


def caveats_in(notes: Iterable[str]) -> list[Caveat]:
    """Each caveat once, in order."""
    return list(dict.fromkeys(note for note in notes if isinstance(note, Caveat)))


def about(subject: str, notes: Iterable[str]) -> list[str]:
    """The notes, each led by what it is about. A caveat stays a caveat."""
    return [type(note)(f"{subject}: {note}") for note in notes]


def warn(notes: Iterable[str]) -> None:
    """Issue the caveats among the notes as warnings, at the line that called the engine."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = len(list(takewhile(lambda module: module.startswith(f"{__package__}."), modules)))
    for caveat in caveats_in(notes):
        warnings.warn(str(caveat), ReverieWarning, stacklevel=depth + 1)
