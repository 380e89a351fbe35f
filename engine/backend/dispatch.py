"""Whether a primitive runs its kernel or its torch form."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class _Thread(threading.local):
    kernels = True


_thread = _Thread()


@contextmanager
def kernels(enabled: bool) -> Iterator[None]:
    """Within, this thread's primitives may use their kernels, or else all run their torch forms."""
    before = _thread.kernels
    _thread.kernels = enabled
    try:
        yield
    finally:
        _thread.kernels = before


def kernels_allowed() -> bool:
    return _thread.kernels


def has_kernels(device: torch.device) -> bool:
    return _thread.kernels and device.type == "cpu"


def suits_kernel(*tensors: Tensor | None, dtype: torch.dtype = torch.float32) -> bool:
    """Whether kernels are on, and these tensors are of this dtype, on the CPU and outside autograd."""
    for tensor in tensors:
        if tensor is not None and (tensor.dtype is not dtype or not tensor.is_cpu or tensor.requires_grad):
            return False
    return _thread.kernels
