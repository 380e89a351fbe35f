"""Replays a burst of fixed-shape steps as one CUDA graph."""

import gc
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from reverie.engine.backend.random import DrawsAhead, Random

_ONE_CAPTURE = threading.Lock()
"""Held for all of one, as torch begins a capture with a wait for the whole device, which would break another."""


@contextmanager
def undone(state: Iterable[Tensor]) -> Iterator[None]:
    """Put these tensors back afterwards, with the whole of any buffer that they are views of."""
    buffers = {tensor if tensor._base is None else tensor._base for tensor in state}
    before = [(buffer, buffer.clone()) for buffer in buffers]
    yield
    for buffer, saved in before:
        buffer.copy_(saved)


class Replay:
    """Captures `burst(rows)`, which may change only the tensors in `state`, and must never wait for the host.

    All that it draws from `random`, whose own state is among those, is drawn at the start of the graph.
    """

    def __init__(self, burst: Callable[[Tensor], None], rows: Tensor, state: Iterable[Tensor], random: Random) -> None:
        self._rows = rows.clone()
        self._graph = torch.cuda.CUDAGraph()
        with _ONE_CAPTURE, undone(state):
            self._draws = DrawsAhead(random, lambda: burst(self._rows))
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            # Libraries compile kernels and allocate workspaces on first use, which a capture cannot record.
            with torch.cuda.stream(side), self._draws.drawn():
                burst(self._rows)
            capture = torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local")
            with _no_collection(), capture, self._draws.drawn():
                burst(self._rows)
            torch.cuda.current_stream().wait_stream(side)

    def __call__(self, rows: Tensor) -> None:
        self._rows.copy_(rows)
        self._graph.replay()


@contextmanager
def _no_collection() -> Iterator[None]:
    """Destroying an old graph, as the garbage collector might, would break the capture of a new one."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
