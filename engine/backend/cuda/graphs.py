"""Replays a burst of fixed-shape steps as one CUDA graph."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_ONE_CAPTURE = threading.Lock()


@contextmanager
def undone(state: Iterable[Tensor]) -> Iterator[None]:
    """Put these tensors back afterwards, with the whole of any buffer that they are views of."""
    buffers = {tensor if tensor._base is None else tensor._base for tensor in state}
    before = [(buffer, buffer.clone()) for buffer in buffers]
    yield
    for buffer, saved in before:
        buffer.copy_(saved)


class Replay:
    """Captures `burst(rows)`, which may change only the tensors in `state`, and must never wait for the host."""

    def __init__(self, burst: Callable[[Tensor], None], rows: Tensor, state: Iterable[Tensor]) -> None:
        self._rows = rows.clone()
        self._graph = torch.cuda.CUDAGraph()
        side = torch.cuda.Stream()
        with undone(state):
            # Libraries allocate their workspaces on first use, which a capture cannot record.
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                burst(self._rows)
            with _ONE_CAPTURE, torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                burst(self._rows)
            torch.cuda.current_stream().wait_stream(side)

    def __call__(self, rows: Tensor) -> None:
        self._rows.copy_(rows)
        self._graph.replay()
