"""Catches, with no GPU, the operations that would break a CUDA graph."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class StrictDevice(TorchDispatchMode):
    """Within this mode every tensor must be on `device`. On the meta device, reading one back raises too."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for value in tree_leaves((args, kwargs, result)):
            # A single number on the host is passed by value, which a graph can record.
            stray = isinstance(value, torch.Tensor) and value.device != self._device and value.dim() > 0
            assert not stray, f"{func} used a tensor on {value.device}"
        return result
