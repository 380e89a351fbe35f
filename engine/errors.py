"""The faults that users are told about in plain words, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class ReverieError(Exception):
    """A fault whose message is written for the user."""

    exit_status = 1


class InputError(ReverieError, ValueError):
    """Bad usage, settings or data."""

    exit_status = 2


class TrainingError(ReverieError):
    """Training could not go on: it diverged, or ran out of disk or memory."""


class NoMemoryError(TrainingError):
    """Training ran out of the host's memory, or the GPU's."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = {candidate.casefold(): candidate for candidate in known}
    wanted = name.casefold()
    near = [key for key in names if key.endswith((f".{wanted}", f"/{wanted}"))]
    near = near or get_close_matches(wanted, names, n=1)
    if near:
        return InputError(f"Unknown {what} {name!r}. Did you mean {names[near[0]]!r}?")
    listed = ", ".join(list(names.values())[:40]) + (", ..." if len(names) > 40 else "")
    return InputError(f"Unknown {what} {name!r}." + (f" Choose from: {listed}." if names else ""))
