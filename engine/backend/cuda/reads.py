"""Reading a value back makes the host wait for the GPU. So reads that can be put off are made together."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

Action = Callable[[list[float]], object]


class _Thread(threading.local):
    pending: list[tuple[Tensor, Action]] | None = None


_thread = _Thread()


def once_read(values: Tensor, action: Action) -> None:
    """Give `action` these values as a flat list: now or, on a GPU within `one_wait`, at the end of that."""
    if _thread.pending is None or not values.is_cuda:
        action(values.flatten().tolist())
    else:
        _thread.pending.append((values.flatten().to(torch.float64, copy=True), action))


@contextmanager
def one_wait() -> Iterator[None]:
    """Nothing within may depend on an action that is given to `once_read`. They are taken in order, at the end."""
    pending: list[tuple[Tensor, Action]] = []
    before, _thread.pending = _thread.pending, pending
    try:
        yield
    finally:
        _thread.pending = before
    read = iter(torch.cat([values for values, _ in pending]).tolist() if pending else ())
    for values, action in pending:
        action([next(read) for _ in range(len(values))])
