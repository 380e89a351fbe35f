"""Refuses a job that cannot fit in memory, before it starts."""

import mmap
from contextlib import suppress

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.errors import InputError
from reverie.engine.machine import available_memory

_ALWAYS_FITS = 32 << 20
_HUGE_PAGE = 2 << 20


def size_in_words(n_bytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} TB"


def returnable(length: int) -> Array:
    """Empty float64 whose memory goes back to the system once it is dropped, as the C heap's often does not."""
    if 8 * length < 2 * _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.empty(length)
    memory = mmap.mmap(-1, -(-8 * length // _HUGE_PAGE) * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, count=length)


def require_memory(n_bytes: float, what: str) -> None:
    """Raise unless `n_bytes` more can be allocated. `what` starts the sentence: "This model"."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available_memory()):
        raise InputError(
            f"{what[:1].upper()}{what[1:]} needs {size_in_words(n_bytes)} of memory, "
            f"and {size_in_words(free)} is available."
        )
