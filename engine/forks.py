"""What still works in a forked child, which inherits its parent's thread pools without their threads.

torch would wait for those threads for ever, so the child computes with one. Polars cannot be told to.
"""

import os
import sys

from reverie.engine.errors import ReverieError

_inherited: set[str] = set()
"""The libraries with thread pools that were loaded when this process was forked."""


def is_forked() -> bool:
    return bool(_inherited)


def require_safe() -> None:
    if "polars" in _inherited:
        raise ReverieError(
            "This process was forked from one that had loaded Polars, as reading a table does, and it would hang. "
            "Start processes with spawn: multiprocessing.get_context('spawn')."
        )


def vouch() -> None:
    """For a child whose parent imported those libraries and never computed with them, and so started no pool."""
    _inherited.clear()


def _note_libraries() -> None:
    _inherited.update({"torch", "polars"} & sys.modules.keys())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_libraries)
