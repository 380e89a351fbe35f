"""Works through a large array a block of rows at a time, on a few threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.machine import usable_cpus

T = TypeVar("T")
U = TypeVar("U")
_SIDE_BY_SIDE = 32
_MOST_HANDOVERS = 16
"""Handing a small block to a thread takes about as long as working on it, so blocks go several at a time."""
_WORKER = "data-worker"
"""Names the threads of `in_threads`, which start no more of their own."""


def blocks(rows: int, width: int, cells: int = 1 << 17) -> Iterator[slice]:
    """Runs of rows small enough that their float64 temporaries stay in the processor's cache."""
    step = max(1, cells // max(width, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def workers() -> int:
    """One for each CPU that the process may use, up to the few that the memory bus can feed."""
    return min(4, usable_cpus())


def extremes(values: Array) -> tuple[Any, Any]:
    """The least and the greatest value of each column, skipping missing values."""

    def of_block(block: slice) -> tuple[Any, Any]:
        return _reduced(np.fmin, values[block]), _reduced(np.fmax, values[block])

    lows, highs = zip(*in_threads(of_block, blocks(len(values), values[0].size), values.size // 4), strict=True)
    return np.fmin.reduce(lows), np.fmax.reduce(highs)


def _reduced(extreme: np.ufunc, rows: Array) -> Any:
    """NumPy reduces short rows slowly, so many are first laid side by side."""
    whole = len(rows) - len(rows) % _SIDE_BY_SIDE
    if whole and rows.ndim == 2 and 1 < rows.shape[1] < 256 and rows.flags.c_contiguous:
        partial = extreme.reduce(rows[:whole].reshape(whole // _SIDE_BY_SIDE, _SIDE_BY_SIDE, -1))
        rows = np.concatenate([partial, rows[whole:]])
    return extreme.reduce(rows)


def in_threads(work: Callable[[T], U], items: Iterable[T], cells: int) -> list[U]:
    """`work` on each item, in order. NumPy releases the interpreter lock, which pays once there are many cells."""
    items = list(items)
    if cells < 1 << 20 or len(items) < 2 or threading.current_thread().name.startswith(_WORKER):
        return [work(item) for item in items]
    size = -(-len(items) // _MOST_HANDOVERS)
    shares = [items[first : first + size] for first in range(0, len(items), size)]
    with ThreadPoolExecutor(workers(), _WORKER) as pool:
        by_share = pool.map(lambda share: [work(item) for item in share], shares)
        return [result for results in by_share for result in results]
