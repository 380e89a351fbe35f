"""Spares the process the work of tidying up after its imports, which would be a fifth of a small command's time."""

import atexit
import ctypes
import gc
import sys
from functools import cache

from reverie.engine.settings.kinds import ran_users_code

_FIRST_COLLECTION = 1_000_000
"""In new objects. Importing torch, Numba and Polars, and compiling a net's kernels, makes fewer."""
_LATER_COLLECTIONS = 50_000


@cache
def avoid() -> None:
    """Look for no garbage among the imports, and take nothing apart at exit that the system frees at once."""
    gc.set_threshold(_FIRST_COLLECTION)
    gc.callbacks.append(_collect_as_usual)
    atexit.register(_leave_quickly)


def settle() -> None:
    """Say that all is imported. Each full collection would otherwise walk all of torch."""
    gc.freeze()
    _collect_as_usual()


def _collect_as_usual(*_: object) -> None:
    if _collect_as_usual in gc.callbacks:
        gc.callbacks.remove(_collect_as_usual)
        gc.set_threshold(_LATER_COLLECTIONS)


def _leave_quickly() -> None:
    """Collect no garbage, and end the process before torch's C++ unregisters each of its operations."""
    if ran_users_code():  # It may have left a file open, which only a collection would close.
        gc.unfreeze()
        return
    gc.freeze()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        # glibc calls its exit handlers last to first, once Python has ended, and passes this one the status.
        libc.on_exit(libc._exit, None)
